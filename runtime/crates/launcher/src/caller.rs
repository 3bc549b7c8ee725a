//! Who is asking, and what the files look like from where they stand.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{CWD, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use subjail_base::Result;
use subjail_policy::{Ceiling, Mode, Policy};

use crate::host::Host;
use crate::store::Catalog;
use crate::view::Layout;

/// Who asks the launcher for something: the user, or one of its jails.
#[derive(Clone)]
pub struct Caller {
    pub host: Arc<Host>,
    /// The jail that asks. It follows from the socket that a request came over, never from the request.
    pub parent: Option<Arc<ParentJail>>,
}

/// A running jail, as the parent of others.
pub struct ParentJail {
    pub id: String,
    pub label: String,
    pub policy: Policy,
    pub layout: Layout,
    /// The jail's `/`.
    pub root: OwnedFd,
}

impl ParentJail {
    pub fn holder(&self) -> String {
        format!("the enclosing jail `{}`", self.label)
    }

    pub fn ceiling(&self) -> Ceiling {
        let mut policy = self.policy.clone();
        policy.read.extend(self.layout.surroundings.paths());
        Ceiling::jail(self.holder(), policy)
    }

    /// Whether `path` is the host's own for this jail, which is so only under `full`.
    pub fn sees_the_hosts(&self, path: &Path) -> bool {
        self.policy.mode == Mode::Full
            && !self.layout.roots.iter().any(|root| path.starts_with(&root.path))
    }
}

impl Caller {
    /// The runs that this caller may see.
    pub fn catalog(&self) -> Result<Catalog<'_>> {
        self.host.store.recover();
        Catalog::load(&self.host.store, self.viewer())
    }

    /// The id of the jail that asks, which sees only its descendants. `None` sees every run.
    pub fn viewer(&self) -> Option<&str> {
        self.parent.as_ref().map(|jail| jail.id.as_str())
    }

    /// Opens a resolved, absolute path as the caller sees it, following no symlink. For a jail,
    /// that is through its own mounts, so writes beneath it land in that jail's scratch.
    pub fn open_folder(&self, path: &Path) -> io::Result<OwnedFd> {
        self.open(path, OFlags::DIRECTORY, ResolveFlags::NO_SYMLINKS)
    }

    /// Opens a regular file for reading, as the caller sees it.
    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        let file = File::from(self.open(
            path,
            OFlags::NONBLOCK | OFlags::NOCTTY,
            ResolveFlags::NO_MAGICLINKS,
        )?);
        if file.metadata()?.is_file() {
            Ok(file)
        } else {
            Err(io::Error::other("it is not a regular file"))
        }
    }

    /// An absolute path with its symlinks resolved as the caller sees them.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let opened = self.open(path, OFlags::PATH, ResolveFlags::NO_MAGICLINKS)?;
        std::fs::read_link(format!("/proc/self/fd/{}", opened.as_raw_fd()))
    }

    fn open(&self, path: &Path, flags: OFlags, how: ResolveFlags) -> io::Result<OwnedFd> {
        let (flags, mode) = (flags | OFlags::CLOEXEC, rustix::fs::Mode::empty());
        let Some(jail) = &self.parent else { return Ok(openat2(CWD, path, flags, mode, how)?) };
        // A rename anywhere on the host makes the kernel unsure of `..`, and ask for another try.
        let tries = std::iter::repeat_with(|| {
            openat2(&jail.root, path, flags, mode, how | ResolveFlags::IN_ROOT)
        });
        Ok(tries
            .take(64)
            .find(|opened| !matches!(opened, Err(Errno::AGAIN)))
            .unwrap_or(Err(Errno::AGAIN))?)
    }
}
