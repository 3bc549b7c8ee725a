//! What holds a planned apply back: conflicts, each with its other side, and sensitive changes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use subjail_changes::entry::{Entry, name_in};
use subjail_changes::sensitive::Loaded;
use subjail_changes::set::ChangeSet;

use super::apply_plan::ApplyPlan;
use super::{Conflict, Flagged, HeldBack, Switch};
use crate::store::Run;

/// How many earlier applies are searched for the other side of a conflict.
const MAX_SEARCHED_APPLIES: usize = 20;

impl ApplyPlan<'_> {
    pub fn held_back(&self, switches: &[Switch]) -> Option<HeldBack> {
        let listing = |run: usize| &self.chosen[run].run.listing;
        let name = |path: &Path| name_in(self.workspace(), path);
        if !self.plan.conflicts.is_empty() {
            let (earlier, arguments) = (self.earlier_applies(), self.arguments());
            let conflicts = self.plan.conflicts.iter().map(|conflict| {
                let wrote = earlier.iter().find(|(run, paths)| {
                    run.listing.id != listing(conflict.run).id && paths.contains(&conflict.path)
                });
                let other = conflict.other.map(listing).or(wrote.map(|(run, _)| &run.listing));
                Conflict {
                    path: name(&conflict.path),
                    run: listing(conflict.run).id.clone(),
                    label: listing(conflict.run).label().into(),
                    other: other.map(|other| other.label().into()),
                    reason: conflict.reason,
                    is_text: conflict.has_markers,
                    arguments: arguments.clone(),
                    switch: switches
                        .iter()
                        .find(|it| it.run == listing(conflict.run).label())
                        .cloned(),
                }
            });
            return Some(HeldBack::Conflicts(conflicts.collect()));
        }
        if self.terms.apply.allow_sensitive {
            return None;
        }
        let mut steps: Vec<_> =
            self.plan.steps.iter().zip(self.plan.runs.iter().copied()).collect();
        for (run, committed) in self.branch.iter().flat_map(|it| it.committed.iter().enumerate()) {
            steps.extend(self.chosen[run].entries.iter().chain(committed).map(|it| (it, run)));
        }
        let flag = |(step, run): (&Entry, usize)| Flagged {
            path: name(&step.path),
            run: listing(run).id.clone(),
            label: listing(run).label().into(),
        };
        // The host may have come to load a file since the run ended, or have renamed one.
        let loaded: Vec<_> = (self.chosen.iter())
            .map(|part| Loaded::around(&part.header.context, &part.entries))
            .collect();
        steps.retain(|&(step, run)| {
            step.sensitive || !self.delivery.covers(&step.path) && loaded[run].runs(step)
        });
        (!steps.is_empty()).then(|| HeldBack::Sensitive(steps.into_iter().map(flag).collect()))
    }

    fn arguments(&self) -> String {
        let (scope, cwd) = (&self.terms.scope, self.terms.cwd.as_path());
        let mut words: Vec<_> =
            self.chosen.iter().map(|it| it.run.listing.label().into()).collect();
        words.extend(scope.ignored.then(|| "--ignored".into()));
        words.extend((!scope.paths.is_empty()).then(|| "--".into()));
        words.extend(scope.paths.iter().map(|path| name_in(cwd, path.as_path())));
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }

    /// The runs that were applied last, each with the paths that it changed.
    fn earlier_applies(&self) -> Vec<(&Run, HashSet<PathBuf>)> {
        let is_near =
            |it: &Path| it.starts_with(self.workspace()) || self.workspace().starts_with(it);
        let since = self.chosen.iter().map(|part| part.run.listing.started_ms).min().unwrap_or(0);
        let applied = self.catalog.applied_runs(since).filter(|it| is_near(&it.listing.workspace));
        let paths = |run: &Run| {
            let set = ChangeSet::load(&self.catalog.store.run_folder(&run.listing.id));
            set.unwrap_or_default().entries.into_iter().map(|entry| entry.path).collect()
        };
        applied.take(MAX_SEARCHED_APPLIES).map(|run| (run, paths(run))).collect()
    }
}
