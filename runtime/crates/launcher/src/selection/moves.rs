//! The renames that were applied after a run began, for its edits to follow.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::path::PathBuf;

use subjail_changes::merge::{Move, Moves};
use subjail_changes::set_file;

use crate::store::{Catalog, Undo};

/// They are read from the undo data, and only once an edited file turns out to be missing.
pub(super) fn applied_since<'a>(catalog: &'a Catalog, since_ms: u64) -> Moves<'a> {
    let moves = LazyCell::new(move || read(catalog, since_ms));
    Box::new(move |path| moves.get(path).cloned())
}

fn read(catalog: &Catalog, since_ms: u64) -> HashMap<PathBuf, Move> {
    let applies = catalog.applied_runs(since_ms).flat_map(|run| catalog.applies_of(run));
    let mut applies: Vec<_> = applies.filter(|it| it.at_ms >= since_ms).collect();
    applies.sort_by_key(|applied| (applied.at_ms, &applied.id));
    applies.dedup_by_key(|applied| &applied.id);
    let mut moves = HashMap::new();
    for applied in applies {
        // Without the data, the edit is a conflict.
        if let Ok((_, steps)) = set_file::read::<Undo>(&catalog.store.apply_folder(&applied.id)) {
            moves.extend(Move::among(&steps));
        }
    }
    moves
}
