use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};

use super::{Request, Running, Stdio};
use crate::Result;
use crate::host::Host;

/// The launcher's own side, acting for one caller: the user, or one of its jails.
#[derive(Clone)]
pub(crate) struct Local {
    pub host: Arc<Host>,
}

impl Local {
    /// The id of the jail that asks, which sees only its descendants. `None` sees every run.
    pub fn viewer(&self) -> Option<&str> {
        None
    }

    /// Opens a resolved, absolute path as the caller sees it, following no symlink. For a jail,
    /// that is through its own mounts, so writes beneath it land in that jail's scratch.
    pub fn open_folder(&self, path: &Path) -> std::io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
    }

    pub fn start(&self, _request: Request, _stdio: Stdio) -> Result<Running> {
        Err(crate::Error::new(crate::ErrorKind::Failed, "not built yet"))
    }
}
