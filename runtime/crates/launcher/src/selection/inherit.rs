//! `--from`: other runs' unapplied changes, merged into one layer under a new run's scratch.

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::{Error, Result};
use subjail_changes::Staging;
use subjail_changes::entry::name_in;
use subjail_changes::layers::Layers;
use subjail_changes::merge::{Conflict, Merger, Strategy};
use subjail_changes::name::Name;
use subjail_changes::scope::Scope;
use subjail_changes::set::ChangeSet;
use subjail_changes::view::MergedFs;
use subjail_policy::Policy;

use super::SelectedRun;
use crate::store::Catalog;

/// The terms of an apply, for its check to start from exactly what it would write.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApplyTerms {
    pub scope: Scope,
    pub strategy: Strategy,
}

/// What a new run is to start from.
pub struct Inheritance<'a> {
    pub catalog: &'a Catalog<'a>,
    pub runs: &'a [String],
    pub terms: Option<&'a ApplyTerms>,
    /// A session's edits have no other way on, so its agent gets their conflicts to resolve.
    pub is_resumed: bool,
    /// The new run's.
    pub policy: &'a Policy,
}

impl Inheritance<'_> {
    /// Builds the layers in the new run's `folder`, and puts them on the roots of `staging`.
    pub fn add_to(&self, staging: &mut Staging, folder: &Path) -> Result<()> {
        let ApplyTerms { scope, strategy } = self.terms.cloned().unwrap_or_else(|| ApplyTerms {
            scope: Scope::default(),
            strategy: Strategy { markers: self.is_resumed, ..Strategy::default() },
        });
        let runs = super::distinct(self.catalog.find_all(self.runs)?);
        let load = |run| SelectedRun::load_so_far(self.catalog, run, &scope, true, true);
        let mut chosen = runs.into_iter().map(load).collect::<Result<Vec<_>>>()?;
        let disk = staging.open_lower().cannot("open the workspace")?;
        staging.includes = self.keep_what_shows(&mut chosen, &disk)?;

        let merged = super::merge_onto(&disk, self.catalog, &chosen, strategy);
        let plan = merged.and_then(Merger::finish).cannot("merge the earlier runs")?;
        if let Some(conflict) = plan.conflicts.first() {
            return Err(self.explain(conflict, &chosen));
        }
        staging.marked = plan.marked.iter().map(Name::new).collect();
        let mut layers = Layers::new(&disk, folder, &mut staging.roots);
        let built = plan.steps.iter().try_for_each(|step| layers.put(&step.path, &step.after));
        let add = |part| self.add_unmerged(&mut layers, part);
        built
            .and_then(|()| chosen.iter().try_for_each(add))
            .cannot("stage the earlier runs' changes")
    }

    /// Drops the changes that lie outside `disk`. Returns the ids of the runs that the new one's
    /// change set will hold whole.
    fn keep_what_shows(&self, chosen: &mut [SelectedRun], disk: &MergedFs) -> Result<Vec<String>> {
        let writable = self.policy.writable();
        let is_staged = |path: &Path| writable.covers(path) && self.policy.can_write(path);
        let is_pending = |id: &&String| {
            self.catalog.get(id).is_some_and(|run| run.listing.state == State::Pending)
        };
        let (mut included, mut has_commits) = (Vec::new(), false);
        for part in chosen {
            let (total, listing) = (part.entries.len(), &part.run.listing);
            part.entries.retain(|entry| disk.view(&entry.path).is_some());
            if total > 0 && part.entries.is_empty() {
                return Err(Error::bad_input(
                    format!("`{}` changed nothing that this run would see", listing.label()),
                    format!("start it in `{}`", listing.workspace.display()),
                ));
            }
            // Only one run's git folders can be laid over the host's.
            let loses_commits = has_commits && !part.header.commits.is_empty();
            has_commits |= !part.header.commits.is_empty();
            let staged = part.entries.iter().filter(|entry| is_staged(&entry.path));
            if staged.count() == total && !loses_commits {
                let ids = part.run.includes.iter().chain([&listing.id]);
                included.extend(ids.filter(is_pending).cloned());
            }
        }
        Ok(included)
    }

    /// Ignored files and git folders are not merged: the first run that has one gives it.
    fn add_unmerged(&self, layers: &mut Layers, part: &SelectedRun) -> io::Result<()> {
        let (run, header) = (part.run, &part.header);
        // A check must see only what an apply writes.
        if self.terms.is_some() {
            return Ok(());
        }
        let entries = ChangeSet::load(&part.folder)?.entries;
        let left = entries.iter().filter(|it| it.ignored && !run.has_applied(it));
        for entry in left.filter(|it| !run.has_dropped(&it.path)) {
            layers.offer(&entry.path, &entry.after)?;
        }
        let mut folders = Vec::new();
        if !run.applies.iter().any(|applied| applied.scope.ignored) {
            folders.extend(header.ignored.iter().map(Name::as_path));
        }
        if !run.has_applied_commits() {
            folders.extend(header.commits.iter().map(|commits| &*commits.repository));
        }
        layers.offer_folders(&header.context, &folders)
    }

    fn explain(&self, conflict: &Conflict, chosen: &[SelectedRun]) -> Error {
        let label = |run: usize| chosen[run].run.listing.label();
        let other = conflict.other.map_or("the workspace".into(), |it| format!("`{}`", label(it)));
        let (run, path) = (label(conflict.run), name_in(&self.policy.workspace, &conflict.path));
        let settle = format!("`subjail apply --ours {run}` or `--theirs` settles the conflict");
        let hint = match self.is_resumed {
            true => format!("{settle}, and `subjail discard {run}` drops the edits; then resume"),
            false => format!("leave `{run}` out; {settle}"),
        };
        let cause = format!("it conflicts with {other} in `{path}`: {}", conflict.reason);
        Error::bad_input(format!("cannot start from `{run}`: {cause}"), hint)
    }
}
