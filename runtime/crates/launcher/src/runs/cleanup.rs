//! `discard` and `gc`.

use std::io::{self, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::{Error, Result};

use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::store::{Claim, Freed, Listing, Run};

impl Launcher {
    /// Deletes runs that have ended, with their changes.
    pub fn discard(&self, runs: &[String]) -> Result<Vec<Listing>> {
        self.perform(Discard { runs: runs.to_vec() }, &mut io::sink())
    }

    /// Frees what is discarded, and what is older than `age` and holds no unapplied work.
    pub fn gc(&self, age: Duration) -> Result<Freed> {
        self.perform(Collect { age, is_dry_run: false }, &mut io::sink())
    }

    /// What [`gc`](Self::gc) would free. Nothing is deleted.
    pub fn gc_dry_run(&self, age: Duration) -> Result<Freed> {
        self.perform(Collect { age, is_dry_run: true }, &mut io::sink())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Discard {
    runs: Vec<String>,
}

impl Operation for Discard {
    const NAME: &'static str = "discard";
    type Reply = Vec<Listing>;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Self::Reply> {
        let store = &caller.host.store;
        let claims = |runs: Vec<&Run>| runs.iter().map(|run| Claim::of_run(&run.listing)).collect();
        let (_lock, catalog) = caller.lock(|catalog| catalog.find_all(&self.runs).map(claims))?;
        let mut runs = Vec::new();
        for run in catalog.find_all(&self.runs)? {
            run.check_ended()?;
            runs.push(run.with_state(State::Discarded));
        }
        store.with_reserve(|| {
            let recorded = store.record(&runs);
            // On a full disk, deleting is what makes room for the record.
            runs.iter().for_each(|run| store.erase(&run.listing.id));
            recorded.or_else(|_| store.record(&runs)).cannot("discard the runs")
        })?;
        Ok(runs.into_iter().map(|run| run.listing).collect())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Collect {
    age: Duration,
    #[serde(default)]
    is_dry_run: bool,
}

impl Operation for Collect {
    const NAME: &'static str = "gc";
    type Reply = Freed;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Freed> {
        if caller.viewer().is_some() {
            return Err(Error::refused(
                "a jail cannot clean up the whole store",
                "`subjail discard RUN` frees one of this jail's own runs",
            ));
        }
        let store = &caller.host.store;
        match self.is_dry_run {
            true => store.sweep(self.age, true),
            false => store.with_reserve(|| store.sweep(self.age, false)),
        }
    }
}
