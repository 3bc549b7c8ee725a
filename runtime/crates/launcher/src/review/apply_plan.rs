//! One apply between its plan and its write: where it may write, and its record.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io;
use std::path::Path;

use subjail_base::error::Context;
use subjail_base::{Error, ErrorKind, Result};
use subjail_changes::commits::Commits;
use subjail_changes::entry::Entry;
use subjail_changes::merge::Plan;
use subjail_changes::node::Node;
use subjail_changes::view::{LayerStack, MergedFs};
use subjail_policy::PathSet;

use super::State;
use super::branch::{self, PlannedBranch};
use super::delivery::Delivery;
use super::terms::ApplyRequest;
use crate::caller::Caller;
use crate::selection::{self, SelectedRun};
use crate::store::{self, Catalog, Journal, Lock, Run, Undo};

pub(super) struct ApplyPlan<'a> {
    caller: &'a Caller,
    pub catalog: &'a Catalog<'a>,
    pub chosen: &'a [SelectedRun<'a>],
    pub terms: &'a ApplyRequest,
    disk: MergedFs,
    pub plan: Plan,
    pub delivery: Delivery,
    /// It takes the runs' changes, and `plan` then writes to no file outside a git folder.
    pub branch: Option<PlannedBranch>,
}

/// The caller's own view of `roots`.
pub(super) fn open_disk<'p>(
    caller: &Caller,
    roots: impl Iterator<Item = &'p Path>,
) -> Result<MergedFs> {
    let open = |root: &Path| {
        let folder = caller.open_folder(root).cannot_with(|| format!("open `{}`", root.display()));
        let hint = "put the folder back, or take the changes from `subjail diff`";
        Ok(LayerStack::live(root, folder.map_err(|error| error.hint(hint))?))
    };
    roots.collect::<PathSet>().iter().map(open).collect::<Result<_>>().map(MergedFs)
}

impl<'a> ApplyPlan<'a> {
    pub fn new(
        caller: &'a Caller,
        catalog: &'a Catalog,
        chosen: &'a [SelectedRun],
        terms: &'a ApplyRequest,
    ) -> Result<Self> {
        let (disk, plan, delivery, branch) = Default::default();
        let mut planned = Self { caller, catalog, chosen, terms, disk, plan, delivery, branch };
        let mut roots = Vec::new();
        if let Some(name) = &terms.apply.branch {
            let repository = &branch::repository_of(chosen)?.common_dir;
            planned.check_may_make_branch(repository, name)?;
            roots.push(&**repository);
        }
        for part in chosen {
            planned.check_is_not_private(part)?;
            let files = if terms.apply.branch.is_some() { &[] } else { &part.entries[..] };
            let holds_change = |root: &&Path| files.iter().any(|it| it.path.starts_with(root));
            roots.extend(part.header.context.file_roots().map(|it| &*it.path).filter(holds_change));
            if caller.viewer().is_some() {
                roots.extend(planned.commits_of(part).map(|commits| &*commits.repository));
            }
        }
        planned.disk = open_disk(caller, roots.into_iter())?;
        if terms.apply.branch.is_some() {
            let branch = PlannedBranch::new(caller, catalog, chosen, &planned.disk, terms)?;
            planned.branch = Some(branch);
        }
        planned.delivery = planned.plan_delivery().cannot("read the run's commits")?;
        planned.plan = planned.merge().cannot("merge the changes")?;
        planned.check_may_write()?;
        Ok(planned)
    }

    pub fn workspace(&self) -> &Path {
        self.chosen.first().map_or("/".as_ref(), |part| &part.run.listing.workspace)
    }

