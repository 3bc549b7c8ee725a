//! The variables that a jail gets.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use subjail_policy::{Mode, Policy};

use super::known_homes::{CERTIFICATE_VARIABLES, INSTALL_VARIABLES, KNOWN_HOMES};
use crate::Request;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

const ALLOWED: &[&str] = &[
    "PATH",
    "USER",
    "LOGNAME",
    "SHELL",
    "TZ",
    "TZDIR",
    "LANG",
    "LANGUAGE",
    "LOCALE_ARCHIVE",
    "LC_ALL",
    "LC_COLLATE",
    "LC_CTYPE",
    "LC_MESSAGES",
    "LC_MONETARY",
    "LC_NUMERIC",
    "LC_TIME",
    "TERM",
    "TERMINFO",
    "TERMINFO_DIRS",
    "COLORTERM",
    "COLUMNS",
    "LINES",
    "NO_COLOR",
    "CLICOLOR",
    "CLICOLOR_FORCE",
    "FORCE_COLOR",
    "EDITOR",
    "VISUAL",
    "PAGER",
    "CI",
    "GIT_AUTHOR_NAME",
    "GIT_AUTHOR_EMAIL",
    "GIT_COMMITTER_NAME",
    "GIT_COMMITTER_EMAIL",
    "GIT_CONFIG_GLOBAL",
    "RUSTUP_TOOLCHAIN",
    "PYENV_VERSION",
    "RBENV_VERSION",
    "CC",
    "CXX",
    "PKG_CONFIG_PATH",
    "NIX_LD",
    "NIX_LD_LIBRARY_PATH",
];

fn is_allowed(name: &OsStr) -> bool {
    let lists = [ALLOWED, INSTALL_VARIABLES, CERTIFICATE_VARIABLES].into_iter().flatten().copied();
    lists.chain(KNOWN_HOMES.iter().map(|known| known.variable)).any(|allowed| name == allowed)
}

/// `added` outranks the rest.
pub fn build<'a>(
    request: &Request,
    policy: &Policy,
    home: &Path,
    added: impl Iterator<Item = &'a (OsString, OsString)>,
) -> Vec<(OsString, OsString)> {
    let is_full = policy.mode == Mode::Full;
    let passed = request.environment.iter().filter(|(name, _)| is_full || is_allowed(name));
    let mut variables: BTreeMap<_, _> = passed.cloned().collect();
    variables.entry("HOME".into()).or_insert_with(|| home.into());
    variables.insert("PWD".into(), policy.workspace.clone().into());
    if !is_full && policy.readable().covers("/tmp".as_ref()) {
        variables.insert("TMPDIR".into(), "/var/tmp".into());
    }
    // A workspace in a subfolder is a mount of its own, at which git would stop looking.
    variables.insert("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into());
    variables.extend(added.cloned());
    let path = variables.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    if !std::env::split_paths(path).any(|folder| folder == Path::new(crate::own_folder::PROGRAMS)) {
        path.push(format!(":{}", crate::own_folder::PROGRAMS));
    }
    variables.into_iter().collect()
}
