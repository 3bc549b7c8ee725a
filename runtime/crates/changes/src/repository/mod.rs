//! What a launch needs to know of the git repository around a workspace, without running git.

mod config;
pub mod index;
mod pointer;

pub use config::{Config, Setting, redact_config, shared_config_files};

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::paths::expand_home;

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

    /// Those of the absolute `paths` that the index lists. It reads no further than it must.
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
        let listed = open("index").into_iter().flat_map(|file| index::paths(file, hash_bytes));
        listed.take_while(|listed| listed.as_slice() <= last).filter_map(find).collect()
    }

    /// The logins in the configuration of the repository, its submodules and its worktrees.
    pub fn logins(&self, home: &Path) -> Logins {
        let mut files = Vec::from(self.config_files());
        let mut folders = vec![self.common_dir.join("modules"), self.common_dir.join("worktrees")];
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
                let path = entry.path();
                if !entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    continue;
                }
                if path.join("HEAD").exists() {
                    files.extend([path.join("config"), path.join("config.worktree")]);
                    folders.push(path.join("modules"));
                } else {
                    // A submodule's name may have slashes.
                    folders.push(path);
                }
            }
        }
        let (mut logins, mut seen) = (Logins::default(), BTreeSet::new());
        while let Some(file) = files.pop() {
            let text = read(&file);
            let Some(real) = (!text.is_empty()).then(|| file.canonicalize().ok()).flatten() else {
                continue;
            };
            if !seen.insert(real.clone()) {
                continue;
            }
            for Setting { key, value, .. } in Config::parse(&text).settings() {
                let path = |value: &[u8]| expand_home(OsStr::from_bytes(value).as_ref(), home);
                match &*key {
                    "include.path" | "includeif.path" => {
                        files.extend(file.parent().map(|folder| folder.join(path(&value))));
                    }
                    "credential.helper" | "http.cookiefile" | "http.sslkey" => {
                        let stored = value.strip_prefix(b"store --file").map(|it| it.get(1..));
                        let named = stored.unwrap_or(key.starts_with("http.").then_some(&value));
                        let named = named.map(|it| self.top.join(path(it.trim_ascii())));
                        logins.stores.extend(named.and_then(|it| it.canonicalize().ok()));
                    }
                    _ => {}
                }
            }
            logins.redacted.extend(redact_config(&text).map(|text| (real, text)));
        }
        logins.stores.retain(|path| path.is_file() && !self.tracks(path));
        logins
            .redacted
            .retain(|(path, _)| path.starts_with(&self.common_dir) || !self.tracks(path));
        logins
    }
}

#[derive(Default)]
pub struct Logins {
    /// Each configuration file that holds a credential, and its text without.
    pub redacted: Vec<(PathBuf, Vec<u8>)>,
    /// The files that the configuration names for keeping passwords, cookies or a key in.
    pub stores: Vec<PathBuf>,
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
