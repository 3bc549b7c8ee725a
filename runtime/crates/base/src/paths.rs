//! Paths as people write them: from `~`, through symlinks, and not always there yet.

use std::io;
use std::path::{Component, Path, PathBuf};

/// `path` with `home` in place of a leading `~`.
pub fn expand_home(path: &Path, home: &Path) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| home.join(rest))
}

/// The absolute `path`, with the symlinks resolved in as much of it as exists. `resolve` does that
/// for a path that exists whole, as [`Path::canonicalize`] does for the host.
pub fn resolve_existing(path: &Path, resolve: impl Fn(&Path) -> io::Result<PathBuf>) -> PathBuf {
    let through = |above: &Path| {
        let mut real = resolve(above).ok()?;
        for part in path.strip_prefix(above).ok()?.components() {
            match part {
                Component::ParentDir => drop(real.pop()),
                _ => real.push(part),
            }
        }
        Some(real)
    };
    path.ancestors().find_map(through).unwrap_or_else(|| path.to_owned())
}

/// The paths that a restriction on `path` must name: a symlink stands for itself and its target.
pub fn link_and_target(
    path: &Path,
    resolve: impl Fn(&Path) -> io::Result<PathBuf>,
) -> Vec<PathBuf> {
    let itself = path.parent().zip(path.file_name());
    let itself = itself.map(|(above, name)| resolve_existing(above, &resolve).join(name));
    let mut both: Vec<_> = itself.into_iter().chain([resolve_existing(path, &resolve)]).collect();
    both.dedup();
    both
}
