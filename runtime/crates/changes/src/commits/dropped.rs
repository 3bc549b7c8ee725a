//! Names what a child did to a repository that `apply` does not repeat: tags, settings, hooks, and
//! content that it only staged.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::Path;

use super::contents::{RawChange, missing_from_files};
use crate::git::{Git, fields, trimmed};
use crate::node::Node;
use crate::repository::redact_config;
use crate::view::MergedFs;

/// The refs that were made, moved or deleted, without those that are told of elsewhere: branches
/// that still exist, stashes, and what a fetch brought.
pub(super) fn refs(before: &Git, after: &Git) -> io::Result<Vec<String>> {
    let list = |git: &Git| -> io::Result<BTreeMap<String, String>> {
        let listed = git.run(&["for-each-ref", "--format=%(refname) %(objectname)"], "")?;
        let pairs = listed.lines().filter_map(|line| line.split_once(' '));
        Ok(pairs.map(|(name, id)| (name.into(), id.into())).collect())
    };
    let (old, new) = (list(before)?, list(after)?);
    let is_told_elsewhere = |name: &str| {
        ["refs/remotes/", "refs/stash", "refs/subjail/"].iter().any(|it| name.starts_with(it))
            || name.starts_with("refs/heads/") && new.contains_key(name)
    };
    Ok(differing_keys(&old, &new).filter(|name| !is_told_elsewhere(name)).collect())
}

/// The keys that differ between two texts of a configuration file.
pub(super) fn settings(git: &Git, before: &[u8], after: &[u8]) -> io::Result<Vec<String>> {
    // The jail was given the file without its credentials.
    let [before, after] = [before, after].map(|it| redact_config(it).unwrap_or_else(|| it.into()));
    if before == after {
        return Ok(Vec::new());
    }
    let list = |text: &[u8]| -> io::Result<_> {
        let listed =
            git.bytes(&["config", "--file", "-", "--no-includes", "--list", "-z"], text)?;
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for setting in fields(&listed).map(trimmed) {
            let (key, value) = setting.split_once('\n').unwrap_or((&setting, ""));
            values.entry(key.to_owned()).or_default().push(value.to_owned());
        }
        Ok(values)
    };
    Ok(differing_keys(&list(&before)?, &list(&after)?).collect())
}

fn differing_keys<'a, T: PartialEq>(
    old: &'a BTreeMap<String, T>,
    new: &'a BTreeMap<String, T>,
) -> impl Iterator<Item = String> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    keys.into_iter().filter(|&key| old.get(key) != new.get(key)).cloned()
}

/// The hooks and the files of `info/` that were changed, from the top of the git folder.
pub(super) fn files(
    before: &MergedFs,
    written: &MergedFs,
    repository: &Path,
) -> io::Result<Vec<String>> {
    let mut changed = Vec::new();
    for folder in ["hooks", "info"].map(Path::new) {
        for name in written.names(&repository.join(folder))? {
            let (name, path) = (folder.join(&name), repository.join(folder).join(&name));
            // `git gc` writes `info/refs` by itself.
            if name != Path::new("info/refs") && !before.node(&path)?.same(&written.node(&path)?)? {
                changed.push(name.to_string_lossy().into());
            }
        }
    }
    Ok(changed)
}

/// The paths whose content in the index is new, and is neither in `HEAD` nor in the final file.
pub(super) fn only_staged(
    before: &Git,
    after: &Git,
    final_file: &dyn Fn(&Path) -> Node,
) -> io::Result<Vec<String>> {
    let mut changes = RawChange::staged(after)?;
    if changes.is_empty() {
        return Ok(Vec::new());
    }
    let users: HashSet<_> =
        RawChange::staged(before)?.into_iter().map(|it| (it.path, it.new)).collect();
    changes.retain(|it| !users.contains(&(it.path.clone(), it.new.clone())));
    let missing = missing_from_files(after, &changes, final_file)?;
    let lost = changes.iter().zip(missing).filter(|(_, missing)| missing.is_some());
    Ok(lost.map(|(change, _)| change.path.to_string_lossy().into()).collect())
}
