//! Runs in the background: waiting for them, reading their output and stopping them.

use std::fs::File;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::{Error, Report, Result};
use subjail_changes::folder::if_present;

use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::store::tell_of_wait;
use crate::supervise::SocketFile;

/// A run ends sooner than this, unless its launcher is suspended or has much to store.
const STOP_WAIT: Duration = Duration::from_secs(3);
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
    /// Waits, and returns the reports of those runs that have ended, in the order given.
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

fn ids(caller: &Caller, runs: &[String]) -> Result<Vec<String>> {
    let catalog = caller.catalog()?;
    Ok(catalog.find_all(runs)?.iter().map(|run| catalog.latest(run).listing.id.clone()).collect())
}

impl Operation for Wait {
    const NAME: &'static str = "wait";
    type Reply = Vec<Report>;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Self::Reply> {
        let (ids, began) = (ids(caller, &self.runs)?, Instant::now());
        let is_running = |id: &String| caller.host.store.is_running(id);
        loop {
            let goes_on =
                if self.any { ids.iter().all(is_running) } else { ids.iter().any(is_running) };
            let is_late = self.timeout.is_some_and(|timeout| began.elapsed() >= timeout);
            if !goes_on || is_late || ids.is_empty() {
                break;
            }
            std::thread::sleep(POLL);
        }
        let catalog = caller.catalog()?;
        let ended = ids
            .iter()
            .filter_map(|id| catalog.get(id))
            .filter(|it| it.listing.state != State::Running);
        ended.map(|run| catalog.report(run)).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stop {
    runs: Vec<String>,
}

impl Operation for Stop {
    const NAME: &'static str = "stop";
    type Reply = Vec<Report>;

    fn perform(self, caller: &Caller, out: &mut dyn Write) -> Result<Self::Reply> {
        let (store, runs) = (&caller.host.store, ids(caller, &self.runs)?);
        for id in runs.iter().filter(|id| store.is_running(id)) {
            if_present(store.ask_to_stop(id)).cannot("stop the run")?;
            // The supervisor of an open jail may be asleep.
            drop(SocketFile::connect(&store.entrance(id)));
        }
        // A run that was discarded as it ended is no longer there to be found.
        let mut speaks_at = Some(Instant::now() + STOP_WAIT).filter(|_| caller.viewer().is_none());
        while let Some(id) = runs.iter().find(|id| store.is_running(id)) {
            if speaks_at.take_if(|time| *time < Instant::now()).is_some() {
                tell_of_wait(&format!(
                    "the launcher of `{id}` to end it; if that is suspended, resume it"
                ));
            }
            std::thread::sleep(POLL);
        }
        let catalog = caller.catalog()?;
        let runs = runs.into_iter().filter(|id| catalog.get(id).is_some()).collect();
        Wait { runs, ..Wait::default() }.perform(caller, out)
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
        if !store.log_path(id).exists() && !catalog.report(run)?.has_log {
            return Err(Error::bad_input(
                format!("`{}` has no log: its output went to its caller", self.run),
                "a run started with `--detach` keeps its output",
            ));
        }
        let mut log = None;
        loop {
            let goes_on = self.follow && store.is_running(id);
            // The file is made at the first output.
            if log.is_none() {
                log = if_present(File::open(store.log_path(id))).cannot("open the log")?;
            }
            let copied = log.as_mut().map(|log| io::copy(log, out)).transpose();
            match copied.and_then(|_| out.flush()) {
                Ok(()) if goes_on => std::thread::sleep(POLL),
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
                copied => return copied.cannot("print the log"),
            }
        }
    }
}
