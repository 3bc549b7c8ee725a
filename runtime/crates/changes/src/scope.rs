//! The part of a change set that a command is about.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::entry::{Entry, position};
use super::folder::normalize;
use super::name::Name;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    /// Absolute. If there are none, every path.
    pub paths: Vec<Name>,
    pub ignored: bool,
    /// Those of `paths` of which only a part is meant.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hunks: Vec<Hunks>,
}

/// Some hunks of one file's patch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hunks {
    /// Absolute.
    pub path: Name,
    /// Their places, from 0, among the hunks that are not applied yet.
    pub numbers: Vec<usize>,
}

impl Scope {
    /// `paths` start from `cwd`.
    pub fn new(cwd: &Path, paths: &[PathBuf], ignored: bool) -> Self {
        let absolute = |path| Name::new(normalize(&cwd.join(path)));
        Self { paths: paths.iter().map(absolute).collect(), ignored, hunks: Vec::new() }
    }

    /// This scope and `hunks`. If it had no paths, it has only those hunks now.
    #[must_use]
    pub fn with_hunks(mut self, hunks: &[Hunks]) -> Self {
        self.paths.extend(hunks.iter().map(|it| it.path.clone()));
        Self { hunks: hunks.to_vec(), ..self }
    }

    pub fn covers_whole(&self, entry: &Entry) -> bool {
        self.covers(entry) && self.hunks.iter().all(|it| it.path.as_path() != entry.path)
    }

    pub fn covers(&self, entry: &Entry) -> bool {
        let is_named = |path: &Name| entry.path.starts_with(path.as_path());
        (self.ignored || !entry.ignored)
            && (self.paths.is_empty() || self.paths.iter().any(is_named))
    }

    /// Keeps the sorted `entries` that are in scope and not applied yet. Returns whether that
    /// leaves no change over, besides ignored ones.
    pub fn narrow(&self, entries: &mut Vec<Entry>, is_applied: impl Fn(&Entry) -> bool) -> bool {
        let mut is_done = with_whole_renames(entries, is_applied);
        let mut is_kept = with_whole_renames(entries, |it| self.covers(it));
        // The folders that come or go around a path belong to it.
        let is_passing =
            |it: &Entry| it.before.is_folder() != it.after.is_folder() && !it.after.is_leaf();
        let entered = folders_above(entries, &is_done);
        for (index, it) in entries.iter().enumerate() {
            is_done[index] |= is_passing(it) && entered.contains(&*it.path);
            is_kept[index] &= !is_done[index];
        }
        let (needed, mut is_whole) = (folders_above(entries, &is_kept), true);
        for ((it, is_kept), is_done) in entries.iter().zip(&mut is_kept).zip(is_done) {
            *is_kept |= is_passing(it) && needed.contains(&*it.path);
            is_whole &= *is_kept || is_done || it.ignored || it.reverted;
        }
        let mut is_kept = is_kept.into_iter();
        entries.retain(|_| is_kept.next().unwrap_or(false));
        is_whole
    }
}

/// For each of the sorted `entries`, whether `is_named` holds for it or for the other half of its
/// rename.
fn with_whole_renames(entries: &[Entry], is_named: impl Fn(&Entry) -> bool) -> Vec<bool> {
    let mut chosen: Vec<_> = entries.iter().map(is_named).collect();
    for (target, from) in
        entries.iter().enumerate().filter_map(|(i, it)| Some((i, it.from.as_ref()?)))
    {
        if let Ok(source) = position(entries, from) {
            let either = chosen[source] || chosen[target];
            (chosen[source], chosen[target]) = (either, either);
        }
    }
    chosen
}

/// The folders above the entries that are `chosen`.
fn folders_above<'e>(entries: &'e [Entry], chosen: &[bool]) -> HashSet<&'e Path> {
    let mut above = HashSet::new();
    for (entry, _) in entries.iter().zip(chosen).filter(|&(_, &is_chosen)| is_chosen) {
        entry.path.ancestors().skip(1).take_while(|&it| above.insert(it)).for_each(drop);
    }
    above
}
