//! What a caller's sandbox denies, as the paths to hide from its children.

use std::path::{Path, PathBuf};

use subjail_base::paths::{link_and_target, resolve_existing};
use subjail_base::{Error, Result};
use subjail_launcher::patterns::expand_braces;
use subjail_policy::{PathSet, PatternList};

pub(super) fn resolve(path: &Path) -> PathBuf {
    resolve_existing(path, Path::canonicalize)
}

pub(super) fn spellings(path: &Path) -> Vec<PathBuf> {
    link_and_target(path, Path::canonicalize)
}

/// The `denied` paths, but for the `granted` ones deeper down and the way to those.
pub(super) fn hidden(denied: &[PathBuf], granted: &[PathBuf]) -> PathSet {
    let mut hidden = PathSet::default();
    let spelt = denied.iter().flat_map(|path| spellings(path));
    // Denying the root grants nothing, and takes no system folder from a jail.
    let mut left: Vec<_> = spelt.filter(|path| path.parent().is_some()).collect();
    while let Some(path) = left.pop() {
        let leads_to_grant = granted.iter().any(|grant| grant.starts_with(&path) && *grant != path);
        match path.read_dir().ok().filter(|_| leads_to_grant) {
            Some(inside) => {
                left.extend(inside.flatten().map(|it| it.path()).filter(|it| !granted.contains(it)))
            }
            None => hidden.insert(path),
        }
    }
    hidden
}

/// The denied `globs`, of which the relative ones start at `cwd`.
pub(super) fn patterns(globs: &[String], cwd: &Path) -> Result<Option<PatternList>> {
    let mut lines = Vec::new();
    for glob in globs {
        let unreadable = || {
            Error::refused(
                format!("your sandbox denies a pattern that this server cannot read: {glob}"),
                "do the work yourself; the user can write that rule without braces",
            )
        };
        for glob in expand_braces(glob).ok_or_else(unreadable)? {
            let glob = cwd.join(glob);
            let folder = glob.ancestors().find(|it| it.is_dir()).unwrap_or("/".as_ref());
            let rest = glob.strip_prefix(folder).into_iter().flatten();
            let start = PatternList::escape(&resolve(folder));
            lines.push(rest.fold(start, |line, name| format!("{line}/{}", name.display())));
        }
    }
    Ok((!lines.is_empty()).then_some(PatternList(lines)))
}
