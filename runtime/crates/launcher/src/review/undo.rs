//! `undo`: an apply's own steps, backwards.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::Change;
use subjail_base::text::count;
use subjail_base::{Error, ErrorKind, Result};
use subjail_changes::commits::Branch;
use subjail_changes::entry::{self, Entry};
use subjail_changes::folder::if_present;
use subjail_changes::merge::{Merger, Plan, Strategy};
use subjail_changes::name::Name;
use subjail_changes::node::Node;
use subjail_changes::set_file;
use subjail_changes::view::MergedFs;

use super::apply_plan::open_disk;
use super::verdict::listed;
use super::{State, current_folder};
use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::store::{self, Applied, Catalog, Claim, Journal, Run};

/// The runs of one apply are stamped one after another, but not further apart than this.
const SAME_APPLY_MS: u64 = 60_000;

/// What an undo did.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Undone {
    /// The runs whose changes were taken back.
    pub labels: Vec<String>,
    pub changes: Vec<Change>,
    /// The branch that was deleted, if the apply had made one.
    pub branch: Option<String>,
    pub workspace: Name,
}

impl Launcher {
    /// Takes back the last apply of `run`, or else the last one in this folder, with every run that
    /// was applied in the same step. It writes nothing if a file was edited since.
    pub fn undo(&self, run: Option<&str>) -> Result<Undone> {
        let undo = Undo { run: run.map(str::to_owned), cwd: Name::new(current_folder()?) };
        self.perform(undo, &mut io::sink())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Undo {
    run: Option<String>,
    cwd: Name,
}

impl Operation for Undo {
    const NAME: &'static str = "undo";
    type Reply = Undone;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Undone> {
        caller.host.store.with_reserve(|| self.take_back(caller))
    }
}

impl Undo {
    fn take_back(&self, caller: &Caller) -> Result<Undone> {
        let store = &caller.host.store;
        let (lock, catalog) = caller.lock(|catalog| self.claims(caller, catalog))?;
        let (run, applied) = self.last_apply(&catalog)?;
        let (label, workspace) = (run.listing.label(), &run.listing.workspace);
        let stored = if_present(set_file::read::<store::Undo>(&store.apply_folder(&applied.id)));
        let (undo, steps) = stored.cannot("read the undo data")?.ok_or_else(|| {
            Error::bad_input(
                format!("the undo data of `{label}` has been freed"),
                format!("`subjail diff {label} | git apply -R` reverses its text changes"),
            )
        })?;
        undo.refs
            .iter()
            .try_for_each(|it| Branch::check_unused(&it.repository, &it.name, &it.id))?;
        let disk = open_disk(caller, undo.roots.iter().map(|root| &**root))?;
        let plan = reverse(steps, &disk).cannot("compare the files")?;
        if !plan.conflicts.is_empty() {
            let paths = count(plan.conflicts.len() as u64, "path");
            let cause = format!("nothing was undone: {paths} changed after `{label}` was applied");
            let mut error = Error::new(ErrorKind::HeldBack, cause);
            let line = |path, reason| format!("`{}`: {reason}", entry::name_in(workspace, path));
            error.hints = listed(plan.conflicts.iter().map(|it| line(&it.path, it.reason)));
            return Err(error.hint("undo the later applies first, or take those edits back"));
        }
        let runs: Vec<_> = catalog
            .applied_runs(applied.at_ms.saturating_sub(SAME_APPLY_MS))
            .filter_map(|run| without(run, &applied.id))
            .collect();
        let labels = runs.iter().map(|run| run.listing.label().into()).collect();
        let (into, undoes) = (applied.into.clone(), Some(applied.id.clone()));
        let journal = Journal { id: store::new_id(), undo, into, undoes, runs };
        store.write_changes(&lock, &journal, &disk, &plan.steps)?;
        let steps = if applied.branch.is_some() { &[] } else { &plan.steps[..] };
        Ok(Undone {
            labels,
            changes: entry::describe(steps, workspace),
            branch: applied.branch.clone(),
            workspace: Name::new(workspace),
        })
    }

    fn claims(&self, caller: &Caller, catalog: &Catalog) -> Result<Vec<Claim>> {
        let (_, applied) = self.last_apply(catalog)?;
        let runs = catalog.applied_runs(applied.at_ms.saturating_sub(SAME_APPLY_MS));
        let own = runs.filter(|run| run.applies.iter().any(|it| it.id == applied.id));
        let mut claims: Vec<_> = own.map(|run| Claim::of_run(&run.listing)).collect();
        let undo = set_file::read_header::<store::Undo>(&catalog.store.apply_folder(&applied.id));
        claims
            .extend(undo.iter().flat_map(|it| &it.roots).flat_map(|it| caller.claims_to_write(it)));
        Ok(claims)
    }

    fn last_apply<'a>(&self, catalog: &'a Catalog) -> Result<(&'a Run, &'a Applied)> {
        let cwd = self.cwd.as_path();
        let last = |is_meant: &dyn Fn(&Run) -> bool| {
            let mut last: Option<(&Run, &Applied)> = None;
            for run in catalog.applied_runs(0) {
                if last.is_some_and(|(_, last)| last.at_ms > run.touched_ms) {
                    break;
                }
                let applies = catalog.applies_of(run).filter(|_| is_meant(run)).map(|it| (run, it));
                last = last.into_iter().chain(applies).max_by_key(|(_, it)| it.at_ms);
            }
            last
        };
        let (found, place) = match &self.run {
            None => (last(&|run| cwd.starts_with(&run.listing.workspace)), cwd.to_string_lossy()),
            Some(name) => match catalog.find(name) {
                Ok(named) => (last(&|run| run.listing.id == named.listing.id), name.into()),
                Err(unknown) => {
                    let is_named =
                        |run: &Run| run.listing.label() == name || run.listing.id == *name;
                    return last(&|run| run.listing.state == State::Discarded && is_named(run))
                        .ok_or(unknown);
                }
            },
        };
        found.ok_or_else(|| {
            Error::bad_input(
                format!("`{place}` has no apply to undo"),
                "`subjail list` shows which runs are applied",
            )
        })
    }
}

fn reverse(steps: Vec<Entry>, disk: &MergedFs) -> io::Result<Plan> {
    let back = |step: Entry| {
        let old = if matches!(step.before, Node::Special) { Node::Absent } else { step.before };
        Entry::new(step.path, step.after, old)
    };
    let mut merger = Merger::new(Some(disk), Strategy { is_strict: true, ..Strategy::default() });
    merger.add(0, &steps.into_iter().map(back).collect::<Vec<_>>())?;
    merger.finish()
}

/// `run` as it stands without the apply `id`, if that was one of its own.
fn without(run: &Run, id: &str) -> Option<Run> {
    let index = run.applies.iter().position(|applied| applied.id == id)?;
    let is_whole = |it: &Applied| it.id != id && it.scope.paths.is_empty();
    let state = match run.listing.state {
        State::Applied if run.applies.iter().any(is_whole) => State::Applied,
        State::Applied if run.listing.changed == 0 && !run.applies[index].has_commits => {
            State::Clean
        }
        State::Applied => State::Pending,
        other => other,
    };
    let mut run = run.with_state(state);
    run.applies.remove(index);
    Some(run)
}
