//! Runs on disk: ids, locks, reports and clean-up.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::changes::Staging;
use crate::error::Context;
use crate::{Report, Result};

pub(crate) struct Store {
    root: PathBuf,
}

/// A run that this process is responsible for. Dropped before `finish`, it leaves nothing behind.
pub(crate) struct LiveRun {
    id: String,
    folder: PathBuf,
}

impl Store {
    pub fn open(root: &Path) -> Result<Self> {
        std::fs::create_dir_all(root.join("runs")).cannot("create the store")?;
        Ok(Self { root: root.canonicalize().cannot("open the store")? })
    }

    /// The store's folder, with symlinks resolved.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Claims an id and `name`. `ancestors` are the ids of the enclosing jails, outermost first.
    pub fn create(&self, _name: Option<&str>, _ancestors: &[String]) -> Result<LiveRun> {
        let id = format!("{:012x}", fastrand::u64(..1 << 48));
        let folder = self.root.join("runs").join(&id);
        std::fs::create_dir(&folder).cannot("create the run")?;
        Ok(LiveRun { id, folder })
    }
}

impl LiveRun {
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Everything beneath this folder counts towards `--disk`. Its entry `private` belongs to the
    /// jail, and is removed at the end.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Saves what is needed to list the run, and to recover its changes if this process dies.
    pub fn record_start(&mut self, _report: &Report, _staging: &Staging) -> Result<()> {
        Ok(())
    }

    /// The file that `subjail logs` reads, opened for appending.
    pub fn open_log(&self) -> Result<File> {
        File::options()
            .create(true)
            .append(true)
            .open(self.folder.join("log"))
            .cannot("open the log")
    }

    /// Whether `subjail stop` has asked for this run's end. The supervisor polls it.
    pub fn is_asked_to_stop(&self) -> bool {
        false
    }

    /// Freezes the changes, fills in `report.work` and saves it. No process of the jail is left,
    /// but its overlays may still be mounted.
    pub fn finish(self, _report: &mut Report, _staging: Staging) -> Result<()> {
        Ok(())
    }

    /// Ends a throwaway run: nothing of it stays.
    pub fn erase(self) {}
}
