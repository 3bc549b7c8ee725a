//! A run from its start to its end, or to its recovery if the launcher dies first.
//!
//! The launcher holds a lock on the run's file in `live/`. A file that nobody holds is a run whose
//! launcher was killed.

use std::borrow::Cow;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rustix::fs::{Timespec, Timestamps, UTIME_NOW, futimens};
use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::{Outcome, State};
use subjail_base::{Report, Result};
use subjail_changes::folder::Status;
use subjail_changes::{Staging, set};

use super::{Catalog, Run, Store, names, new_id, predates_boot};

pub(super) const REPORT: &str = "report.json";
const LOG: &str = "log";
const STOP: &str = "stop";

/// A run that this process is responsible for. Dropped before `finish`, it leaves nothing behind.
pub struct LiveRun {
    store: Store,
    id: String,
    folder: PathBuf,
    name: Option<String>,
    ancestors: Vec<String>,
    replaces: OnceLock<String>,
    file: File,
    is_finished: bool,
}

/// What a file in `live/` holds.
#[derive(Serialize, Deserialize)]
pub(super) struct Record<'a> {
    pub report: Cow<'a, Report>,
    pub staging: Cow<'a, Staging>,
    pub ancestors: Cow<'a, [String]>,
}

impl Store {
    /// Claims an id and `name`. `ancestors` are the ids of the enclosing jails, outermost first.
    pub fn create(&self, name: Option<&str>, ancestors: &[String]) -> Result<LiveRun> {
        name.map(names::check).transpose()?;
        self.recover()?;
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
            is_finished: false,
        };
        run.file.lock().cannot_with(action)?;
        if let Some(name) = name {
            self.claim_name(ancestors.last().map(|id| &**id), name, &run.id)?;
            run.name = Some(name.to_owned());
        }
        Ok(run)
    }

    pub fn is_running(&self, id: &str) -> bool {
        let file = File::open(self.live_file(id));
        super::is_id(id)
            && file.is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn ask_to_stop(&self, id: &str) -> io::Result<()> {
        fs::create_dir_all(self.run_folder(id))?;
        File::create(self.run_folder(id).join(STOP)).map(drop)
    }

    pub fn log_path(&self, id: &str) -> PathBuf {
        self.run_folder(id).join(LOG)
    }

    /// `None` if the run has ended meanwhile, or has not got as far as its start.
    pub(super) fn read_record(&self, id: &str) -> Option<Record<'static>> {
        serde_json::from_slice(&fs::read(self.live_file(id)).ok()?).ok()
    }

    /// Finishes a run whose launcher is gone.
    pub(super) fn adopt(&self, id: &str) -> Result<()> {
        let Ok(mut file) = File::open(self.live_file(id)) else { return Ok(()) };
        let mut text = Vec::new();
        file.lock().and_then(|()| file.read_to_end(&mut text)).cannot("read a killed run")?;
        let is_ours = file.metadata().is_ok_and(|it| it.nlink() > 0);
        let (true, Ok(record)) = (is_ours, serde_json::from_slice::<Record>(&text)) else {
            return Ok(());
        };
        // Its launcher may have died between saving it and letting go of it.
        if Catalog::finished(self)?.has_line_for(id) {
            return fs::remove_file(self.live_file(id)).cannot("tidy the store");
        }
        if record.staging.is_throwaway {
            self.erase(id);
            return Ok(());
        }
        let mut report = record.report.into_owned();
        report.outcome = Some(Outcome::Error);
        report.error = Some("its launcher ended before the run's result was stored".into());
        report.work.torn = predates_boot(report.started_ms);
        self.conclude(&mut report, &record.staging, &record.ancestors, None)
    }

    /// Freezes a run's changes, and moves it from `live/` to the history.
    fn conclude(
        &self,
        report: &mut Report,
        staging: &Staging,
        ancestors: &[String],
        replaced: Option<Run>,
    ) -> Result<()> {
        let folder = self.run_folder(&report.id);
        report.name =
            report.name.take().or(replaced.as_ref().and_then(|it| it.listing.name.clone()));
        let action = format!("store the changes of `{}`", report.label());
        let frozen = set::freeze(&folder, &self.root, &report.policy, staging, report.label());
        let frozen = frozen.cannot(&action)?;
        let state = if frozen.work.has_changes() { State::Pending } else { State::Clean };
        report.work = subjail_base::Work { state, torn: report.work.torn, ..frozen.work };

        let run = Run::new(report, ancestors, &staging.includes);
        let keeps_folder = frozen.is_stored || folder.join(LOG).exists();
        self.save(report, &run, keeps_folder, frozen.is_synced).cannot(&action)?;
        if let Some(replaced) = replaced {
            self.record(&[replaced.with_state(State::Replaced)]).cannot(&action)?;
            self.delete(&self.run_folder(&replaced.listing.id).join("changes"));
        }
        self.update_name(&run.listing);
        fs::remove_file(self.live_file(&report.id)).cannot(&action)?;
        if !keeps_folder {
            // Naming what an untouched run leaves costs less than looking for it.
            for (upper, work) in staging.roots.iter().filter_map(|root| root.scratch.as_ref()) {
                let _ = [upper, &work.join("work"), work].into_iter().try_for_each(fs::remove_dir);
            }
            fs::remove_dir(&folder).unwrap_or_else(|_| self.delete(&folder));
            return Ok(());
        }
        self.delete(&folder.join("private"));
        for (upper, work) in staging.roots.iter().filter_map(|root| root.scratch.as_ref()) {
            self.delete(work);
            if !frozen.needs_layers {
                self.delete(upper);
            }
        }
        staging.layers_in(&folder).filter(|_| !frozen.needs_layers).for_each(|it| self.delete(it));
        Ok(())
    }

    fn save(&self, report: &Report, run: &Run, keeps_folder: bool, syncs: bool) -> io::Result<()> {
        let mut json = serde_json::to_vec(report)?;
        if keeps_folder {
            let mut file = File::create(self.run_folder(&report.id).join(REPORT))?;
            file.write_all(&std::mem::take(&mut json))?;
            if syncs {
                file.sync_all()?;
            }
        }
        let mut line = Vec::with_capacity(json.len() + 512);
        run.write_line(&mut line, &json)?;
        let history = self.append(&line)?;
        if syncs { history.sync_all() } else { Ok(()) }
    }

    /// Removes a run's files.
    pub fn erase(&self, id: &str) {
        let _ = fs::remove_file(self.live_file(id));
        self.delete(&self.run_folder(id));
    }
}

