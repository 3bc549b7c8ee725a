//! The AppArmor profile that lets this binary create user namespaces.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use sha1::{Digest, Sha1};
use subjail_base::error::Context;
use subjail_base::{Error, ErrorKind, Result};

use crate::cli::output;

const TEMPLATE: &str = include_str!("apparmor-profile");
const TEMPLATES_BINARY: &str = "/usr/{,local/}bin/subjail";
const FOLDER: &str = "/etc/apparmor.d";

pub(super) fn profile() -> Result<String> {
    Ok(TEMPLATE.replace(TEMPLATES_BINARY, &own_path()?))
}

/// This binary's path, as a pattern that matches nothing else.
fn own_path() -> Result<String> {
    let binary = std::env::current_exe().cannot("find the subjail binary")?;
    let literal = |byte: &u8| match byte {
        b'*' | b'?' | b'[' | b']' | b'{' | b'}' | b'^' | b'"' | b'\\' | b'@' | ..0x20 | 0x7f.. => {
            format!("\\x{byte:02x}")
        }
        _ => char::from(*byte).to_string(),
    };
    Ok(binary.as_os_str().as_encoded_bytes().iter().map(literal).collect())
}

pub(super) fn install(is_agreed: bool) -> Result<()> {
    let (binary, mut name) = (own_path()?, "subjail".to_owned());
    // The package, or another user, may have a profile for another copy.
    let present = std::fs::read_to_string(Path::new(FOLDER).join(&name));
    if present.is_ok_and(|text| !text.contains(&format!("\"{binary}\""))) {
        name.push('-');
        name.extend(Sha1::digest(&binary)[..4].iter().map(|byte| format!("{byte:02x}")));
    }
    let text = profile()?.replace("profile subjail ", &format!("profile {name} "));
    let file = format!("{FOLDER}/{name}");
    output::print(&format!(
        "AppArmor keeps user namespaces from subjail. This profile allows them:\n\n{text}\n"
    ))?;
    if !is_agreed && !super::ask(&format!("Save it as {file} and load it, as root?")) {
        return Err(Error::new(ErrorKind::HeldBack, "nothing was installed")
            .hint("answer `y`, or add `--yes`"));
    }
    as_root(&["tee", &file], &text)?;
    as_root(&["apparmor_parser", "--replace", &file], "")
}

fn as_root(command: &[&str], input: &str) -> Result<()> {
    let sudo = (!rustix::process::geteuid().is_root()).then_some("sudo");
    let words: Vec<_> = sudo.into_iter().chain(command.iter().copied()).collect();
    let run = || {
        let mut child = Command::new(words[0])
            .args(&words[1..])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .spawn()?;
        // If it has left without reading, its status says why.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
        let status = child.wait()?;
        status.success().then_some(()).ok_or_else(|| std::io::Error::other(status.to_string()))
    };
    run().cannot_with(|| format!("run `{}`", words.join(" "))).map_err(|error| {
        error
            .hint("ask an administrator to install what `subjail doctor --apparmor-profile` prints")
    })
}
