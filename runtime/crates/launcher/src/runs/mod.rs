//! Lists, awaits, stops and deletes stored runs. Each also works inside a jail, on its descendants.
//!
//! A run is named by its name, its id, or the start of its id.

mod discard;
mod gc;
mod list;
mod locks;
mod tasks;
mod watch;

pub use discard::Discarded;
pub use list::Filter;
pub use watch::Wait;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::{Error, Report, Result};
use subjail_changes::name::Name;

use crate::Launcher;
use crate::caller::Caller;
use crate::operation::{Operation, Served, serve};
use crate::selection::remainder;
use crate::store::{Catalog, Run};

pub const OPERATIONS: &[Served] = &[
    serve::<Filter>(),
    serve::<Show>(),
    serve::<discard::Discard>(),
    serve::<discard::DiscardPaths>(),
    serve::<gc::Collect>(),
    serve::<Wait>(),
    serve::<watch::Logs>(),
    serve::<watch::Stop>(),
    serve::<tasks::Record>(),
    serve::<tasks::Send>(),
];

impl Launcher {
    /// A run's report. `None` is this folder's latest run with changes, or else its latest run. Of a
    /// run that is applied in part, it has the changes that are left, and of one that is still
    /// going, those so far.
    pub fn show(&self, run: Option<&str>) -> Result<Report> {
        let show = Show { run: run.map(str::to_owned), cwd: Name::new(current_folder()?) };
        self.perform(show, &mut io::sink())
    }
}

#[derive(Serialize, Deserialize)]
struct Show {
    run: Option<String>,
    cwd: Name,
}

impl Operation for Show {
    const NAME: &'static str = "show";
    type Reply = Report;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Report> {
        let catalog = caller.catalog()?;
        let run = match &self.run {
            Some(run) => catalog.find(run)?,
            None => latest(&catalog, self.cwd.as_path())?,
        };
        let mut report = remainder::report(&catalog, run)?;
        report.work.branch = run.applies.last().and_then(|applied| applied.branch.clone());
        if report.work.state == State::Running {
            match catalog.store.checkpoint(&report.id, false) {
                Ok(Some(checkpoint)) => report.work = checkpoint.work,
                Ok(None) => {}
                Err(error) => log::debug!("the report lacks the changes so far: {error}"),
            }
        }
        Ok(report)
    }
}

/// The folder's latest run with changes to apply, or else its latest run.
pub(crate) fn latest<'a>(catalog: &'a Catalog, cwd: &Path) -> Result<&'a Run> {
    let pending = catalog.runs_at(cwd, Some(State::Pending)).next();
    pending.or_else(|| catalog.runs_at(cwd, None).next()).ok_or_else(|| {
        Error::bad_input(
            format!("there is no run in `{}`", cwd.display()),
            "`subjail list --all` shows the runs of every folder",
        )
    })
}

pub(crate) fn current_folder() -> Result<PathBuf> {
    std::env::current_dir().cannot("find the current directory")
}
