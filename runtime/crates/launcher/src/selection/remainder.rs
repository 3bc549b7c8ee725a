//! What is left of a run once some of its changes are applied or discarded.

use std::path::Path;

use subjail_base::report::State;
use subjail_base::{Report, Result};
use subjail_changes::entry::{self, Entry};
use subjail_changes::name::Name;
use subjail_changes::scope::Scope;

use super::SelectedRun;
use crate::store::{Catalog, Listing, Run};

/// The run's report, with the changes that `diff` shows now.
pub fn report(catalog: &Catalog, run: &Run) -> Result<Report> {
    let mut report = catalog.report(run)?;
    let Some(part) = load_if_partial(catalog, run)? else { return Ok(report) };
    let (work, workspace) = (&mut report.work, &run.listing.workspace);
    work.changes = entry::describe(&part.entries, workspace);
    if run.listing.state == State::Pending && run.has_applied_commits() {
        work.commits.clear();
    }
    let gone = work.ignored_paths.extract_if(.., |it| run.has_dropped(&workspace.join(&it.path)));
    work.ignored = work.ignored.saturating_sub(gone.count());
    Ok(report)
}

/// The run's listing, with the number of changes that `diff` shows now.
pub fn listing(catalog: &Catalog, run: &Run) -> Listing {
    let mut listing = run.listing.clone();
    match load_if_partial(catalog, run) {
        Ok(Some(part)) => listing.changed = entry::shown(&part.entries).len(),
        Ok(None) => {}
        Err(error) => log::debug!("all of the run's changes are counted: {error}"),
    }
    listing
}

fn load_if_partial<'a>(catalog: &Catalog, run: &'a Run) -> Result<Option<SelectedRun<'a>>> {
    let is_pending = run.listing.state == State::Pending;
    let is_partial = is_pending && !run.applies.is_empty()
        || !run.dropped.is_empty() && run.listing.state != State::Replaced;
    is_partial.then(|| SelectedRun::load(catalog, run, &Scope::default(), is_pending)).transpose()
}

impl Run {
    pub(super) fn has_dropped(&self, path: &Path) -> bool {
        self.dropped.iter().map(Name::as_path).any(|dropped| path.starts_with(dropped))
    }
}

/// Turns the discarded ones among the sorted `entries` into changes that the run took back itself.
/// They stay in the set, so that a branch which keeps the run's commits takes them back too.
pub(super) fn revert_dropped(entries: &mut [Entry], run: &Run) {
    if run.dropped.is_empty() {
        return;
    }
    let mut is_dropped: Vec<_> = entries.iter().map(|it| run.has_dropped(&it.path)).collect();
    for (index, entry) in entries.iter().enumerate().rev() {
        let count = entries[index + 1..].partition_point(|it| it.path.starts_with(&entry.path));
        let mut inside = is_dropped[index + 1..][..count].iter().copied();
        // A new folder goes with the last thing in it, and an old one stays for the first.
        is_dropped[index] |= match entry.is_addition() {
            true => count > 0 && inside.all(|it| it),
            false => entry.is_deletion() && inside.any(|it| it),
        };
    }
    for (entry, _) in entries.iter_mut().zip(is_dropped).filter(|(_, is_dropped)| *is_dropped) {
        let unchanged = Entry::new(entry.path.clone(), entry.before.clone(), entry.before.clone());
        *entry = Entry { reverted: true, ignored: entry.ignored, ..unchanged };
    }
}
