//! `apply`: which runs it means, and its steps in order.

use std::io::Write;
use std::path::Path;

use subjail_base::error::Context;
use subjail_base::text::count;
use subjail_base::{Error, ErrorKind, Result};
use subjail_changes::entry;
use subjail_changes::name::Name;
use subjail_changes::scope::Scope;

use super::apply_plan::ApplyPlan;
use super::terms::{Apply, ApplyRequest, Checking};
use super::{Applied, Diff, HeldBack, State, Verdict, checks, current_folder, print, switches};
use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::selection::{self, SelectedRun};
use crate::store::{Catalog, Run};

impl Launcher {
    /// Merges the runs' changes into the files as they are now, and writes all of them or none.
    /// A dry run prints its patch to `out`.
    pub fn apply(&self, apply: &Apply, out: &mut dyn Write) -> Result<Verdict> {
        let cwd = current_folder()?;
        let scope = Scope::new(&cwd, &apply.paths, apply.ignored).with_hunks(&apply.hunks);
        let terms =
            ApplyRequest { apply: apply.clone(), scope, cwd: Name::new(cwd), checking: None };
        match &apply.verify {
            Some(verify) => self.verify_and_apply(terms, verify, out),
            None => self.perform(terms, out),
        }
    }
}

impl Operation for ApplyRequest {
    const NAME: &'static str = "apply";
    type Reply = Verdict;

    fn perform(self, caller: &Caller, out: &mut dyn Write) -> Result<Verdict> {
        let (lock, catalog) = caller.lock(|catalog| {
            let runs = self.runs(catalog)?.into_iter();
            Ok(runs.flat_map(|run| caller.claims_to_apply(catalog, run)).collect())
        })?;
        let chosen = self.choose(&catalog)?;
        let is_torn =
            |part: &&SelectedRun| !self.apply.allow_torn && (part.run.torn || part.may_be_torn);
        if let Some(part) = chosen.iter().find(is_torn) {
            return Ok(Verdict::HeldBack(HeldBack::Torn(part.run.listing.label().into())));
        }
        if let Some(held) = self.failed_check(&chosen) {
            return Ok(Verdict::HeldBack(held));
        }
        let planned = ApplyPlan::new(caller, &catalog, &chosen, &self)?;
        // A branch starts where its run did.
        let switches =
            if planned.branch.is_some() { Vec::new() } else { switches::find(caller, &chosen) };
        if let Some(held) = planned.held_back(&switches) {
            return Ok(Verdict::HeldBack(held));
        }
        let steps = &*planned.file_steps();
        let mut applied = Applied {
            runs: chosen.iter().map(|part| part.run.listing.id.clone()).collect(),
            labels: chosen.iter().map(|part| part.run.listing.label().into()).collect(),
            changes: entry::describe(steps, planned.workspace()),
            commits: planned.delivery.commits.clone(),
            marked: planned
                .plan
                .marked
                .iter()
                .map(|it| entry::name_in(planned.workspace(), it))
                .collect(),
            branch: self.apply.branch.clone(),
            switches,
            workspace: Name::new(planned.workspace()),
            ..Applied::default()
        };
        match &self.checking {
            // A dry run writes nothing, so it does not matter to it that the workspace has moved.
            Some(Checking { checked: Some(_), .. }) if self.apply.dry_run => {}
            Some(Checking { checked, being_written, .. }) => {
                let fingerprint = match &planned.branch {
                    Some(it) => Ok(checks::hash_of(&it.branch.tree)),
                    None => checks::fingerprint(caller, &chosen, steps, being_written),
                };
                applied.fingerprint = fingerprint.cannot("read the files")?;
                if checked.is_none() {
                    drop(lock);
                    if let Some(branch) = &planned.branch {
                        let is_on_host = caller.viewer().is_none();
                        branch.send_objects(is_on_host, out).cannot("start the check")?;
                    }
                    return Ok(Verdict::Applied(applied));
                }
                if *checked != Some(applied.fingerprint) {
                    return Ok(Verdict::HeldBack(HeldBack::Moved));
                }
            }
            None => {}
        }
        if self.apply.dry_run {
            // A slow reader must not hold up other commands.
            drop(lock);
            let format = Diff { readable: self.apply.readable, ..Diff::default() };
            print::print(out, &chosen, &format, |page| {
                page.commits(&print::commit_lines(&chosen, &self.scope))?;
                page.changes(steps)
            })?;
        } else {
            planned.write(&lock)?;
            drop(lock);
            if chosen.iter().any(|part| part.run.output_bytes > 0) {
                caller.host.store.keep_to_budget();
            }
        }
        Ok(Verdict::Applied(applied))
    }
}

