//! The variables that a jail was not given.
//!
//! Reading a variable takes no system call, so it cannot be seen. One counts as wanted if its name
//! is in the command, in what that printed, or in a file of the workspace that it used.

use std::collections::{BTreeMap, HashSet};
use std::io::Read;
use std::path::Path;

use subjail_base::secrets;
use subjail_policy::Policy;

use super::event::Event;
use super::finding::{Finding, Kind};

/// Shells set these themselves.
const SHELLS_OWN: &[&str] = &["_", "OLDPWD", "PWD", "SHLVL"];
const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_FILES: usize = 2000;

#[derive(Default)]
pub(super) struct Withheld {
    pub names: Vec<String>,
    pub findings: Vec<Finding>,
    /// The paths in the wanted values, and those that were dropped from a search path.
    pub paths: Vec<Event>,
}

pub(super) fn find(events: &[Event], policy: &Policy, named: &HashSet<&str>) -> Withheld {
    let given: BTreeMap<_, _> = events
        .iter()
        .filter_map(
            |it| if let Event::Variable(name, value) = it { Some((name, value)) } else { None },
        )
        .collect();
    let own = std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let own: BTreeMap<_, _> =
        own.filter(|(name, _)| !SHELLS_OWN.contains(&name.as_str())).collect();
    let in_files = names_in_used_files(events, policy, &own);

    let mut withheld = Withheld::default();
    for (name, value) in &own {
        let entries = || value.split(':').filter(|entry| entry.starts_with('/'));
        let kept = given.get(name);
        // What `PATH` lacks shows when a program is looked for, and only if that one is needed.
        let is_search_path = name.ends_with("PATH") && name != "PATH";
        if is_search_path {
            let is_dropped =
                |entry: &&str| kept.is_none_or(|kept| kept.split(':').all(|it| it != *entry));
            withheld
                .paths
                .extend(entries().filter(is_dropped).map(|it| Event::Unreadable(it.into())));
        }
        if kept.is_some() {
            continue;
        }
        withheld.names.push(name.clone());
        if !named.contains(name.as_str()) && !in_files.contains(name) {
            continue;
        }
        let has_login = secrets::without_logins(value) != *value;
        if secrets::is_secret_name(name) || secrets::is_token(value) || has_login {
            let why =
                "it may be a credential; `--secret NAME@HOST` lends a token without showing it";
            withheld.findings.push(Finding::not_offered(Kind::Variable, name, why));
        } else {
            let flag = vec!["--env".into(), name.clone()];
            withheld.findings.push(Finding::allowed_by(Kind::Variable, name, flag));
            withheld.paths.extend(entries().map(|entry| Event::Unreadable(entry.into())));
        }
    }
    withheld
}

fn names_in_used_files<'a>(
    events: &[Event],
    policy: &Policy,
    own: &'a BTreeMap<String, String>,
) -> HashSet<&'a String> {
    // Installed packages name a great many variables that they can do without.
    let is_own_file =
        |path: &&Path| path.is_file() && !path.ancestors().any(secrets::is_package_folder);
    let used = events
        .iter()
        .filter_map(|it| if let Event::Used(path) = it { Some(&**path) } else { None });
    // The command could name any file here, to learn which words are in it.
    let is_inside = |path: &&Path| path.canonicalize().is_ok_and(|real| policy.can_read(&real));
    let mut found = HashSet::new();
    for file in
        used.filter(is_own_file).filter(is_inside).take(MAX_FILES).flat_map(std::fs::File::open)
    {
        let mut content = Vec::new();
        let _ = file.take(MAX_FILE_BYTES).read_to_end(&mut content);
        let words = content.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_');
        let words = words.filter_map(|word| std::str::from_utf8(word).ok());
        found.extend(words.filter_map(|word| own.get_key_value(word)).map(|(name, _)| name));
    }
    found
}
