//! The jail's own network: a loopback, and the sockets through which the launcher serves it.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {}

/// What every jail's fresh network namespace gets, before its plan is known.
pub(crate) struct Loopback;

impl Loopback {
    /// Runs with every capability, in the new namespace, while the launcher is still planning.
    pub fn raise() -> io::Result<Self> {
        Ok(Self)
    }

    /// Returns the sockets for the launcher, and what PID 1 goes on serving.
    pub fn finish(self, _plan: &Plan) -> io::Result<(Vec<OwnedFd>, Option<Helper>)> {
        Ok((Vec::new(), None))
    }
}

/// Work that PID 1, by then without capabilities, does for the launcher inside the namespace.
pub(crate) struct Helper(OwnedFd);

impl Helper {
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        std::os::fd::AsFd::as_fd(&self.0)
    }

    /// Called when the descriptor is readable, and must not block. After an error it is dropped.
    pub fn serve(&self) -> io::Result<()> {
        Ok(())
    }
}