impl ApplyRequest {
    fn runs<'a>(&self, catalog: &'a Catalog) -> Result<Vec<&'a Run>> {
        let mut runs = catalog.find_all(&self.apply.runs)?;
        if runs.is_empty() {
            runs.push(only_pending(catalog, self.cwd.as_path(), self.apply.ignored)?);
        }
        Ok(selection::distinct(runs))
    }

    /// A check that was asked for outranks any earlier one. A saved one outranks only itself.
    fn failed_check(&self, chosen: &[SelectedRun]) -> Option<HeldBack> {
        let is_replaced = |command: &str| {
            self.checking.as_ref().is_some_and(|new| !new.is_saved || new.command == command)
        };
        let mut failures = checks::failures(chosen).filter(|_| !self.apply.allow_failed);
        let (run, check) = failures.find(|(_, check)| !is_replaced(&check.command))?;
        Some(HeldBack::Failed { run: run.listing.label().into(), check: check.clone() })
    }

    /// What is left of `run`. A branch gets all of it if nothing is left, or if it gets the run's
    /// commits, which hold the applied part too.
    fn load<'a>(&self, catalog: &Catalog, run: &'a Run) -> Result<SelectedRun<'a>> {
        let part = SelectedRun::load(catalog, run, &self.scope, true)?;
        let has_commits = self.scope.paths.is_empty() && !part.header.commits.is_empty();
        let wants_all = has_commits || run.listing.state == State::Applied;
        match self.apply.branch.is_some() && wants_all && !run.applies.is_empty() {
            true => SelectedRun::load(catalog, run, &self.scope, false),
            false => Ok(part),
        }
    }

    fn choose<'a>(&self, catalog: &'a Catalog) -> Result<Vec<SelectedRun<'a>>> {
        let load = |run| self.load(catalog, run);
        let chosen = self.runs(catalog)?.into_iter().map(load).collect::<Result<Vec<_>>>()?;
        if chosen.len() > 1 && !self.scope.hunks.is_empty() {
            return Err(Error::bad_input("hunks are chosen from one run", "name only one"));
        }
        for path in self.scope.paths.iter().map(Name::as_path) {
            if !chosen.iter().flat_map(|part| &part.entries).any(|it| it.path.starts_with(path)) {
                return Err(Error::bad_input(
                    format!("there is no change to apply at `{}`", path.display()),
                    "`subjail diff --stat` lists the changes; an ignored path needs `--ignored`",
                ));
            }
        }
        Ok(chosen)
    }
}

pub(super) fn none_pending(cwd: &Path) -> Error {
    Error::bad_input(
        format!("no run in `{}` has changes to apply", cwd.display()),
        "`subjail list --all` shows the runs of every folder",
    )
}

fn only_pending<'a>(catalog: &'a Catalog, cwd: &Path, ignored: bool) -> Result<&'a Run> {
    let pending = catalog.runs_at(cwd, Some(State::Pending));
    match selection::distinct(pending)[..] {
        [run] => Ok(run),
        [] if ignored => super::latest(catalog, cwd),
        [] => Err(none_pending(cwd)),
        ref several => {
            let message = format!("{} runs have changes to apply here", several.len());
            let mut error = Error::new(ErrorKind::BadInput, message);
            error.hints = super::verdict::listed(several.iter().rev().map(|run| {
                let listing = selection::remainder::listing(catalog, run);
                let changes = count(listing.changed as u64, "change");
                format!("`{}` has {changes}: {}", listing.label(), listing.command)
            }));
            Err(error.hint("name one or more: `subjail apply RUN...`"))
        }
    }
}
