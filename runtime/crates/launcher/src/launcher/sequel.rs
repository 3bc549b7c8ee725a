//! Runs that go on from an earlier one: an agent's next turn, or `exec` on a run that has ended.
//!
//! The earlier run's folder gets a symlink to the id of its sequel.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::report::Phase;
use subjail_changes::folder::if_present;

use crate::store::{Catalog, LiveRun, Run, Store};

impl Store {
    fn sequel_link(&self, id: &str) -> PathBuf {
        self.run_folder(id).join("next")
    }

    /// The run that went on from the run `id`, or set out to.
    fn sequel_of(&self, id: &str) -> Option<String> {
        fs::read_link(self.sequel_link(id)).ok()?.into_os_string().into_string().ok()
    }

    /// The same, if that run is going or has left files.
    fn stored_sequel_of(&self, id: &str) -> Option<String> {
        self.sequel_of(id).filter(|next| self.run_folder(next).exists() || self.is_running(next))
    }

    /// `id`, and then each of its sequels that is going or has left files.
    pub fn line_from(&self, id: &str) -> Vec<String> {
        std::iter::successors(Some(id.to_owned()), |id| self.stored_sequel_of(id)).collect()
    }

    /// Whether the run `id` or a sequel is running, or has a task that is not done.
    pub fn is_busy(&self, id: &str) -> bool {
        // A sequel is linked before the earlier task is done, so the link is read last.
        self.is_running(id)
            || self.task(id).is_some_and(|task| task.phase != Phase::Done)
            || self.sequel_of(id).is_some_and(|next| self.is_busy(&next))
    }
}

impl Catalog<'_> {
    /// `run`, and then each of its sequels.
    pub fn line_from<'a>(&'a self, run: &'a Run) -> Vec<&'a Run> {
        let next = |run: &&Run| self.get(&self.store.sequel_of(&run.listing.id)?);
        std::iter::successors(Some(run), next).take(self.size()).collect()
    }

    /// The last run in the line of `run`'s sequels, which may be `run` itself.
    pub fn latest<'a>(&'a self, run: &'a Run) -> &'a Run {
        self.line_from(run).pop().unwrap_or(run)
    }
}

impl LiveRun {
    /// Puts this run at the end of the line of `earlier`, and starts its log with a copy of the last
    /// one. Returns false, and does neither, if another sequel of `earlier` is running.
    pub fn follows(&self, earlier: &str) -> Result<bool> {
        self.link_after(earlier).cannot_with(|| format!("go on from the run `{earlier}`"))
    }

    fn link_after(&self, earlier: &str) -> io::Result<bool> {
        let store = self.store();
        let Some(folder) = if_present(fs::File::open(store.run_folder(earlier)))? else {
            return Ok(true);
        };
        folder.lock()?;
        match store.stored_sequel_of(earlier) {
            Some(next) if store.is_running(&next) => return Ok(next == self.id()),
            Some(next) => {
                drop(folder);
                return self.link_after(&next);
            }
            None => drop(fs::remove_file(store.sequel_link(earlier))),
        }
        symlink(self.id(), store.sequel_link(earlier))?;
        if store.log_path(earlier).exists() {
            fs::create_dir_all(self.folder())?;
            fs::copy(store.log_path(earlier), store.log_path(self.id()))?;
        }
        Ok(true)
    }
}