impl LiveRun {
    pub fn id(&self) -> &str {
        &self.id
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
        let record = Record { report, staging, ancestors: Cow::Borrowed(&self.ancestors) };
        let text = serde_json::to_vec(&record).cannot("record the run")?;
        let written = self
            .file
            .write_all(&text)
            .cannot_with(|| format!("record the run in `{}`", self.store.root.display()));
        written.map_err(|error| {
            error.hint("make room there; `subjail discard RUN` and `subjail gc` free some")
        })
    }

    /// The file that `subjail logs` reads, opened for appending.
    pub fn open_log(&self) -> Result<File> {
        let open = |()| File::options().create(true).append(true).open(self.folder.join(LOG));
        fs::create_dir_all(&self.folder).and_then(open).cannot("open the log")
    }

    /// Whether `subjail stop` has asked for this run's end. The supervisor polls it.
    pub fn is_asked_to_stop(&self) -> bool {
        self.folder.join(STOP).exists()
    }

    /// Freezes the changes, fills in `report.work` and saves it. No process of the jail is left,
    /// but its overlays may still be mounted. If this fails, the next command tries again.
    pub fn finish(mut self, report: &mut Report, staging: Staging) -> Result<()> {
        self.is_finished = true;
        let mut replaced = None;
        if let Some(id) = self.replaces.get().filter(|id| staging.includes.contains(id)) {
            let catalog = Catalog::finished(&self.store)?;
            replaced = catalog.get(id).filter(|it| it.listing.state == State::Pending).cloned();
        }
        self.store.conclude(report, &staging, &self.ancestors, replaced).map_err(|error| {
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
        if let Some(name) = &self.name {
            self.store.release_name(self.ancestors.last().map(|id| &**id), name, &self.id);
        }
        self.store.erase(&self.id);
    }
}
