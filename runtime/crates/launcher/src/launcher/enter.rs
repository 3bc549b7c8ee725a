//! `exec`: finds the run that a request names, and enters its jail or goes on from its changes.

use std::io::ErrorKind::{ConnectionRefused, NotFound};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use subjail_base::error::{Cause, Context};
use subjail_base::report::{Phase, State};
use subjail_base::{Error, ErrorKind, Result};
use subjail_policy::{Policy, Refusal};

use crate::caller::Caller;
use crate::request::Request;
use crate::store::{Catalog, Run, Store};
use crate::supervise::SocketFile;

/// A supervisor opens its entrance a moment after the launch.
const PATIENCE: Duration = Duration::from_secs(10);
/// Longer than the supervisor itself waits for its jail.
const ANSWER_PATIENCE: Duration = Duration::from_secs(12);
const RETRY: Duration = Duration::from_millis(3);

/// Why a command cannot run in a jail.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
pub enum EntryError {
    #[error("`{run}` has ended, and has no changes to go on from")]
    Ended { run: String },
    #[error("`{run}` has ended, and is busy: a command, a check or a merge is using its changes")]
    Busy { run: String },
    #[error("`{run}` is busy: it has not started yet, or its launcher is suspended")]
    Silent { run: String },
    #[error("`{run}` is queued, and has no jail yet")]
    Queued { run: String },
    #[error("`{run}` has ended, and its changes belong to the jail that started it")]
    Nested { run: String },
}

impl Cause for EntryError {
    const NAME: &'static str = "entry";

    fn kind(&self) -> ErrorKind {
        ErrorKind::BadInput
    }

    fn hints(&self) -> Vec<String> {
        vec![match self {
            Self::Ended { .. } => "`subjail open --name NAME` opens a new jail".into(),
            Self::Busy { run } => format!(
                "`subjail wait {run}` waits for it; `subjail open -w --from {run}` opens a jail for many commands"
            ),
            Self::Silent { run } => {
                format!("`subjail show {run}` tells which; `fg` continues a suspended launcher")
            }
            Self::Queued { .. } => "try again once `subjail list` shows it as running".into(),
            Self::Nested { run } => format!("`subjail run -w --from {run}` starts on top of them"),
        }]
    }
}

pub(super) enum Entry {
    /// Connected to the jail's entrance.
    Running(UnixStream),
    /// The request now describes a new jail, like the ended one and on top of its changes.
    Ended,
}

impl Store {
    /// The user's own running run that has this id or name.
    fn running_named(&self, name: &str) -> Option<String> {
        let holder = std::fs::read_link(self.root().join("names").join(format!(":{name}"))).ok();
        let ids = [Some(name), holder.as_deref().and_then(|id| id.to_str())];
        ids.into_iter().flatten().find(|id| self.is_running(id)).map(str::to_owned)
    }
}

impl Caller {
    pub(super) fn enter(&self, name: &str, request: &mut Request) -> Result<Entry> {
        // An exec is quick only if it need not read the store's history.
        let is_unconfined = self.viewer().is_none() && request.ceilings.is_empty();
        let running = is_unconfined.then(|| self.host.store.running_named(name)).flatten();
        if let Some(socket) = running.map(|id| self.connect(&id, name)).transpose()?.flatten() {
            return Ok(Entry::Running(socket));
        }
        let catalog = self.catalog()?;
        let named = catalog.find(name)?;
        let line = catalog.line_from(named);
        // A read-only turn leaves the changes with the run before it.
        let is_open = |run: &&&Run| matches!(run.listing.state, State::Running | State::Pending);
        let run = *line.iter().rfind(is_open).or(line.last()).unwrap_or(&named);
        if run.listing.state != State::Running {
            if self.host.store.is_busy(&run.listing.id) {
                return Err(EntryError::Busy { run: name.to_owned() }.into());
            }
            return self.go_on_from(&catalog, run, request).map(|()| Entry::Ended);
        }
        self.check_not_queued(&run.listing.id, name)?;
        if run.listing.id != named.listing.id && catalog.report(run)?.policy.agents.is_empty() {
            // It would be killed as soon as that other command ends.
            return Err(EntryError::Busy { run: name.to_owned() }.into());
        }
        check_within(&catalog.report(run)?.policy, request)?;
        match self.connect(&run.listing.id, name)? {
            Some(socket) => Ok(Entry::Running(socket)),
            None => self.enter(name, request),
        }
    }

    fn check_not_queued(&self, id: &str, name: &str) -> Result<()> {
        match self.host.store.task(id).map(|task| task.phase) {
            Some(Phase::Queued) => Err(EntryError::Queued { run: name.to_owned() }.into()),
            _ => Ok(()),
        }
    }

    /// `None` if the run has ended meanwhile.
    fn connect(&self, id: &str, name: &str) -> Result<Option<UnixStream>> {
        let (store, began) = (&self.host.store, Instant::now());
        while began.elapsed() < PATIENCE {
            match SocketFile::connect(&store.entrance(id)) {
                Err(error) if matches!(error.kind(), NotFound | ConnectionRefused) => {}
                connected => {
                    let socket = connected.cannot("enter the jail")?;
                    let _ = socket.set_read_timeout(Some(ANSWER_PATIENCE));
                    return Ok(Some(socket));
                }
            }
            if !store.is_running(id) {
                return Ok(None);
            }
            self.check_not_queued(id, name)?;
            std::thread::sleep(RETRY);
        }
        Err(EntryError::Silent { run: name.to_owned() }.into())
    }

    fn go_on_from(&self, catalog: &Catalog, run: &Run, request: &mut Request) -> Result<()> {
        let (report, label) = (catalog.report(run)?, run.listing.label().to_owned());
        let has_only_ignored = run.listing.state == State::Clean && report.work.ignored > 0;
        if run.listing.state != State::Pending && !has_only_ignored {
            return Err(EntryError::Ended { run: label }.into());
        }
        if run.listing.parent.as_deref() != self.viewer() {
            return Err(EntryError::Nested { run: label }.into());
        }
        check_within(&report.policy, request)?;
        request.repeat_policy(&report);
        // A pending run keeps its name until the new one replaces it.
        request.name = report.name.filter(|_| has_only_ignored);
        (request.from, request.follows) = (vec![report.id.clone()], Some((report.id, label)));
        request.command = request.command_or_shell();
        Ok(())
    }
}

/// To run a command in a jail is to have all that the jail has.
fn check_within(jail: &Policy, request: &Request) -> Result<()> {
    request.ceilings.iter().try_for_each(|(holder, ceiling)| {
        // A jail need not hide what it cannot see anyway.
        let readable = jail.readable();
        let is_unseen = |path: &&_| !jail.can_read(path) && readable.beneath(path).next().is_none();
        let hide = ceiling.hide.iter().filter(is_unseen);
        let mut jail = jail.clone();
        jail.hide.extend(hide.collect::<Vec<_>>());
        let refusal = |excess| Error::from(Refusal { excess, holder: holder.clone() });
        jail.check_within(ceiling).map_err(refusal)
    })
}
