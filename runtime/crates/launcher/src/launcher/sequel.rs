//! Runs that go on from an earlier one: an agent's next turn, or `exec` on a run that has ended.
//!
//! The earlier run's folder gets a symlink to the id of its sequel.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use subjail_base::Result;
use subjail_base::error::Context;

use crate::store::{Catalog, LiveRun, Run, Store};

impl Store {
    fn sequel_link(&self, id: &str) -> PathBuf {
        self.run_folder(id).join("next")
    }

    /// The run that went on from the run `id`, or set out to.
    pub fn sequel_of(&self, id: &str) -> Option<String> {
        fs::read_link(self.sequel_link(id)).ok()?.into_os_string().into_string().ok()
    }
}

impl Catalog<'_> {
    /// The last run in the line of `run`'s sequels, which may be `run` itself.
    pub fn latest<'a>(&'a self, run: &'a Run) -> &'a Run {
        let next = |run: &&Run| self.get(&self.store.sequel_of(&run.listing.id)?);
        std::iter::successors(Some(run), next).take(self.size()).last().unwrap_or(run)
    }
}

impl LiveRun {
    /// Makes this run the sequel of `earlier`, and starts its log with a copy of that run's.
    /// Returns false, and does neither, if another sequel of `earlier` is running.
    pub fn follows(&self, earlier: &str) -> Result<bool> {
        self.link_after(earlier).cannot_with(|| format!("go on from the run `{earlier}`"))
    }

    fn link_after(&self, earlier: &str) -> io::Result<bool> {
        let store = self.store();
        let folder = match fs::File::open(store.run_folder(earlier)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(true),
            folder => folder?,
        };
        folder.lock()?;
        if store.sequel_of(earlier).is_some_and(|other| store.is_running(&other)) {
            return Ok(false);
        }
        let _ = fs::remove_file(store.sequel_link(earlier));
        symlink(self.id(), store.sequel_link(earlier))?;
        if store.log_path(earlier).exists() {
            fs::create_dir_all(self.folder())?;
            fs::copy(store.log_path(earlier), store.log_path(self.id()))?;
        }
        Ok(true)
    }
}
