//! `gc`.

use std::io::{self, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subjail_base::{Error, Result};

use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::store::Freed;

impl Launcher {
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
pub(super) struct Collect {
    age: Duration,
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
