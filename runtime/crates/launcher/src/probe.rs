//! Looks for many names in a few folders. A launch asks for hundreds, and most are not there.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, RawDir, open};

/// Folders that are listed once, in place of one system call for each name that is looked for.
pub struct Listings(Vec<(PathBuf, OnceCell<Option<BTreeSet<OsString>>>)>);

impl Listings {
    /// Outer folders come first.
    pub fn of(folders: impl IntoIterator<Item = PathBuf>) -> Self {
        Self(folders.into_iter().map(|folder| (folder, OnceCell::new())).collect())
    }

    /// Whether `path` leads to anything.
    pub fn has(&self, path: &Path) -> bool {
        let rules_out = |(folder, names): &(PathBuf, OnceCell<Option<BTreeSet<_>>>)| {
            let rest = path.as_os_str().as_bytes().strip_prefix(folder.as_os_str().as_bytes());
            let Some([b'/', rest @ ..]) = rest else { return false };
            let first = rest.split(|&byte| byte == b'/').next().unwrap_or_default();
            let list =
                || Some(list(folder, |_, _| true)?.into_iter().map(|(name, _)| name).collect());
            !matches!(first, b"" | b"." | b"..")
                && (names.get_or_init(list).as_ref())
                    .is_some_and(|names| !names.contains(OsStr::from_bytes(first)))
        };
        !self.0.iter().any(rules_out) && path.exists()
    }
}

/// The names in `folder` that `wants`, given each name and its kind. Empty if it cannot be listed.
pub fn names_in(folder: &Path, wants: impl Fn(&OsStr, FileType) -> bool) -> Vec<OsString> {
    list(folder, wants).into_iter().flatten().map(|(name, _)| name).collect()
}

pub fn entries_in(folder: &Path) -> Vec<(OsString, FileType)> {
    list(folder, |_, _| true).unwrap_or_default()
}

fn list(
    folder: &Path,
    wants: impl Fn(&OsStr, FileType) -> bool,
) -> Option<Vec<(OsString, FileType)>> {
    let folder = open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let (mut names, mut buffer) = (Vec::new(), [MaybeUninit::uninit(); 8192]);
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." && wants(name, entry.file_type()) {
            names.push((name.to_owned(), entry.file_type()));
        }
    }
    Some(names)
}
