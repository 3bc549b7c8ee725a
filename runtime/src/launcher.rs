use std::ops::Deref;
use std::path::Path;
use std::sync::LazyLock;

use subjail_base::Result;
use subjail_launcher::operation::Served;
use subjail_launcher::{Registry, review, runs};

fn registry() -> Registry {
    static OPERATIONS: LazyLock<Vec<Served>> = LazyLock::new(|| {
        [runs::OPERATIONS, review::OPERATIONS, subjail_agents::OPERATIONS].concat()
    });
    Registry { adapters: subjail_agents::ADAPTERS, operations: &OPERATIONS }
}

/// Starts jails and agents, and reviews and applies what they changed.
///
/// Inside a jail it asks that jail's own launcher, so the same code works at any depth. Clones are
/// cheap and share everything. Its methods block. Its jails end when the process does.
#[derive(Clone)]
pub struct Launcher(subjail_launcher::Launcher);

impl Launcher {
    /// A launcher for this user, with the store that the environment names. It starts jails with
    /// the `subjail` binary on `PATH`, which must be of this library's version.
    pub fn new() -> Result<Self> {
        subjail_launcher::Launcher::with_registry(registry(), None).map(Self)
    }

    /// As [`new`](Self::new), with the `subjail` binary at `binary`.
    pub fn with_binary(binary: &Path) -> Result<Self> {
        subjail_launcher::Launcher::with_registry(registry(), Some(binary)).map(Self)
    }
}

impl Deref for Launcher {
    type Target = subjail_launcher::Launcher;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
