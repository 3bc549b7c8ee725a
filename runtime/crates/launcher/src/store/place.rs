//! Finds another place for a store whose own cannot hold a scratch, as on NFS or a container's root.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::statfs::{NFS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC, statfs};
use rustix::fs::{XattrFlags, setxattr};
use rustix::process::geteuid;

use super::stable_hash;

/// Fixed, so that every command finds the same store whatever its variables are.
const SHARED_FOLDERS: [&str; 3] = ["/var/tmp", "/tmp", "/dev/shm"];

/// Whether `folder` can be an overlay's upper layer. Before Linux 6.6, a tmpfs cannot.
pub(super) fn can_hold_scratch(folder: &Path) -> io::Result<bool> {
    if [OVERLAYFS_SUPER_MAGIC, NFS_SUPER_MAGIC].contains(&statfs(folder)?.filesystem_type()) {
        return Ok(false);
    }
    match setxattr(folder, "user.subjail", b"", XattrFlags::empty()) {
        Err(rustix::io::Errno::NOTSUP) => Ok(false),
        marked => Ok(marked.map(|()| true)?),
    }
}

pub fn is_in_memory(folder: &Path) -> bool {
    statfs(folder).is_ok_and(|mount| mount.filesystem_type() == TMPFS_MAGIC)
}

/// The folder that stands in for `unfit`: the one in use, or else a new one, on a disk if possible.
pub(super) fn substitute(unfit: &Path) -> Option<PathBuf> {
    let user = geteuid().as_raw();
    let name =
        format!("subjail-{user}-{:08x}", stable_hash(&[unfit.as_os_str().as_bytes()]) as u32);
    // Anyone can make this name first, to read or to forge the runs.
    let is_private = |folder: &Path| {
        let found = folder.symlink_metadata();
        found.is_ok_and(|it| it.is_dir() && it.uid() == user && it.mode() & 0o077 == 0)
    };
    let mut folders = SHARED_FOLDERS.map(|shared| Path::new(shared).join(&name));
    let is_in_use = |folder: &&PathBuf| is_private(folder) && folder.join("format").exists();
    if let Some(used) = folders.iter().find(is_in_use) {
        return Some(used.clone());
    }
    folders.sort_by_key(|folder| folder.parent().is_some_and(is_in_memory));
    folders.into_iter().find(|folder| {
        let is_new = DirBuilder::new().mode(0o700).create(folder).is_ok();
        let is_fit = is_private(folder) && can_hold_scratch(folder).unwrap_or(false);
        if is_new && !is_fit {
            let _ = std::fs::remove_dir(folder);
        }
        is_fit
    })
}
