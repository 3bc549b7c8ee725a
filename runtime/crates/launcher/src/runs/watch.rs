//! Runs in the background: waiting for them, reading their output and stopping them.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::{Error, Report, Result};
use subjail_changes::folder::if_present;

use super::tasks;
use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::selection::remainder;
use crate::store::tell_of_wait;
use crate::supervise::SocketFile;

/// A run ends sooner than this, unless its launcher is suspended or has much to store.
const STOP_WAIT: Duration = Duration::from_secs(3);
/// How long `stop` waits for a task's check or merge to end, since a jail may be the one to say so.
const TASK_WAIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(10);

/// Which runs to wait for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wait {
    pub runs: Vec<String>,
    /// Return when one has ended, and not when all have.
    pub any: bool,
    /// Return after this long at the latest.
    pub timeout: Option<Duration>,
}

impl Launcher {
    /// Waits, and returns the reports of those runs that have ended, in the order given. A task has
    /// ended after its follow-ups, its check and its merge, and has the report of its last turn.
    pub fn wait(&self, wait: &Wait) -> Result<Vec<Report>> {
        self.perform(wait.clone(), &mut io::sink())
    }

    /// Writes the kept output of a run to `out`. With `follow`, goes on until the run ends.
    pub fn logs(&self, run: &str, follow: bool, out: &mut dyn Write) -> Result<()> {
        self.perform(Logs { run: run.to_owned(), follow }, out)
    }

    /// Ends runs and their descendants, keeps their changes, and returns their reports.
    pub fn stop(&self, runs: &[String]) -> Result<Vec<Report>> {
        self.perform(Stop { runs: runs.to_vec() }, &mut io::sink())
    }
}

impl Operation for Wait {
    const NAME: &'static str = "wait";
    type Reply = Vec<Report>;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Self::Reply> {
        let (ids, began) = (tasks::expand(&caller.catalog()?, &self.runs)?, Instant::now());
        let is_busy = |id: &String| caller.host.store.is_busy(id);
        loop {
            let goes_on = if self.any { ids.iter().all(is_busy) } else { ids.iter().any(is_busy) };
            let is_late = self.timeout.is_some_and(|timeout| began.elapsed() >= timeout);
            if !goes_on || is_late || ids.is_empty() {
                break;
            }
            std::thread::sleep(POLL);
        }
        ended_reports(caller, ids.into_iter().filter(|id| !is_busy(id)).collect())
    }
}

/// The report of the last run in the line of each of `ids`, if that has ended and is not discarded.
fn ended_reports(caller: &Caller, ids: Vec<String>) -> Result<Vec<Report>> {
    let (catalog, mut seen) = (caller.catalog()?, HashSet::new());
    let runs = ids.iter().filter_map(|id| catalog.get(id)).map(|run| catalog.latest(run));
    let ended = runs.filter(|it| it.listing.state != State::Running && seen.insert(&it.listing.id));
    ended.map(|run| remainder::report(&catalog, run)).collect()
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stop {
    runs: Vec<String>,
}

impl Operation for Stop {
    const NAME: &'static str = "stop";
    type Reply = Vec<Report>;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Self::Reply> {
        let (store, catalog) = (&caller.host.store, caller.catalog()?);
        let ids = tasks::expand(&catalog, &self.runs)?;
        let lines =
            ids.iter().filter_map(|id| catalog.get(id)).flat_map(|it| catalog.line_from(it));
        let runs: Vec<_> = lines.map(|run| run.listing.id.clone()).collect();
        tasks::withdraw(store, &runs);
        for id in runs.iter().filter(|id| store.is_running(id)) {
            if_present(store.ask_to_stop(id)).cannot("stop the run")?;
            // The supervisor of an open jail may be asleep.
            drop(SocketFile::connect(&store.entrance(id)));
        }
        let began = Instant::now();
        let mut may_speak = caller.viewer().is_none();
        let goes_on =
            |id: &&String| store.is_running(id) || began.elapsed() < TASK_WAIT && store.is_busy(id);
        while let Some(id) = runs.iter().find(goes_on) {
            if began.elapsed() > STOP_WAIT && std::mem::take(&mut may_speak) {
                tell_of_wait(&format!(
                    "the launcher of `{id}` to end it; if that is suspended, resume it"
                ));
            }
            std::thread::sleep(POLL);
        }
        ended_reports(caller, ids)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Logs {
    run: String,
    follow: bool,
}

impl Operation for Logs {
    const NAME: &'static str = "logs";
    type Reply = ();

    fn perform(self, caller: &Caller, out: &mut dyn Write) -> Result<()> {
        let catalog = caller.catalog()?;
        let run = catalog.find(&self.run)?;
        let (store, id) = (&caller.host.store, &run.listing.id);
        // A sequel's log starts with a copy of the earlier one.
        let with_log = |id: &String| store.log_path(id).exists();
        let latest = || store.line_from(id).into_iter().rfind(with_log);
        if latest().is_none() && !catalog.report(run)?.has_log {
            return Err(Error::bad_input(
                format!("`{}` has no log: its output went to its caller", self.run),
                "a run started with `--detach` keeps its output",
            ));
        }
        let mut printed = 0;
        loop {
            let goes_on = self.follow && store.is_busy(id);
            // The file is made at the first output.
            let copy = |id: String| {
                let Some(mut log) = if_present(File::open(store.log_path(&id)))? else {
                    return Ok(0);
                };
                log.seek(SeekFrom::Start(printed)).and_then(|_| io::copy(&mut log, out))
            };
            let copied = latest().map_or(Ok(0), copy).map(|bytes| printed += bytes);
            match copied.and_then(|()| out.flush()) {
                Ok(()) if goes_on => std::thread::sleep(POLL),
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                copied => return copied.cannot("print the log"),
            }
        }
    }
}
