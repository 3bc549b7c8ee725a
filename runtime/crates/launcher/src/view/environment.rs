//! The variables that a jail gets.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use subjail_base::secrets::without_logins;
use subjail_policy::Policy;

use super::git::NO_SIGNING_PARAMETERS;
use super::toolchains::Toolchains;
use crate::{Request, own_folder};

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

type Variables = BTreeMap<OsString, OsString>;

/// With no `toolchains`, the jail is not confined and gets them all. `added` outranks the rest.
pub fn build<'a>(
    request: &Request,
    policy: &Policy,
    toolchains: Option<&Toolchains>,
    home: &Path,
    added: impl Iterator<Item = &'a (OsString, OsString)>,
) -> Vec<(OsString, OsString)> {
    let mut variables = match toolchains {
        Some(toolchains) => confined(request, policy, toolchains),
        None => request.environment.iter().cloned().collect(),
    };
    variables.entry("HOME".into()).or_insert_with(|| home.into());
    variables.insert("PWD".into(), policy.workspace.clone().into());
    // A workspace in a subfolder is a mount of its own, at which git would stop looking.
    variables.insert("GIT_DISCOVERY_ACROSS_FILESYSTEM".into(), "1".into());
    variables.extend(added.cloned());
    let path = variables.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
    if !std::env::split_paths(path).any(|folder| folder == Path::new(own_folder::PROGRAMS)) {
        path.push(format!(":{}", own_folder::PROGRAMS));
    }
    variables.into_iter().collect()
}

fn confined(request: &Request, policy: &Policy, tools: &Toolchains) -> Variables {
    let passed: BTreeSet<_> = tools.ecosystems.passed_variables().chain(["HOME"]).collect();
    let search_paths: BTreeSet<_> = tools.ecosystems.all(|tool| &tool.search_paths).collect();
    let granted = policy.readable();
    let is_seen = |entry: &PathBuf| {
        entry.is_relative()
            || granted.covers(entry)
            || tools.shows(entry)
            || tools.search_entries.contains(entry)
    };
    let kept = |(name, value): &(OsString, OsString)| {
        let value = match name.to_str()? {
            name if search_paths.contains(name) => entries_that(is_seen, value)?,
            // A mirror's URL may have a login in it.
            name if passed.contains(name) => {
                value.to_str().map_or_else(|| value.clone(), |text| without_logins(text).into())
            }
            // Yarn does not start if its settings refer to a variable that is not set.
            name if tools.references.contains(name) => OsString::new(),
            _ => return None,
        };
        Some((name.clone(), value))
    };
    let mut variables: Variables = request.environment.iter().filter_map(kept).collect();
    if granted.covers("/tmp".as_ref()) {
        variables.insert("TMPDIR".into(), "/var/tmp".into());
    }
    if tools.git_would_sign {
        variables.insert("GIT_CONFIG_PARAMETERS".into(), NO_SIGNING_PARAMETERS.into());
    }
    variables
}

/// `None` if no entry is left, since an empty list would stand for the current folder.
fn entries_that(is_kept: impl Fn(&PathBuf) -> bool, list: &OsStr) -> Option<OsString> {
    let kept = std::env::join_paths(std::env::split_paths(list).filter(is_kept));
    kept.ok().filter(|kept| !kept.is_empty())
}
