//! Saved settings: the user's defaults and profiles, and a project's file, which can only narrow.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use subjail_base::{Error, Result, text};

use crate::host::Host;
use crate::view::Tools;
use crate::{Options, Switch};

pub const PROJECT_FILE: &str = ".subjail.toml";
const VALUE_FORMS: &str =
    r#"write each line like `timeout = "90s"`, `processes = 100` or `hide = ["a", "b"]`"#;

/// `config.toml`: the keys of [`Options`] under `[defaults]` and under each `[profiles.NAME]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct UserSettings {
    pub defaults: Options,
    profiles: BTreeMap<String, Options>,
    /// Additions to what subjail knows of tools.
    pub(crate) toolchains: Tools,
    /// `[agents.NAME]`.
    pub agents: BTreeMap<String, AgentSettings>,
    #[serde(skip)]
    path: PathBuf,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct AgentSettings {
    /// Fields of a model request that subjail does not know, and the user admits.
    pub request_fields: Vec<String>,
}

impl UserSettings {
    pub fn load(host: &Host) -> Result<Self> {
        let path = host.settings_file();
        let Some(text) = read(&path, std::fs::File::open(&path))? else {
            return Ok(Self { path, ..Self::default() });
        };
        let settings: Self = parse(&path, &text, true)?;
        for options in settings.profiles.values().chain([&settings.defaults]) {
            if options.profile.is_some() || options.cd.is_some() {
                let key = if options.cd.is_some() { "cd" } else { "profile" };
                return Err(misplaced(
                    &path,
                    &text,
                    key,
                    "works only on the command line",
                    "remove it",
                ));
            }
        }
        Ok(Self { path, ..settings })
    }

    pub fn profile(&self, name: &str) -> Result<&Options> {
        self.profiles.get(name).ok_or_else(|| {
            let known =
                self.profiles.keys().map(|name| format!("use `{name}`, or ")).collect::<String>();
            Error::bad_input(
                format!("there is no profile `{name}`"),
                format!("{known}add `[profiles.{name}]` to `{}`", self.path.display()),
            )
        })
    }
}

/// Reads a project's file, if `opened` is one. What it holds is a bound, never a grant.
pub fn load_project(path: &Path, opened: io::Result<impl Read>) -> Result<Option<Options>> {
    let Some(text) = read(path, opened)? else { return Ok(None) };
    let options: Options = parse(path, &text, false)?;
    let grants = [
        ("read", !options.read.is_empty()),
        ("write", !options.write.is_empty()),
        ("env", !options.env.is_empty()),
        ("allow-agent", !options.allow_agent.is_empty()),
        ("net", options.net == Some(Switch::On)),
        ("allow-host", !options.allow_host.is_empty()),
        ("host-port", !options.host_port.is_empty()),
        ("publish", !options.publish.is_empty()),
        ("secret", !options.secret.is_empty()),
        ("web-search", options.web_search),
        ("writable", options.writable),
        ("scratch", options.scratch),
        ("parent", !options.parent.is_empty()),
        ("profile", options.profile.is_some()),
        ("cd", options.cd.is_some()),
    ];
    match grants.into_iter().find(|&(_, is_set)| is_set) {
        None => Ok(Some(options)),
        Some((key, _)) => Err(misplaced(
            path,
            &text,
            key,
            "would widen the policy, and a project's file can only narrow it",
            "remove it; to grant it, pass the flag or save it in your own config.toml",
        )),
    }
}

fn read(path: &Path, opened: io::Result<impl Read>) -> Result<Option<String>> {
    match opened.and_then(text::read) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::bad_input(
            format!("cannot read `{}`: {error}", path.display()),
            "make it a readable TOML file in UTF-8, or remove it",
        )),
    }
}

/// `has_sections` says that each key of the file belongs under a heading.
fn parse<T: serde::de::DeserializeOwned>(path: &Path, text: &str, has_sections: bool) -> Result<T> {
    toml::from_str(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let before = text.get(..span.start).unwrap_or_default();
        let (line, after) =
            (before.matches('\n').count() + 1, text.get(span.end..).unwrap_or_default());
        let is_key = after.trim_start_matches([' ', '\t']).starts_with(['=', '.']);
        let is_heading =
            before.rsplit('\n').next().is_some_and(|it| it.trim_start().starts_with('['));
        let is_at_top = !before.lines().any(|line| line.trim_start().starts_with('['));
        let fix = if has_sections && (is_heading || is_key && is_at_top) {
            "put each key under `[defaults]` or `[profiles.NAME]`"
        } else if is_key || is_heading {
            "correct the key; each is a flag's name, without the dashes before it"
        } else {
            VALUE_FORMS
        };
        Error::bad_input(format!("`{}`, line {line}: {}", path.display(), error.message()), fix)
    })
}

fn misplaced(path: &Path, text: &str, key: &str, why: &str, fix: &str) -> Error {
    let sets_key = |line: &str| line.split('=').next().is_some_and(|name| name.trim() == key);
    let line = text.lines().position(sets_key).unwrap_or(0) + 1;
    Error::bad_input(format!("`{}`, line {line}: `{key}` {why}", path.display()), fix)
}