    /// The steps without the packs and refs that bring commits to a jail.
    pub fn file_steps(&self) -> Cow<'_, [Entry]> {
        if let Some(branch) = &self.branch {
            return branch.entries[..].into();
        }
        let (steps, is_file) = (&self.plan.steps, |it: &&Entry| !self.delivery.covers(&it.path));
        match steps.iter().all(|step| is_file(&step)) {
            true => steps.into(),
            false => steps.iter().filter(is_file).cloned().collect(),
        }
    }

    fn check_may_make_branch(&self, repository: &Path, name: &str) -> Result<()> {
        let places =
            [repository.join("objects/pack/new"), repository.join("refs/heads").join(name)];
        if places.iter().all(|place| self.may_write(place, false)) {
            return Ok(());
        }
        Err(Error::refused(
            format!("no branch was made: the caller may not write to `{}`", repository.display()),
            "apply to the files, or make the branch from outside the caller's sandbox",
        ))
    }

    fn check_is_not_private(&self, part: &SelectedRun) -> Result<()> {
        match part.header.context.private_root(&part.entries) {
            Some(root) if part.run.listing.parent.as_deref() != self.caller.viewer() => {
                let (label, root) = (part.run.listing.label(), root.display());
                Err(Error::refused(
                    format!("`{label}` changed `{root}`, a folder that only its parent jail had"),
                    format!("take the changes from `subjail diff {label}`"),
                ))
            }
            _ => Ok(()),
        }
    }

    fn may_write(&self, path: &Path, is_folder: bool) -> bool {
        let ceiling = self.terms.apply.ceiling.as_ref();
        // A jail's mounts hold it to the rest of its policy.
        ceiling.is_none_or(|ceiling| ceiling.can_write_as(path, is_folder))
            && self.caller.parent.as_ref().is_none_or(|it| it.policy.may_change(path, is_folder))
            && !path.starts_with(self.catalog.store.root())
    }

    fn check_may_write(&self) -> Result<()> {
        let steps = &self.plan.steps;
        let is_folder = |step: &Entry| !step.before.is_leaf() && !step.after.is_leaf();
        if let Some(step) = steps.iter().find(|step| !self.may_write(&step.path, is_folder(step))) {
            return Err(Error::refused(
                format!("the caller may not write to `{}`", step.path.display()),
                "apply only the other paths, or apply from outside the caller's sandbox",
            ));
        }
        // A folder that the run itself had to unlock is unlocked for it; one locked since is not.
        let locked = self.chosen.iter().flat_map(|part| &part.header.locked).map(|it| it.as_path());
        let mut passed: HashSet<_> = locked.chain(steps.iter().map(|step| &*step.path)).collect();
        for folder in steps.iter().filter_map(|step| step.path.parent()) {
            if passed.insert(folder)
                && matches!(self.disk.node(folder), Ok(Node::Folder(mode)) if mode & 0o300 != 0o300)
                && !rustix::process::geteuid().is_root()
            {
                let folder = folder.display();
                let cause = format!(
                    "cannot write to `{folder}`, so nothing was written: Permission denied"
                );
                return Err(
                    Error::new(ErrorKind::Failed, cause).hint("make it writable, and apply again")
                );
            }
        }
        Ok(())
    }

    fn commits_of(&self, part: &'a SelectedRun) -> impl Iterator<Item = &'a Commits> {
        let is_due = self.terms.scope.paths.is_empty() && !part.run.has_applied_commits();
        let may_write = |it: &Commits| self.may_write(&it.repository.join("refs/subjail"), false);
        let is_allowed = part.header.commits.iter().all(may_write);
        part.header.commits.iter().filter(move |_| is_due && is_allowed)
    }

    fn plan_delivery(&self) -> io::Result<Delivery> {
        let mut delivery = Delivery::default();
        let mut add = |run, commits: &Commits, folder: &Path| match self.caller.viewer() {
            Some(_) => delivery.add_for_jail(&self.disk, run, &self.chosen[run], commits, folder),
            None => {
                delivery.add_for_host(&self.chosen[run], commits, folder);
                Ok(())
            }
        };
        if let Some(PlannedBranch { branch, .. }) = &self.branch {
            add(0, &branch.commits, branch.folder())?;
        }
        let is_left =
            |it: &&Commits| self.branch.as_ref().is_none_or(|branch| !branch.holds_all(it));
        for (run, part) in self.chosen.iter().enumerate() {
            self.commits_of(part).filter(is_left).try_for_each(|it| add(run, it, &part.folder))?;
        }
        Ok(delivery)
    }

    fn merge(&self) -> io::Result<Plan> {
        let strategy = self.terms.apply.strategy();
        let runs = if self.branch.is_some() { &[] } else { self.chosen };
        let mut merger = selection::merge_onto(&self.disk, self.catalog, runs, strategy)?;
        self.delivery.merge_into(&mut merger)?;
        merger.finish()
    }

    pub fn write(&self, lock: &Lock) -> Result<()> {
        let (id, into) = (store::new_id(), self.caller.viewer().map(str::to_owned));
        let runs = self.runs_afterwards(&id, &into);
        if runs.is_empty() {
            return Ok(());
        }
        self.delivery.index_packs()?;
        let roots = self.disk.0.iter().map(|view| view.path.clone()).collect();
        let journal = Journal {
            id,
            undo: Undo { roots, refs: self.delivery.refs.clone() },
            into,
            undoes: None,
            runs,
        };
        self.catalog.store.write_changes(lock, &journal, &self.disk, &self.plan.steps)
    }

    fn runs_afterwards(&self, id: &str, into: &Option<String>) -> Vec<Run> {
        let mut runs = Vec::new();
        for part in self.chosen {
            let has_commits = self.commits_of(part).next().is_some();
            if part.entries.is_empty() && !has_commits {
                continue;
            }
            let had_commits = part.run.has_applied_commits();
            let is_whole =
                part.is_whole && (part.header.commits.is_empty() || has_commits || had_commits);
            let included = part.run.includes.iter().filter_map(|id| self.catalog.get(id));
            let included = included.filter(|run| is_whole && run.listing.state == State::Pending);
            for run in included.chain([part.run]) {
                let mut run =
                    run.with_state(if is_whole { State::Applied } else { State::Pending });
                let (id, scope) = (id.to_owned(), self.terms.scope.clone());
                run.applies.push(store::Applied {
                    id,
                    at_ms: run.touched_ms,
                    scope,
                    has_commits,
                    into: into.clone(),
                    branch: self.terms.apply.branch.clone(),
                });
                // Counted as output, its base stays for a while: after an `undo`, it is needed again.
                run.output_bytes = run.output_bytes.max(self.plan.has_followed.into());
                runs.push(run);
            }
        }
        runs
    }
}
