//! Locks a session for one run, and records its turn.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use subjail_base::error::Context;
use subjail_base::{Error, Result};
use subjail_launcher::Request;
use subjail_launcher::caller::Caller;
use subjail_launcher::patterns::hide_entries;
use subjail_policy::{Mode, PathSet, Policy};

use super::lookup::unknown;
use super::{Find, KEPT, LAST_MESSAGE, RECORD, Record, SessionRun, Stored};
use crate::agent::Agent;

/// A cache takes megabytes, which a shorter session would not earn back.
const TURNS_WITHOUT_CACHE: usize = 4;
/// It counts towards `--disk`, so a turn with a lower limit does without.
const DISK_FOR_CACHE: u64 = 1 << 30;

/// A session that one run has to itself.
pub(crate) struct Claim {
    pub stored: Stored,
    lock: File,
}

impl Claim {
    pub fn resume(caller: &Caller, name: &str) -> Result<Self> {
        let (_, Stored { folder, .. }) = Find::Named(name.to_owned()).find(caller)?;
        let lock = lock(&folder, name)?;
        // The run that held the lock may have written the record since it was found.
        let stored = Stored::read(folder).ok_or_else(|| unknown(format!("`{name}` is gone")))?;
        Ok(Self { stored, lock })
    }

    pub fn create(caller: &Caller, run: &str) -> Result<Self> {
        let folder = caller.host.store.sessions().join(run);
        fs::create_dir_all(folder.join(KEPT)).cannot("create the session")?;
        let record = Record {
            owner: caller.viewer().map(str::to_owned),
            began: SystemTime::now(),
            workspace: PathBuf::new(),
            mode: Mode::default(),
            earlier_mode: Mode::default(),
            agent: Agent::default(),
            hide: BTreeSet::new(),
            protect: PathSet::default(),
            only: None,
            runs: Vec::new(),
        };
        Ok(Self { lock: lock(&folder, run)?, stored: Stored { folder, record } })
    }

    /// The next turn's cache, if it has one. A failed turn's is dropped, as it may be the cause.
    pub fn cache(&self, caller: &Caller, policy: &Policy) -> Result<Option<PathBuf>> {
        let (runs, cache) = (&self.stored.record.runs, self.stored.folder.join("cache"));
        let Some(last) = runs.last().filter(|_| runs.len() >= TURNS_WITHOUT_CACHE) else {
            return Ok(None);
        };
        let catalog = caller.catalog()?;
        let report = catalog.get(&last.id).and_then(|run| catalog.report(run).ok());
        let has_room = policy.limits.disk_bytes.is_none_or(|limit| limit >= DISK_FOR_CACHE);
        if has_room && report.is_some_and(|report| report.succeeded()) {
            return Ok(Some(cache));
        }
        caller.host.store.delete(&cache);
        Ok(None)
    }

    /// Records a new turn. That also renews the folder's time, by which `gc` ages it.
    pub fn begin_turn(&mut self, run: &str, request: &Request, policy: &Policy) -> Result<()> {
        let _ = fs::remove_file(self.stored.kept().join(LAST_MESSAGE));
        let Stored { folder, record } = &mut self.stored;
        record.workspace.clone_from(&policy.workspace);
        (record.earlier_mode, record.mode) = (record.earlier_mode.max(record.mode), policy.mode);
        record.agent = Agent::of(request)?.unwrap_or_default();
        record.agent.drop_attachments();
        let is_stand_ins = record.agent.is_stand_ins;
        record.runs.push(SessionRun {
            id: run.to_owned(),
            name: request.name.clone(),
            is_stand_ins,
        });
        // The resolved paths hold from any folder, and the patterns for files made later too.
        let patterns =
            request.options.hide.iter().filter(|it| it.contains('*') && !it.starts_with("./"));
        record.hide = patterns.cloned().chain(hide_entries(policy)).collect();
        record.protect = policy.protect.clone();
        record.only = policy.only.clone().or(record.only.take());
        let draft = folder.join("record.new");
        fs::write(&draft, serde_json::to_vec(record).cannot("save the session")?)
            .and_then(|()| fs::rename(draft, folder.join(RECORD)))
            .cannot("save the session")
    }
}

impl Drop for Claim {
    // Closing is not enough while a process that is being started still has a copy.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

fn lock(folder: &Path, name: &str) -> Result<File> {
    let file = File::open(folder).cannot("open the session")?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::bad_input(
            format!("session `{name}` is in the middle of a turn"),
            "wait for its run with `subjail wait`, or end it with `subjail stop`",
        )),
        Err(TryLockError::Error(error)) => Err(error).cannot("lock the session"),
    }
}
