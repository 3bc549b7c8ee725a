//! Adds up the size of folders that a jail may be changing meanwhile.

use std::collections::HashSet;
use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

/// The least that an entry counts for, so that empty files add up too.
const ENTRY_BYTES: u64 = 4096;

pub(super) struct Walk<'a> {
    pub bytes: u64,
    /// There is no need to count on past this.
    most: u64,
    /// Files with several names, whose content counts once.
    linked: HashSet<u64>,
    entries: u64,
    /// Is asked with the number of entries so far.
    gives_up_at: &'a dyn Fn(u64) -> bool,
    /// Whether to enter folders whose mode forbids it. That costs a helper process for each system
    /// call, and every overlay has one such folder, in its work folder.
    enters_unreadable: bool,
    has_given_up: bool,
    has_skipped: bool,
}

impl<'a> Walk<'a> {
    pub fn new(most: u64, gives_up_at: &'a dyn Fn(u64) -> bool, enters_unreadable: bool) -> Self {
        let (bytes, linked, entries, has_given_up, has_skipped) = Default::default();
        Self {
            bytes,
            most,
            linked,
            entries,
            gives_up_at,
            enters_unreadable,
            has_given_up,
            has_skipped,
        }
    }

    pub fn add(&mut self, path: &Path) {
        if let Some(folder) = self.open_folder(fs::CWD, path) {
            self.add_tree(folder);
        }
    }

    /// Whether `bytes` covers everything.
    pub fn is_whole(&self) -> bool {
        !self.has_given_up && !self.has_skipped
    }

    /// Goes back up by `..`, so that a tree of any depth takes one descriptor.
    fn add_tree(&mut self, mut folder: OwnedFd) {
        let mut levels = vec![(inode(&folder), self.add_entries(&folder))];
        while let (false, Some((_, unvisited))) = (self.has_given_up, levels.last_mut()) {
            if let Some(name) = unvisited.pop() {
                if let Some(inner) = self.open_folder(&folder, &*name) {
                    folder = inner;
                    levels.push((inode(&folder), self.add_entries(&folder)));
                }
                continue;
            }
            levels.pop();
            let Some((expected, _)) = levels.last() else { return };
            match self.open_folder(&folder, "..").filter(|above| inode(above) == *expected) {
                Some(above) => folder = above,
                // The child has moved the folder meanwhile.
                None => {
                    self.has_skipped = true;
                    return;
                }
            }
        }
    }

    /// Returns the names of the folders among them.
    fn add_entries(&mut self, folder: &OwnedFd) -> Vec<CString> {
        let mut folders = Vec::new();
        let entries = folder.try_clone().ok().and_then(|folder| Dir::new(folder).ok());
        for entry in entries.into_iter().flatten().map_while(Result::ok) {
            let name = entry.file_name();
            self.entries += 1;
            if self.bytes > self.most || (self.gives_up_at)(self.entries) {
                self.has_given_up = true;
                break;
            }
            let stat = || self.attempt(|| fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW));
            let Some(entry) = (name != c"." && name != c"..").then(stat).flatten() else {
                continue;
            };
            if FileType::from_raw_mode(entry.st_mode).is_dir() {
                folders.push(name.to_owned());
            } else if entry.st_nlink > 1 && !self.linked.insert(entry.st_ino) {
                continue;
            }
            // A sparse file counts as it will once it is applied.
            let size = entry.st_size.unsigned_abs().max(entry.st_blocks.unsigned_abs() * 512);
            self.bytes = self.bytes.saturating_add(size.max(ENTRY_BYTES));
        }
        folders
    }

    fn open_folder(
        &self,
        above: impl AsFd,
        name: impl rustix::path::Arg + Copy,
    ) -> Option<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        self.attempt(|| fs::openat(&above, name, flags, Mode::empty()))
    }

    fn attempt<T>(&self, call: impl Fn() -> Result<T, Errno>) -> Option<T> {
        match call() {
            Err(Errno::ACCESS) if self.enters_unreadable => subjail_shim::as_owner(call).ok()?.ok(),
            done => done.ok(),
        }
    }
}

fn inode(folder: &OwnedFd) -> Option<u64> {
    fs::fstat(folder).ok().map(|found| found.st_ino)
}
