//! Paths as people write them: from `~`, through symlinks, and not always there yet.

use std::convert::Infallible;
use std::io;
use std::ops::ControlFlow::{self, Break, Continue};
use std::os::fd::AsRawFd;
use std::path::{Component, Path, PathBuf};

/// The kernel gives up on a path after this many symlinks.
const MAX_LINKS: usize = 40;

/// The folder that the environment's `variable` names, if it is set.
pub fn folder_from(variable: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(variable)?).ok()
}

/// The user's home, with its symlinks resolved.
pub fn home() -> Option<PathBuf> {
    let named =
        std::env::home_dir().filter(|home| home.is_absolute() && home.parent().is_some())?;
    Some(named.canonicalize().unwrap_or(named))
}

pub fn config_home(home: &Path) -> PathBuf {
    folder_from("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"))
}

/// Where the absolute `path` leads, name by name, whether or not it exists. `read_link` is asked of
/// each step, and gives the target if that is a symlink. `None` if the links form a loop.
pub fn follow_links(
    path: &Path,
    mut read_link: impl FnMut(&Path) -> Option<PathBuf>,
) -> Option<PathBuf> {
    let look = |step: Step| Continue(step.is_name.then(|| read_link(step.reached)).flatten());
    let Continue(reached) = walk::<Infallible>(PathBuf::new(), path, look)?;
    Some(reached)
}

/// How far a [`walk`] has come.
pub struct Step<'a> {
    pub reached: &'a Path,
    /// Whether a name led here, and not `/` or `..`.
    pub is_name: bool,
    pub rest: &'a Path,
}

/// Follows `path` from `start`, which has no symlink in it. At each step `look` gives the target of
/// a symlink, or ends the walk. `None` if the links form a loop.
pub fn walk<B>(
    start: PathBuf,
    path: &Path,
    mut look: impl FnMut(Step) -> ControlFlow<B, Option<PathBuf>>,
) -> Option<ControlFlow<B, PathBuf>> {
    let (mut reached, mut rest) = (start, path.to_owned());
    'links: for _ in 0..=MAX_LINKS {
        let mut parts = rest.components();
        while let Some(part) = parts.next() {
            match part {
                Component::CurDir => continue,
                Component::ParentDir => drop(reached.pop()),
                _ => reached.push(part),
            }
            let is_name = matches!(part, Component::Normal(_));
            match look(Step { reached: &reached, is_name, rest: parts.as_path() }) {
                Break(end) => return Some(Break(end)),
                Continue(None) => {}
                Continue(Some(target)) => {
                    reached.pop();
                    rest = target.join(parts.as_path());
                    continue 'links;
                }
            }
        }
        return Some(Continue(reached));
    }
    None
}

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

/// Gives `call` a short way to `path`, since a socket's address holds only 107 bytes.
pub fn by_short_path<T>(path: &Path, call: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = std::fs::File::open(folder)?;
    call(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
}
