//! The one API that joins plan, jail, store, changes and network.

mod local;
mod operation;
mod request;
mod running;

pub(crate) use local::Local;
pub(crate) use operation::{Operation, Served, serve};
pub use request::{Request, Stdio};
pub use running::{Control, Progress, Running};

use std::io::Write;
use std::sync::Arc;

use crate::host::Host;
use crate::{Report, Result};

/// Starts jails, and reviews and applies what they changed.
///
/// Inside a jail it asks that jail's own launcher, so the same code works at any depth. Clones are
/// cheap and share everything. Its methods block.
#[derive(Clone)]
pub struct Launcher(Local);

impl Launcher {
    /// A launcher for this user, with the store that the environment names.
    pub fn new() -> Result<Self> {
        Ok(Self(Local { host: Arc::new(Host::discover()?) }))
    }

    /// Admits `request`, builds its jail and starts its command.
    pub fn start(&self, request: Request, stdio: Stdio) -> Result<Running> {
        self.0.start(request, stdio)
    }

    /// Starts `request` and waits for its end.
    pub fn run(&self, request: Request, stdio: Stdio) -> Result<Report> {
        self.start(request, stdio)?.wait()
    }

    /// Whether this process is itself in a jail.
    pub fn is_nested(&self) -> bool {
        false
    }

    /// Carries out `operation` where the store is.
    pub(crate) fn perform<O: Operation>(
        &self,
        operation: O,
        out: &mut dyn Write,
    ) -> Result<O::Reply> {
        operation.perform(&self.0, out)
    }
}
