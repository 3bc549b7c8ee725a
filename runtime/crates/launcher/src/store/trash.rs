//! Deletes trees of any depth and mode, the large ones off the caller's path.

use std::ffi::CStr;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::path::Arg;

use super::space::{entries, freed_by};
use super::{Store, new_id};

/// How many entries a caller waits for.
const PATIENCE: usize = 500;
/// Deeper folders are moved up, so that neither the stack nor the descriptors run out.
const MAX_DEPTH: usize = 32;

impl Store {
    /// Deletes `path`, to which nothing writes any more. What is large goes in the background.
    pub fn delete(&self, path: &Path) {
        match self.remove(path, PATIENCE) {
            Ok(()) | Err(Errno::NOENT) => {}
            // The caller's next step may need the room.
            Err(_) if self.is_full() && self.remove(path, usize::MAX).is_ok() => {}
            Err(_) => self.delete_in_background(path),
        }
    }

    pub(super) fn delete_in_background(&self, path: &Path) {
        let discarded = self.root.join("trash").join(new_id());
        if let Err(error) = std::fs::rename(path, &discarded) {
            return log::debug!("`{}` is left for `gc`: {error}", path.display());
        }
        // The caller may be about to exit, so a thread would not do. `gc` deletes what this leaves.
        let remover = Command::new("/bin/sh")
            .args(["-c", r#"rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }"#])
            .arg(discarded)
            .env_clear()
            .env("PATH", "/usr/bin:/bin:/run/current-system/sw/bin")
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn();
        if let Ok(mut remover) = remover {
            let _ = subjail_base::threads::spawn_deaf(move || drop(remover.wait()));
        }
    }

    /// Moves `path` to the trash or, if even that needs room, deletes it and returns the bytes freed.
    pub(super) fn move_to_trash(&self, path: &Path) -> u64 {
        if std::fs::rename(path, self.root.join("trash").join(new_id())).is_ok() {
            return 0;
        }
        let bytes = freed_by(&[path.to_owned()]);
        self.remove(path, usize::MAX).map_or(0, |()| bytes)
    }

    /// Returns the bytes freed.
    pub(super) fn empty_trash(&self) -> u64 {
        let trash = || entries(&self.root.join("trash"));
        let bytes = freed_by(&trash().collect::<Vec<_>>());
        while trash().filter(|path| self.remove(path, usize::MAX).is_ok()).count() > 0 {}
        bytes
    }

    /// Fails with `AGAIN` after `budget` entries.
    pub(super) fn remove(&self, path: &Path, mut budget: usize) -> Result<()> {
        path.into_with_c_str(|path| self.remove_folder(CWD, path, 0, &mut budget))
    }

    fn remove_folder(
        &self,
        parent: BorrowedFd,
        name: &CStr,
        depth: usize,
        budget: &mut usize,
    ) -> Result<()> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let open = || fs::openat(parent, name, flags, Mode::empty());
        let folder = match open() {
            Err(Errno::ACCESS) => {
                fs::chmodat(parent, name, Mode::RWXU, AtFlags::empty()).and_then(|()| open())
            }
            Err(Errno::NOTDIR | Errno::LOOP) => {
                return fs::unlinkat(parent, name, AtFlags::empty());
            }
            opened => opened,
        }?;
        if depth == MAX_DEPTH {
            fs::fchmod(&folder, Mode::RWXU)?;
            return fs::renameat(parent, name, CWD, self.root.join("trash").join(new_id()));
        }
        let mut buffer = Vec::with_capacity(8 << 10);
        let mut entries = fs::RawDir::new(&folder, buffer.spare_capacity_mut());
        while let Some(entry) = entries.next().transpose()? {
            let inner = entry.file_name();
            if inner == c"." || inner == c".." {
                continue;
            }
            *budget = budget.checked_sub(1).ok_or(Errno::AGAIN)?;
            let mut remove = || match entry.file_type() {
                FileType::Directory | FileType::Unknown => {
                    self.remove_folder(folder.as_fd(), inner, depth + 1, budget)
                }
                _ => fs::unlinkat(&folder, inner, AtFlags::empty()),
            };
            match remove() {
                Err(Errno::ACCESS) => fs::fchmod(&folder, Mode::RWXU).and_then(|()| remove())?,
                Err(Errno::NOENT) => {}
                removed => removed?,
            }
        }
        fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
    }
}
