//! Root owns the system's files, so dropping capabilities does not keep it from reading them.
//! Through a mount whose id map lacks uid 0, it has only the rights of "others".

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::OnceLock;

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use nix::sys::signal::{Signal, kill};

use super::clone_tree;
use crate::{Access, sys};

/// A read-only tree for [`Step::Attach`](crate::Step::Attach), in which root owns nothing.
///
/// It takes real root, and file systems that support id-mapped mounts.
pub fn as_seen_by_others(folder: &Path) -> io::Result<OwnedFd> {
    static ID_MAP: OnceLock<Option<File>> = OnceLock::new();
    let tree = clone_tree(&File::open(folder)?.into(), Access::Unchanged)?;
    let id_map = ID_MAP.get_or_init(|| namespace_without_root().ok());
    let id_map = id_map.as_ref().ok_or(io::ErrorKind::PermissionDenied)?;
    let attributes = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
    sys::set_mount_attributes(tree.as_fd(), attributes, Some(id_map.as_fd()))?;
    Ok(tree)
}

fn namespace_without_root() -> io::Result<File> {
    let holder = sys::spawn_namespace_holder()?;
    let map = |file| std::fs::write(format!("/proc/{holder}/{file}"), "65534 65534 1");
    let namespace = map("uid_map")
        .and(map("gid_map"))
        .and_then(|()| File::open(format!("/proc/{holder}/ns/user")));
    kill(holder, Signal::SIGKILL)?;
    let _ = nix::sys::wait::waitpid(holder, None);
    namespace
}
