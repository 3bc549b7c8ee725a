//! A run from its start to its end.
//!
//! The launcher holds a lock on the run's file in `live/`. A file that nobody holds is a run whose
//! launcher was killed.

use std::borrow::Cow;
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};
use subjail_base::error::Context;
use subjail_base::{Outcome, Report, Result};
use subjail_changes::Staging;
use subjail_changes::folder::Status;

use super::record::Record;
use super::{Store, names, new_id};

pub(super) const REPORT: &str = "report.json";
pub(super) const LOG: &str = "log";
/// The mode of the file in `live/` once the run is asked to stop. No new file has it.
const STOP_MODE: u32 = 0o700;

/// A run that this process is responsible for. Dropped before `finish`, it leaves nothing behind,
/// unless it was queued.
pub struct LiveRun {
    store: Store,
    id: String,
    folder: PathBuf,
    name: Option<String>,
    ancestors: Vec<String>,
    replaces: OnceLock<String>,
    file: File,
    /// Its id has been given out, so it is stored with this report if it never starts.
    queued: Option<Box<Report>>,
    is_finished: bool,
}

impl Store {
    /// Claims an id and `name`, which comes with the folder where it is asked for. `ancestors` are
    /// the ids of the enclosing jails, outermost first.
    pub fn create(&self, name: Option<(&str, &Path)>, ancestors: &[String]) -> Result<LiveRun> {
        name.map(|(name, _)| names::check(name)).transpose()?;
        let id = new_id();
        let action = || format!("create a run in `{}`", self.root.display());
        let file = File::create_new(self.live_file(&id)).cannot_with(action)?;
        let mut run = LiveRun {
            store: self.clone(),
            folder: self.run_folder(&id),
            id,
            name: None,
            ancestors: ancestors.to_vec(),
            replaces: OnceLock::new(),
            file,
            queued: None,
            is_finished: false,
        };
        run.file.lock().cannot_with(action)?;
        if let Some((name, folder)) = name {
            self.claim_name(ancestors.last().map(|id| &**id), name, &run.id, folder)?;
            run.name = Some(name.to_owned());
        }
        Ok(run)
    }

    pub fn is_running(&self, id: &str) -> bool {
        let file = File::open(self.live_file(id));
        super::is_id(id)
            && file.is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// The sign is a change of mode, as that needs no room on the disk.
    pub fn ask_to_stop(&self, id: &str) -> io::Result<()> {
        fs::set_permissions(self.live_file(id), fs::Permissions::from_mode(STOP_MODE))
    }

    pub(super) fn report_path(&self, id: &str) -> PathBuf {
        self.run_folder(id).join(REPORT)
    }

    pub fn log_path(&self, id: &str) -> PathBuf {
        self.run_folder(id).join(LOG)
    }
}

impl LiveRun {
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Whoever first needs this folder makes it. Everything beneath it counts towards `--disk`. Its
    /// entry `private` belongs to the jail, and is removed at the end.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Retires the run `id` once this one, which starts `--from` it, is stored with all its changes.
    /// This one then takes over its name, unless it has its own.
    pub fn replaces(&self, id: &str) {
        let _ = self.replaces.set(id.to_owned());
    }

    /// A file time that is later than that of any file written before this call.
    pub fn mark_time(&self) -> io::Result<i128> {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let touch = || {
            futimens(&self.file, &Timestamps { last_access: now, last_modification: now })?;
            Status::of(&self.file).map(|status| status.changed)
        };
        let (first, began) = (touch()?, Instant::now());
        loop {
            let time = touch()?;
            if time != first || began.elapsed() > Duration::from_secs(2) {
                return Ok(time);
            }
            // Before Linux 6.13, file times move only with the timer's tick.
            std::thread::sleep(Duration::from_micros(100));
        }
    }

    /// Saves what is needed to list the run, and to recover its changes if this process dies.
    pub fn record_start(&mut self, report: &Report, staging: &Staging) -> Result<()> {
        let (report, staging) = (Cow::Borrowed(report), Cow::Borrowed(staging));
        let (ancestors, replaces) = (Cow::Borrowed(&*self.ancestors), self.replaces.get().cloned());
        let written = Record { report, staging, ancestors, replaces }
            .write(&self.file)
            .cannot_with(|| format!("record the run in `{}`", self.store.root.display()));
        written.map_err(|error| {
            error.hint("make room there; `subjail discard RUN` and `subjail gc` free some")
        })
    }

    /// Lists the run, which has no jail yet.
    pub fn record_queued(&mut self, report: Report) -> Result<()> {
        self.record_start(&report, &Staging::default())?;
        self.queued = Some(report.into());
        Ok(())
    }

    /// The file that `subjail logs` reads, opened for appending.
    pub fn open_log(&self) -> Result<File> {
        open_log(&self.folder.join(LOG)).cannot("open the log")
    }

    /// Whether `subjail stop` has asked for this run's end. The supervisor polls it.
    pub fn is_asked_to_stop(&self) -> bool {
        self.file.metadata().is_ok_and(|status| status.mode() & 0o777 == STOP_MODE)
    }

    /// Freezes the changes, fills in `report.work` and saves it. No process of the jail is left,
    /// but its overlays may still be mounted. If this fails, the next command tries again.
    pub fn finish(mut self, report: &mut Report, staging: Staging) -> Result<()> {
        self.is_finished = true;
        let replaces = self.replaces.get().map(String::as_str);
        self.store.conclude(report, &staging, &self.ancestors, replaces).map_err(|error| {
            if let Err(cause) = Record::write_ending(&self.file, report) {
                log::debug!("cannot note how the run ended: {cause}");
            }
            error.hint(format!("nothing is lost: put that right, then `subjail show {}`", self.id))
        })
    }

    /// Ends a throwaway run: nothing of it stays.
    pub fn erase(self) {}
}

impl Drop for LiveRun {
    fn drop(&mut self) {
        if self.is_finished {
            return;
        }
        if let Some(mut report) = self.queued.take() {
            report.outcome = Some(Outcome::Cancelled);
            let stored =
                self.store.conclude(&mut report, &Staging::default(), &self.ancestors, None);
            return stored
                .unwrap_or_else(|error| log::debug!("the next command stores it: {error}"));
        }
        if let Some(name) = &self.name {
            self.store.release_name(self.ancestors.last().map(|id| &**id), name, &self.id);
        }
        self.store.erase(&self.id);
    }
}

/// Opens a run's log for appending, and makes its folder if need be.
pub(crate) fn open_log(path: &Path) -> io::Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    File::options().create(true).append(true).open(path)
}
