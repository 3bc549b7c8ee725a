//! `apply`: which runs it means, and its steps in order.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::text::count;
use subjail_base::{Error, ErrorKind, Result};
use subjail_changes::entry::{self, Entry};
use subjail_changes::merge::Strategy;
use subjail_changes::name::Name;
use subjail_changes::node::Node;
use subjail_changes::scope::Scope;
use subjail_policy::Policy;

use super::apply_plan::ApplyPlan;
use super::{Applied, HeldBack, Side, State, Verdict, Verify, current_folder, diff};
use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::selection::{self, SelectedRun};
use crate::store::{Catalog, Run};

/// Which changes to write, and on what terms.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Apply {
    /// Merged in this order. If there are none, the one run of this folder that has changes.
    pub runs: Vec<String>,
    /// Only these files and folders. A relative one starts from the current directory.
    #[serde(skip)]
    pub paths: Vec<PathBuf>,
    /// Also the paths that ignore rules match.
    pub ignored: bool,
    /// Print the merged patch, and write nothing.
    pub dry_run: bool,
    /// As [`Diff::readable`](super::Diff::readable), for that patch.
    pub readable: bool,
    /// Write conflicts between lines into the files, as git does.
    pub markers: bool,
    /// Settle other conflicts by taking one side: its lines, or else its whole version.
    pub prefer: Option<Side>,
    pub allow_sensitive: bool,
    pub allow_torn: bool,
    /// Refuse to write a file that this policy cannot write, and leave out such commits.
    pub ceiling: Option<Policy>,
    #[serde(skip)]
    pub verify: Option<Verify>,
}

impl Apply {
    pub(super) fn strategy(&self) -> Strategy {
        Strategy { markers: self.markers, prefer: self.prefer, is_strict: false }
    }
}

impl Launcher {
    /// Merges the runs' changes into the files as they are now, and writes all of them or none.
    /// A dry run prints its patch to `out`.
    pub fn apply(&self, apply: &Apply, out: &mut dyn Write) -> Result<Verdict> {
        let cwd = current_folder()?;
        let scope = Scope::new(&cwd, &apply.paths, apply.ignored);
        let terms =
            ApplyRequest { apply: apply.clone(), scope, cwd: Name::new(cwd), checked: None };
        match &apply.verify {
            Some(verify) => self.verify_and_apply(terms, verify, out),
            None => self.perform(terms, out),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ApplyRequest {
    pub apply: Apply,
    pub scope: Scope,
    pub cwd: Name,
    /// The fingerprint of the steps that passed a check.
    pub checked: Option<u64>,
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
        let planned = ApplyPlan::new(caller, &catalog, &chosen, &self)?;
        if let Some(held) = planned.held_back() {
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
            fingerprint: 0,
        };
        if self.apply.dry_run || self.checked.is_some() {
            applied.fingerprint = fingerprint(steps).cannot("read the changes")?;
        }
        if self.checked.is_some_and(|checked| checked != applied.fingerprint) {
            return Ok(Verdict::HeldBack(HeldBack::Moved));
        }
        if self.apply.dry_run {
            // A slow reader must not hold up other commands.
            drop(lock);
            diff::print(out, &chosen, &self.scope, self.apply.readable, |it| it.patch(steps))?;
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

    fn choose<'a>(&self, catalog: &'a Catalog) -> Result<Vec<SelectedRun<'a>>> {
        let load = |run| SelectedRun::load(catalog, run, &self.scope, true);
        let chosen = self.runs(catalog)?.into_iter().map(load).collect::<Result<Vec<_>>>()?;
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

fn only_pending<'a>(catalog: &'a Catalog, cwd: &Path, ignored: bool) -> Result<&'a Run> {
    let pending = catalog.runs_at(cwd, Some(State::Pending));
    match selection::distinct(pending)[..] {
        [run] => Ok(run),
        [] if ignored => super::latest(catalog, cwd),
        [] => Err(Error::bad_input(
            format!("no run in `{}` has changes to apply", cwd.display()),
            "`subjail list --all` shows the runs of every folder",
        )),
        ref several => {
            let message = format!("{} runs have changes to apply here", several.len());
            let mut error = Error::new(ErrorKind::BadInput, message);
            error.hints =
                super::verdict::listed(several.iter().rev().map(|Run { listing, .. }| {
                    let changes = count(listing.changed as u64, "change");
                    format!("`{}` has {changes}: {}", listing.label(), listing.command)
                }));
            Err(error.hint("name one or more: `subjail apply RUN...`"))
        }
    }
}

fn fingerprint(steps: &[Entry]) -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    for step in steps {
        (&step.path, std::mem::discriminant(&step.after)).hash(&mut hasher);
        if let Node::File(mode, _) | Node::Folder(mode) = step.after {
            mode.hash(&mut hasher);
        }
        // Only a merge makes bytes that are not the run's own, frozen ones.
        if let Some(content) = step.after.content() {
            (content.size(), content.bytes()?).hash(&mut hasher);
        }
    }
    Ok(hasher.finish())
}
