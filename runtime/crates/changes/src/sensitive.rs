//! Marks the changes that the host would run unasked.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use subjail_policy::PathSet;

use super::entry::Entry;
use super::node::Node;
use super::view::MergedFs;

/// Files and folders that agents, editors, shells and git act on by themselves, at any depth.
const NAMES: [&str; 17] = [
    ".claude",
    ".codex",
    ".cursor",
    ".devcontainer",
    ".envrc",
    ".gemini",
    ".git",
    ".githooks",
    ".gitmodules",
    ".husky",
    ".idea",
    ".mcp.json",
    ".pre-commit-config.yaml",
    ".subjail.toml",
    ".vscode",
    ".zed",
    "lefthook.yml",
];
const MAX_HOPS: usize = 40;

/// Marks the `entries` of the root `top`. `after` is the disk as the run left it, `inside` is
/// where a symlink may lead, and `hooks` are the folders that git takes hooks from.
pub(super) fn mark(
    entries: &mut [Entry],
    top: &Path,
    after: &MergedFs,
    inside: &PathSet,
    hooks: &PathSet,
) -> io::Result<()> {
    let mut watched = hooks.clone();
    for path in NAMES.map(|name| top.join(name)) {
        if matches!(after.node(&path)?, Node::Link(_)) {
            watched.extend(resolve(after, &path)?);
        }
    }
    for entry in entries.iter_mut().filter(|entry| entry.path.starts_with(top)) {
        let path = &entry.path;
        entry.sensitive = has_listed_name(path, top)
            || watched.covers(path)
            || configures_bare_repository(after, path)?
            || matches!(entry.after, Node::Link(_))
                && resolve(after, path)?
                    .is_none_or(|end| !inside.covers(&end) || has_listed_name(&end, top));
    }
    Ok(())
}

fn has_listed_name(path: &Path, top: &Path) -> bool {
    let is_listed = |name: &OsStr| NAMES.iter().any(|listed| name.eq_ignore_ascii_case(listed));
    path.strip_prefix(top).is_ok_and(|relative| relative.iter().any(is_listed))
}

/// Git takes any folder with `HEAD` and `refs` for a repository, and obeys its `config`.
fn configures_bare_repository(after: &MergedFs, path: &Path) -> io::Result<bool> {
    let has = |name| after.node(&path.with_file_name(name)).map(|node| node.exists());
    let is_part = ["config", "HEAD", "commondir"].iter().any(|name| path.ends_with(name));
    Ok(is_part && has("HEAD")? && (has("refs")? || has("commondir")?))
}

/// Where `path` leads, through every link. `None` if it passes through a folder that is not known.
fn resolve(disk: &MergedFs, path: &Path) -> io::Result<Option<PathBuf>> {
    let parts = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
    let (mut reached, mut rest, mut hops) = (PathBuf::new(), parts(path), 0);
    while let Some(name) = rest.pop() {
        if name == ".." {
            reached.pop();
            continue;
        }
        reached.push(name);
        reached = reached.components().collect();
        if disk.view(&reached).is_none() && !disk.0.iter().any(|it| it.path.starts_with(&reached)) {
            return Ok(None);
        }
        let is_nameable = reached.file_name().is_none_or(|name| name.len() <= 255);
        if let Node::Link(target) = if is_nameable { disk.node(&reached)? } else { Node::Absent } {
            hops += 1;
            if hops > MAX_HOPS {
                return Ok(Some(path.to_owned()));
            }
            reached.pop();
            rest.extend(parts(target.as_ref()));
        }
    }
    Ok(Some(reached))
}
