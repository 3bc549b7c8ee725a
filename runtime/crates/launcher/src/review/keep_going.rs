//! `apply --keep-going`: applies the runs that merge, and tells why the others do not.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use subjail_base::Result;
use subjail_base::report::State;
use subjail_changes::name::Name;

use super::apply::none_pending;
use super::{Applied, Apply, HeldBack, Verdict};
use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::runs::current_folder;
use crate::selection;

/// Which runs were applied, and which were left as they are.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PartlyApplied {
    /// `None` if every run was held back.
    pub applied: Option<Applied>,
    /// The id of each run that was held back, and why.
    pub held_back: Vec<(String, HeldBack)>,
}

impl Launcher {
    /// As [`apply`](Self::apply), but a run that is held back is left out, and the rest are applied
    /// in one step. If no run is named, it tries all of this folder's, oldest first.
    pub fn apply_what_merges(&self, apply: &Apply, out: &mut dyn Write) -> Result<PartlyApplied> {
        let wanted = Candidates { runs: apply.runs.clone(), cwd: Name::new(current_folder()?) };
        let mut apply = Apply { runs: Vec::new(), ..apply.clone() };
        let mut candidates = self.perform(wanted, &mut io::sink())?;
        let mut held_back = Vec::new();
        while !candidates.is_empty() {
            apply.runs = candidates.iter().map(|(id, _)| id.clone()).collect();
            let held = match self.apply(&apply, out)? {
                Verdict::Applied(it) => return Ok(PartlyApplied { applied: Some(it), held_back }),
                Verdict::HeldBack(held) => held,
            };
            let place = |run: &str| candidates.iter().position(|it| it.0 == run || it.1 == run);
            let (index, held) = match held.culprit().and_then(place) {
                Some(index) => (index, held),
                None => self.first_to_fail(&apply, held)?,
            };
            let (id, _) = candidates.remove(index);
            let held = held.only_about(&id);
            held_back.push((id, held));
        }
        Ok(PartlyApplied { applied: None, held_back })
    }

    /// The first run that is held back on top of those before it. `held` is about all of them.
    fn first_to_fail(&self, apply: &Apply, held: HeldBack) -> Result<(usize, HeldBack)> {
        let last = apply.runs.len() - 1;
        for index in 0..last {
            let trial =
                Apply { runs: apply.runs[..=index].to_vec(), dry_run: true, ..apply.clone() };
            if let Verdict::HeldBack(held) = self.apply(&trial, &mut io::sink())? {
                return Ok((index, held));
            }
        }
        Ok((last, held))
    }
}

impl HeldBack {
    /// The id or the name of the first run that is to blame, if that is known.
    pub fn culprit(&self) -> Option<&str> {
        match self {
            Self::Conflicts(conflicts) => conflicts.first().map(|it| &*it.run),
            Self::Sensitive(flagged) => flagged.first().map(|it| &*it.run),
            Self::Torn(run) | Self::Failed { run, .. } => Some(run),
            _ => None,
        }
    }

    fn only_about(mut self, id: &str) -> Self {
        match &mut self {
            Self::Conflicts(conflicts) => conflicts.retain(|it| it.run == id),
            Self::Sensitive(flagged) => flagged.retain(|it| it.run == id),
            _ => {}
        }
        self
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Candidates {
    runs: Vec<String>,
    cwd: Name,
}

impl Operation for Candidates {
    const NAME: &'static str = "apply-candidates";
    /// Each run's id and label.
    type Reply = Vec<(String, String)>;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Self::Reply> {
        let (catalog, cwd) = (caller.catalog()?, self.cwd.as_path());
        let mut runs = catalog.find_all(&self.runs)?;
        if runs.is_empty() {
            runs.extend(catalog.runs_at(cwd, Some(State::Pending)));
            runs.reverse();
        }
        if runs.is_empty() {
            return Err(none_pending(cwd));
        }
        let listings = selection::distinct(runs).into_iter().map(|run| &run.listing);
        Ok(listings.map(|it| (it.id.clone(), it.label().into())).collect())
    }
}
