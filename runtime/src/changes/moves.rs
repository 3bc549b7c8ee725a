//! The renames that were applied after a run began, for its edits to follow.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::entry::Entry;
use super::selection::Chosen;
use super::vault;
use crate::store::{Catalog, Undo};

/// Where a file went.
#[derive(Clone)]
pub(super) struct Move {
    pub to: PathBuf,
    pub is_sensitive: bool,
}

impl Move {
    /// The renames among `entries`, by their old paths.
    pub fn among(entries: &[Entry]) -> impl Iterator<Item = (PathBuf, Self)> {
        entries.iter().filter_map(|it| {
            Some((it.from.clone()?, Self { to: it.path.clone(), is_sensitive: it.sensitive }))
        })
    }
}

/// Read from the undo data, and only once an edited file turns out to be missing.
pub(crate) struct Moves<'a> {
    catalog: &'a Catalog<'a>,
    since_ms: u64,
    by_old_path: OnceCell<HashMap<PathBuf, Move>>,
}

impl<'a> Moves<'a> {
    pub fn since_start_of(chosen: &[Chosen], catalog: &'a Catalog) -> Self {
        let first = chosen.iter().map(|part| part.run.listing.started_ms).min();
        Self { catalog, since_ms: first.unwrap_or(u64::MAX), by_old_path: OnceCell::new() }
    }

    pub(super) fn get(&self, path: &Path) -> Option<&Move> {
        self.by_old_path.get_or_init(|| self.read()).get(path)
    }

    fn read(&self) -> HashMap<PathBuf, Move> {
        let applies = self.catalog.applies().map(|(_, applied)| applied);
        let mut applies: Vec<_> = applies.filter(|it| it.at_ms >= self.since_ms).collect();
        applies.sort_by_key(|applied| (applied.at_ms, &applied.id));
        applies.dedup_by_key(|applied| &applied.id);
        let mut moves = HashMap::new();
        for applied in applies {
            // Without the data, the edit is a conflict.
            if let Ok((_, steps)) =
                vault::read::<Undo>(&self.catalog.store.apply_folder(&applied.id))
            {
                moves.extend(Move::among(&steps));
            }
        }
        moves
    }
}
