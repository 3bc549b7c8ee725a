//! What a launch needs to know of the git repository around a workspace, without running git.

mod config;
pub mod index;
mod logins;
mod pointer;
mod reftable;

pub use config::{Config, Setting, redact_config, shared_config_files};
pub use logins::Logins;
pub use reftable::redact_reftable;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Git follows `alternates` this many levels deep.
const MAX_BORROWING_DEPTH: usize = 5;

/// All paths are absolute and resolved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
    /// The folder that holds `HEAD` and the index.
    pub git_dir: PathBuf,
    /// The folder that holds objects and refs. It contains `git_dir`, or is it.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The repository of the host that contains `folder`.
    ///
    /// The answer widens what a jail sees, so a `.git` that points elsewhere counts only if the
    /// folder there belongs to this tree, and another user's `.git` further up does not count.
    pub fn discover(folder: &Path) -> Option<Self> {
        let (top, marker) = folder.ancestors().find_map(|top| {
            let marker = top.join(".git").symlink_metadata().ok()?;
            (!marker.is_dir() || top.join(".git/HEAD").exists()).then_some((top, marker))
        })?;
        if marker.uid() != rustix::process::geteuid().as_raw()
            && marker.uid() != folder.metadata().ok()?.uid()
        {
            return None;
        }
        if !marker.is_dir() {
            return pointer::follow(top);
        }
        let git_dir = top.join(".git");
        Some(Self { top: top.to_owned(), common_dir: git_dir.clone(), git_dir })
    }

    /// Other folders that git must read: the object stores named in `alternates`.
    pub fn borrowed_folders(&self) -> Vec<PathBuf> {
        let is_object_store =
            |path: &PathBuf| path.ends_with("objects") && path.join("pack").is_dir();
        let (mut borrowed, mut level) = (Vec::new(), vec![self.common_dir.join("objects")]);
        for _ in 0..MAX_BORROWING_DEPTH {
            for store in std::mem::take(&mut level) {
                let text = read(&store.join("info/alternates"));
                let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
                for path in lines.filter_map(|line| resolve(&store, line)).filter(is_object_store) {
                    if !borrowed.contains(&path) {
                        borrowed.push(path.clone());
                        level.push(path);
                    }
                }
            }
        }
        borrowed
    }

    /// Whether the index lists `path`, which is absolute.
    pub fn tracks(&self, path: &Path) -> bool {
        !self.tracked_among(&[path]).is_empty()
    }

    /// Those of the absolute `paths` whose content git follows. People keep a real key in a tracked
    /// file by telling git to look away, so such a file does not count.
    pub fn tracked_among<'p>(&self, paths: &[&'p Path]) -> Vec<&'p Path> {
        let inside = |path: &&'p Path| {
            Some((path.strip_prefix(&self.top).ok()?.as_os_str().as_bytes(), *path))
        };
        let wanted: BTreeMap<_, _> = paths.iter().filter_map(inside).collect();
        let Some((&last, _)) = wanted.last_key_value() else { return Vec::new() };
        let hash_bytes = Config::parse(&read(&self.common_dir.join("config"))).hash_bytes();
        let open = |name: &str| open(&self.git_dir.join(name));
        let find = |listed: Vec<u8>| wanted.get(listed.as_slice()).copied();
        let mut entries = fs::read_dir(&self.git_dir).into_iter().flatten().flatten();
        if entries.any(|entry| entry.file_name().as_bytes().starts_with(b"sharedindex.")) {
            return index::tracked(open, hash_bytes).into_iter().filter_map(find).collect();
        }
        let listed = open("index").into_iter().flat_map(|file| index::entries(file, hash_bytes));
        let listed = listed.filter(|entry| !entry.is_set_aside).map(|entry| entry.path);
        listed.take_while(|listed| listed.as_slice() <= last).filter_map(find).collect()
    }
}

fn open(path: &Path) -> Option<File> {
    File::options().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path).ok()
}

/// A small file's bytes, or none.
pub(crate) fn read(path: &Path) -> Vec<u8> {
    let Some(file) = open(path) else { return Vec::new() };
    let mut text = Vec::with_capacity(4096);
    let _ = file.take(subjail_base::text::MAX_FILE_BYTES).read_to_end(&mut text);
    text
}

/// The path that a line in one of git's files names.
fn resolve(base: &Path, line: &[u8]) -> Option<PathBuf> {
    base.join(OsStr::from_bytes(line.trim_ascii())).canonicalize().ok()
}
