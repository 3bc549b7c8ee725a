//! Starts the command inside a cgroup v2, and removes that cgroup even if the launcher is killed.
//!
//! The command is forked into it, because moving a process takes the kernel milliseconds. PID 1 stays
//! outside, where the memory limit cannot kill it.

use std::ffi::{CStr, CString, OsStr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{self, AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{OpenTreeFlags, open_tree};

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::CLOEXEC);
/// The jails nested in this one end at the same moment, and may take a while to.
const REMOVAL_TRIES: usize = 500;
const REMOVAL_PAUSE: Duration = Duration::from_millis(20);

/// PID 1's hold on a run's cgroup. Dropping it ends the jail and removes the cgroup.
pub(crate) struct CgroupGuard {
    /// A mount of its own, so that `..` leads nowhere.
    above: OwnedFd,
    name: CString,
}

impl CgroupGuard {
    /// `leaf` is for the processes, and the folder above it is the run's. Also returns the open leaf.
    pub fn take(leaf: &Path) -> io::Result<(Self, OwnedFd)> {
        let run = leaf.parent().ok_or(Errno::INVAL)?;
        let (above, name) = run.parent().zip(run.file_name()).ok_or(Errno::INVAL)?;
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let (above, name) = (open_tree(fs::CWD, above, flags)?, CString::new(name.as_bytes())?);
        let below = Path::new(OsStr::from_bytes(name.as_bytes()))
            .join(leaf.file_name().ok_or(Errno::INVAL)?);
        let leaf = fs::openat(&above, below, FOLDER, Mode::empty())?;
        // PID 1 must outlive the launcher to clean up. It still sees the launcher's socket close.
        rustix::process::set_parent_process_death_signal(None)?;
        Ok((Self { above, name }, leaf))
    }
}

impl Drop for CgroupGuard {
    fn drop(&mut self) {
        crate::signals::kill_and_reap(|_, _| {});
        for _ in 0..REMOVAL_TRIES {
            if remove_at(self.above.as_fd(), &self.name) != Err(Errno::BUSY) {
                break;
            }
            std::thread::sleep(REMOVAL_PAUSE);
        }
    }
}

/// Removes a cgroup and those beneath it, as far as they have no process.
pub fn remove(folder: &Path) -> io::Result<()> {
    Ok(remove_at(fs::CWD, &CString::new(folder.as_os_str().as_bytes())?)?)
}

fn remove_at(above: BorrowedFd, name: &CStr) -> Result<(), Errno> {
    let folder = fs::openat(above, name, FOLDER, Mode::empty())?;
    for entry in Dir::read_from(&folder)?.flatten() {
        if entry.file_type().is_dir() && ![c".", c".."].contains(&entry.file_name()) {
            let _ = remove_at(folder.as_fd(), entry.file_name());
        }
    }
    fs::unlinkat(above, name, AtFlags::REMOVEDIR)
}
