//! Writes options into the user's settings as a profile, and leaves the rest of that
//! file as it is, comments included.

use std::path::PathBuf;

use subjail_base::error::Context;
use subjail_base::{Error, Result};
use toml::{Table, Value};

use crate::Options;
use crate::host::Host;
use crate::settings::UserSettings;

pub fn parse_name(name: &str) -> Result<String, &'static str> {
    let is_plain =
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    is_plain.then(|| name.to_owned()).ok_or("write a name of letters, digits, `-` and `_`")
}

/// Adds `options` to the profile `name`. Returns the file.
pub fn save(name: &str, mut options: Options) -> Result<PathBuf> {
    let host = Host::discover()?;
    let settings = UserSettings::load(&host)?;
    if let Some(used) = options.profile.take() {
        options = options.over(settings.profile(&used)?.clone());
    }
    let earlier = settings.profile(name).ok();
    let mut options = options.over(earlier.cloned().unwrap_or_default());
    options.cd = None;
    for path in options.read.iter_mut().chain(&mut options.write).filter(|it| !it.starts_with("~"))
    {
        *path = std::path::absolute(&*path).cannot("read a path")?;
    }
    let mut keys = Table::try_from(options).cannot("write the profile")?;
    keys.retain(|_, value| {
        if let Value::Array(items) = value {
            let all = std::mem::take(items);
            items.extend(
                all.iter()
                    .enumerate()
                    .filter(|(at, it)| !all[..*at].contains(it))
                    .map(|it| it.1.clone()),
            );
        }
        !matches!(value, Value::Boolean(false))
            && value.as_array().is_none_or(|items| !items.is_empty())
    });

    let file = host.settings_file();
    let text = if file.exists() { subjail_base::text::read_file(&file) } else { Ok(String::new()) };
    let text =
        with_section(&text.cannot("read your settings")?, &format!("[profiles.{name}]"), &keys);
    let saved = text.parse::<Table>().ok().and_then(|all| all.get("profiles")?.get(name).cloned());
    if saved != Some(Value::Table(keys)) {
        return Err(Error::bad_input(
            format!("cannot add the profile `{name}` to `{}`", file.display()),
            format!(
                "write it there under a `[profiles.{name}]` heading, or save under another name"
            ),
        ));
    }
    let folder = file.parent().map_or(Ok(()), std::fs::create_dir_all);
    let written = folder.and_then(|()| std::fs::write(&file, text));
    written.cannot_with(|| format!("write `{}`", file.display())).map(|()| file)
}

/// `text` with `keys` in place of the keys under `heading`.
fn with_section(text: &str, heading: &str, keys: &Table) -> String {
    let mut lines: Vec<_> = text.lines().map(|line| format!("{line}\n")).collect();
    let Some(start) = lines.iter().position(|line| line.trim_start().starts_with(heading)) else {
        let gap = if lines.is_empty() { "" } else { "\n" };
        return format!("{}{gap}{heading}\n{keys}", lines.concat());
    };
    let length =
        lines[start + 1..].iter().take_while(|line| !line.trim_start().starts_with('[')).count();
    let after = lines.split_off(start + 1 + length);
    let mut remarks = lines.split_off(start + 1);
    remarks.retain(|line| line.trim().is_empty() || line.trim_start().starts_with('#'));
    format!("{}{keys}{}{}", lines.concat(), remarks.concat(), after.concat())
}
