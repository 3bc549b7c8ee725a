//! The user's git configuration, as a jail gets it: who they are, but no way to prove it.

use std::path::{Path, PathBuf};

use subjail_changes::repository::redact_config;

use super::toolchains::Finder;

/// Git's own limit on nested includes.
const MAX_DEPTH: usize = 10;
/// The keys are outside the jail, so signing could only make each commit fail.
const NO_SIGNING: &[u8] = b"\n[commit]\n\tgpgSign = false\n[tag]\n\tgpgSign = false\n";

pub(super) fn add(finder: &mut Finder) {
    let config_home =
        finder.variable("XDG_CONFIG_HOME").unwrap_or_else(|| finder.host.home.join(".config"));
    let files = match finder.variable("GIT_CONFIG_GLOBAL") {
        Some(file) => vec![file],
        None => vec![finder.host.home.join(".gitconfig"), config_home.join("git/config")],
    };
    files.into_iter().for_each(|file| add_config(finder, file, 0));
}

fn add_config(finder: &mut Finder, file: PathBuf, depth: usize) {
    let Some(text) = finder.read_settings(&file).filter(|_| depth <= MAX_DEPTH) else { return };
    let mut is_in_include = false;
    for line in text.lines().map(str::trim_start) {
        if line.starts_with('[') {
            is_in_include = line.to_ascii_lowercase().starts_with("[include");
        }
        let Some((key, value)) = line.split_once('=') else { continue };
        let value = Path::new(value.trim().trim_matches('"'));
        let named = match value.strip_prefix("~") {
            Ok(rest) => finder.host.home.join(rest),
            Err(_) => file.with_file_name(value),
        };
        match key.trim().to_ascii_lowercase().as_str() {
            "path" if is_in_include => add_config(finder, named, depth + 1),
            "excludesfile" | "attributesfile" | "template" => finder.show(&named),
            _ => {}
        }
    }
    let mut content = redact_config(text.as_bytes()).unwrap_or_else(|| text.into_bytes());
    content.extend(NO_SIGNING);
    finder.put_settings(file, content);
}
