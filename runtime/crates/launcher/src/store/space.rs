//! How much disk things take up, and a little that is set aside for when there is none left.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::Store;

pub(super) const RESERVE: &str = "reserve";
const RESERVE_BYTES: u64 = 512 << 10;

impl Store {
    fn free_bytes(&self) -> u64 {
        statvfs(&self.root).map_or(u64::MAX, |it| it.f_bavail.saturating_mul(it.f_frsize))
    }

    pub(super) fn is_full(&self) -> bool {
        self.free_bytes() < RESERVE_BYTES
    }

    /// For the commands that must work on a full disk: `work` may use the room that is set aside.
    pub fn with_reserve<T>(&self, work: impl FnOnce() -> T) -> T {
        let is_used = self.is_full() && fs::remove_file(self.root.join(RESERVE)).is_ok();
        let result = work();
        if is_used {
            log::debug!("the store is full, so its reserve was used");
            // Whatever is filling the disk would take this room too.
            self.reserve(RESERVE_BYTES.min(self.free_bytes()));
        }
        self.fill_reserve();
        result
    }

    /// Sets the room aside, unless it is already or that would leave too little.
    pub(super) fn fill_reserve(&self) {
        let size = self.root.join(RESERVE).metadata().map_or(0, |status| status.len());
        if size < RESERVE_BYTES && self.free_bytes() > 2 * RESERVE_BYTES {
            self.reserve(RESERVE_BYTES);
        }
    }

    fn reserve(&self, bytes: u64) {
        let fill = |file| Ok(fallocate(file, FallocateFlags::empty(), 0, bytes)?);
        if let Err::<(), io::Error>(error) = File::create(self.root.join(RESERVE)).and_then(fill) {
            log::debug!("cannot set room aside in the store: {error}");
        }
    }
}

/// The disk that `trees` take up. A file with several names counts once.
pub(super) fn used_by(trees: &[PathBuf]) -> u64 {
    add_up(trees, |_, seen| seen == 1)
}

/// The disk that deleting `trees` frees. A file that has a name elsewhere too does not count.
pub(super) fn freed_by(trees: &[PathBuf]) -> u64 {
    add_up(trees, |links, seen| seen == links)
}

/// `counts` gets how many names a file has, and how many of them were seen so far. What cannot be
/// read is left out.
fn add_up(trees: &[PathBuf], counts: fn(u64, u64) -> bool) -> u64 {
    let (mut total, mut names, mut folders) = (0, HashMap::new(), Vec::new());
    let mut add = |status: Metadata, path: &dyn Fn() -> PathBuf, folders: &mut Vec<_>| {
        if status.is_dir() {
            folders.push(path());
        } else if status.nlink() > 1 {
            let seen = names.entry(status.ino()).and_modify(|seen| *seen += 1).or_insert(1);
            if !counts(status.nlink(), *seen) {
                return;
            }
        }
        total += status.blocks() * 512;
    };
    for tree in trees {
        tree.symlink_metadata().into_iter().for_each(|it| add(it, &|| tree.clone(), &mut folders));
    }
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            entry.metadata().into_iter().for_each(|it| add(it, &|| entry.path(), &mut folders));
        }
    }
    total
}

/// The paths of the entries of `folder`, if it can be read.
pub(super) fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}
