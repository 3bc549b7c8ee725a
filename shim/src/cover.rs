//! Hides one more path in a jail that is running.
//!
//! PID 1 has given up its capabilities by then. The launcher owns the jail's user namespace, so a
//! short-lived process of its own can join that and mount.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::sched::{CloneFlags, setns};
use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, fstat, openat2};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, OpenTreeFlags,
};

use crate::owner::in_short_process;

/// A jail's user and mount namespaces.
pub(crate) struct Namespaces(pub [OwnedFd; 2]);

impl Namespaces {
    pub fn own() -> io::Result<Self> {
        let open = |name| File::open(name).map(OwnedFd::from);
        Ok(Self([open("/proc/self/ns/user")?, open("/proc/self/ns/mnt")?]))
    }

    /// Mounts `/dev/null` over the file at `path`, or an empty folder over a folder. `root` is the
    /// jail's `/`. A symlink holds nothing, and stays.
    pub fn cover(&self, root: BorrowedFd, path: &Path) -> io::Result<()> {
        let open = |path: &Path| {
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            openat2(
                root,
                path,
                flags,
                Mode::empty(),
                ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS,
            )
        };
        let target = match open(path) {
            Err(Errno::LOOP | Errno::NOTDIR | Errno::ACCESS) => Err(Errno::NOENT),
            opened => opened,
        }?;
        let null = match FileType::from_raw_mode(fstat(&target)?.st_mode) {
            FileType::Symlink => return Ok(()),
            FileType::Directory => None,
            _ => Some(open("/dev/null".as_ref())?),
        };
        let [user, mounts] = &self.0;
        in_short_process(CloneFlags::empty(), || {
            setns(user, CloneFlags::CLONE_NEWUSER)?;
            setns(mounts, CloneFlags::CLONE_NEWNS)?;
            let blank = null.as_ref().map_or_else(empty_folder, |null| {
                let clone = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
                mount::open_tree(null, c"", clone | OpenTreeFlags::AT_EMPTY_PATH)
            })?;
            let flags =
                MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
            Ok(mount::move_mount(blank.as_fd(), c"", target.as_fd(), c"", flags)?)
        })?
    }
}

fn empty_folder() -> rustix::io::Result<OwnedFd> {
    let context = mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_create(&context)?;
    mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)
}
