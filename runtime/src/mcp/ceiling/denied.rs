//! What a caller's sandbox denies, as the paths to hide from its children.

use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_policy::PathSet;

/// `path` with the symlinks resolved in as much of it as exists.
pub(super) fn resolve(path: &Path) -> PathBuf {
    let through = |above: &Path| {
        let mut real = above.canonicalize().ok()?;
        real.extend(path.strip_prefix(above).ok()?);
        Some(real)
    };
    path.ancestors().find_map(through).unwrap_or_else(|| path.to_owned())
}

/// A restriction on a symlink holds for the link and for its target.
pub(super) fn spellings(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let itself = path.parent().zip(path.file_name()).map(|(above, name)| resolve(above).join(name));
    itself.into_iter().chain([resolve(path)])
}

/// The `denied` paths, but for the `granted` ones deeper down and the way to those.
pub(super) fn hidden(denied: &[PathBuf], granted: &[PathBuf]) -> PathSet {
    let mut hidden = PathSet::default();
    let spelt = denied.iter().flat_map(|path| spellings(path));
    // Denying the root grants nothing, and takes no system folder from a jail.
    let mut left: Vec<_> = spelt.filter(|path| path.parent().is_some()).collect();
    while let Some(path) = left.pop() {
        let leads_to_grant = granted.iter().any(|grant| grant.starts_with(&path) && *grant != path);
        match entries(&path).filter(|_| leads_to_grant) {
            Some(inside) => {
                left.extend(inside.map(|(path, _)| path).filter(|it| !granted.contains(it)))
            }
            None => hidden.insert(path),
        }
    }
    hidden
}

/// Each entry of `folder`, and whether it is a folder itself.
fn entries(folder: &Path) -> Option<impl Iterator<Item = (PathBuf, bool)> + use<>> {
    let entries = folder.read_dir().ok()?.flatten();
    Some(entries.map(|entry| (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir()))))
}

/// Patterns of denied paths.
pub(super) struct Globs(Gitignore);

impl Globs {
    /// Relative patterns start at `cwd`.
    pub fn new(patterns: &[String], cwd: &Path) -> Result<Self> {
        let escaped = |c: char| if "*?[]{}\\".contains(c) { format!("\\{c}") } else { c.into() };
        let mut builder = GitignoreBuilder::new("/");
        for pattern in patterns {
            let pattern = cwd.join(pattern);
            let is_literal = |folder: &&Path| folder.is_dir();
            let folder = pattern.ancestors().find(is_literal).unwrap_or("/".as_ref());
            let real: String = resolve(folder).to_string_lossy().chars().map(escaped).collect();
            let line = Path::new(&real).join(pattern.strip_prefix(folder).unwrap_or(&pattern));
            builder
                .add_line(None, &line.to_string_lossy())
                .cannot("read a pattern that your sandbox denies")?;
        }
        builder.build().map(Self).cannot("read the patterns that your sandbox denies")
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn covers(&self, path: &Path) -> bool {
        self.0.matched_path_or_any_parents(path, true).is_ignore()
    }

    /// Walks `folders` for the paths that match. A folder that cannot be listed counts as one.
    pub fn find(&self, folders: &PathSet) -> Vec<PathBuf> {
        let mut found = Vec::new();
        let mut left: Vec<_> = folders.iter().map(|top| (top.to_owned(), top.is_dir())).collect();
        while let Some((path, is_folder)) = left.pop() {
            if self.covers(&path) {
                found.extend(spellings(&path));
            } else if is_folder {
                match entries(&path) {
                    Some(inside) => left.extend(inside),
                    None => found.push(path),
                }
            }
        }
        found
    }
}
