//! Which of the changes that a `--from` run began with have reached the files since.
//!
//! Where one has, the run's own change is merged from there. Elsewhere the run brings it along.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use subjail_changes::entry::Entry;
use subjail_changes::node::Node;
use subjail_changes::set::ChangeSet;

use super::remainder::revert_dropped;
use crate::store::{Catalog, Run};

/// Each path that a run changed, and what it holds there if an apply wrote that to the files.
type Landed = HashMap<PathBuf, Option<Node>>;

/// Sets `has_inherited` on the `entries` of `run`.
pub(super) fn mark_inherited(
    entries: &mut [Entry],
    catalog: &Catalog,
    run: &Run,
) -> io::Result<()> {
    let earlier: Vec<_> = run.includes.iter().map(|id| catalog.get(id)).collect();
    let is_touched = |run: &&Run| run.is_in_workspace() || !run.applies.is_empty();
    if !earlier.iter().flatten().any(is_touched) || entries.iter().all(|it| it.inherited.is_none())
    {
        return Ok(());
    }
    let earlier: Vec<_> = earlier.into_iter().map(|run| landed(catalog, run?)).collect();
    let are_all_known = earlier.iter().all(Option::is_some);
    for entry in entries {
        let Some(inherited) = &entry.inherited else { continue };
        let versions: Vec<_> =
            earlier.iter().flatten().filter_map(|it| it.get(&entry.path)).collect();
        let mut has_landed =
            are_all_known && !versions.is_empty() && versions.iter().all(|it| it.is_some());
        // It is also enough that one of them wrote the very file that the run began with.
        for version in versions.into_iter().flatten() {
            has_landed = has_landed || version.same(inherited)?;
        }
        entry.has_inherited = has_landed;
    }
    Ok(())
}

fn landed(catalog: &Catalog, run: &Run) -> Option<Landed> {
    let set = ChangeSet::load(&catalog.store.run_folder(&run.listing.id));
    let set = set.inspect_err(|error| log::debug!("an earlier run counts as unapplied: {error}"));
    let mut entries = set.ok()?.entries;
    revert_dropped(&mut entries, run);

    let mut is_written = HashMap::<PathBuf, bool>::new();
    for applied in &run.applies {
        let (scope, mut taken) = (&applied.scope, entries.clone());
        scope.narrow(&mut taken, |_| false);
        let is_cut = |path: &Path| scope.hunks.iter().any(|it| it.path.as_path() == path);
        for Entry { path, .. } in taken {
            match applied.branch {
                // The apply of the rest leaves out what was chosen for a branch.
                Some(_) if !scope.paths.is_empty() => _ = is_written.entry(path).or_insert(false),
                None if !is_cut(&path) => _ = is_written.entry(path).or_insert(true),
                _ => {}
            }
        }
    }
    let version = |entry: Entry| {
        let is_dropped = entry.reverted && entry.inherited.is_none();
        let is_written = is_written.get(&entry.path).copied();
        let is_written = is_written.unwrap_or(run.is_in_workspace() && !entry.ignored);
        (entry.path, (is_written && !is_dropped).then_some(entry.after))
    };
    Some(entries.into_iter().map(version).collect())
}
