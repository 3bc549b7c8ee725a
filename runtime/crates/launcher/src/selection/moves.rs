//! The renames that were applied after a run began, for its edits to follow.

use subjail_changes::merge::Moves;
use subjail_changes::set_file;

use crate::store::{Catalog, Undo};

/// Adds those since `since_ms`, oldest first. They are read from the undo data.
pub(super) fn add_applied(moves: &mut Moves, catalog: &Catalog, since_ms: u64) {
    let applies = catalog.applied_runs(since_ms).flat_map(|run| catalog.applies_of(run));
    let mut applies: Vec<_> = applies.filter(|it| it.at_ms >= since_ms).collect();
    applies.sort_by_key(|applied| (applied.at_ms, &applied.id));
    applies.dedup_by_key(|applied| &applied.id);
    for applied in applies {
        match set_file::read::<Undo>(&catalog.store.apply_folder(&applied.id)) {
            Ok((_, steps)) => moves.add(&steps),
            Err(error) => log::debug!("the renames of apply {} are unknown: {error}", applied.id),
        }
    }
}
