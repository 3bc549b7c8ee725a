//! Looks for many names in one folder. A launch asks for over a hundred, and most are not there.

use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, RawDir, open, statat};

/// A folder that is missing has nothing in it.
pub struct Probe(Option<OwnedFd>);

impl Probe {
    pub fn at(folder: &Path) -> Self {
        Self(open(folder, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok())
    }

    /// What `path` leads to from here.
    pub fn kind(&self, path: &Path) -> Option<FileType> {
        let found = match path.is_absolute() {
            true => statat(CWD, path, AtFlags::empty()),
            false => statat(self.0.as_ref()?, path, AtFlags::EMPTY_PATH),
        };
        found.ok().map(|found| FileType::from_raw_mode(found.st_mode))
    }

    /// Those of `paths` that lead to a `kind`.
    pub fn each<'a>(&self, paths: &'a [&str], kind: FileType) -> impl Iterator<Item = &'a Path> {
        paths.iter().map(Path::new).filter(move |path| self.kind(path) == Some(kind))
    }
}

/// The names in `folder` that `wants`, given each name and its kind.
pub fn names_in(folder: &Path, wants: impl Fn(&OsStr, FileType) -> bool) -> Vec<OsString> {
    let mut names = Vec::new();
    let Ok(folder) = open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()) else {
        return names;
    };
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        if name != "." && name != ".." && wants(name, entry.file_type()) {
            names.push(name.to_owned());
        }
    }
    names
}
