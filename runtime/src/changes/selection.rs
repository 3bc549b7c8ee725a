//! Which runs, and which of their changes, a command is about.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::merge::{Merger, Plan, Strategy};
use super::moves::Moves;
use super::resolve::has_markers;
use super::set::{ChangeSet, Header};
use super::vault::Name;
use super::view::Disk;
use crate::Result;
use crate::error::Context;
use crate::report::State;
use crate::store::{Catalog, Run};

/// A part of a change set.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Scope {
    /// Absolute. If there are none, every path.
    pub paths: Vec<Name>,
    pub ignored: bool,
}

impl Scope {
    /// `paths` start from `cwd`.
    pub fn new(cwd: &Path, paths: &[PathBuf], ignored: bool) -> Self {
        let absolute = |path| Name::new(super::ignore::normalize(&cwd.join(path)));
        Self { paths: paths.iter().map(absolute).collect(), ignored }
    }

    pub fn covers(&self, entry: &Entry) -> bool {
        let is_named = |path: &Name| entry.path.starts_with(path.as_path());
        (self.ignored || !entry.ignored)
            && (self.paths.is_empty() || self.paths.iter().any(is_named))
    }
}

/// For each of the sorted `entries`, whether `is_named` holds for it or for the other half of its
/// rename.
fn with_whole_renames(entries: &[Entry], is_named: impl Fn(&Entry) -> bool) -> Vec<bool> {
    let mut chosen: Vec<_> = entries.iter().map(is_named).collect();
    for (target, from) in
        entries.iter().enumerate().filter_map(|(i, it)| Some((i, it.from.as_ref()?)))
    {
        if let Ok(source) = entries.binary_search_by(|entry| entry.path.cmp(from)) {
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

/// One run's part.
pub(crate) struct Chosen<'a> {
    pub run: &'a Run,
    pub folder: PathBuf,
    pub header: Header,
    pub entries: Vec<Entry>,
    /// No change is left over, besides ignored ones.
    pub is_whole: bool,
    /// Ignored folders were first read after the machine restarted.
    pub may_be_torn: bool,
    /// The runs that it started from are applied.
    pub has_inherited: bool,
}

impl<'a> Chosen<'a> {
    /// The changes of `run` in `scope`: all of them, or only those that are `unapplied`.
    pub fn load(catalog: &Catalog, run: &'a Run, scope: &Scope, unapplied: bool) -> Result<Self> {
        run.check_readable()?;
        let folder = catalog.store.run_folder(&run.listing.id);
        let action = || format!("read the changes of `{}`", run.listing.label());
        let mut set = ChangeSet::load(&folder).cannot_with(action)?;
        let may_be_torn = scope.ignored && set.has_unfrozen_folders(&folder) && run.predates_boot();
        if scope.ignored {
            set.add_ignored_folders(&folder).cannot_with(action)?;
        }
        let ChangeSet { header, mut entries } = set;
        let is_applied = |it: &Entry| run.applies.iter().any(|applied| applied.scope.covers(it));
        let is_done = with_whole_renames(&entries, |it| unapplied && is_applied(it));
        let mut is_kept = with_whole_renames(&entries, |it| scope.covers(it));
        is_kept.iter_mut().zip(&is_done).for_each(|(is_kept, is_done)| *is_kept &= !is_done);
        let (needed, entered) =
            (folders_above(&entries, &is_kept), folders_above(&entries, &is_done));
        let mut is_whole = true;
        for ((it, is_kept), is_done) in entries.iter().zip(&mut is_kept).zip(is_done) {
            // The folders that come or go around a chosen path belong to it.
            let is_passing = it.before.is_folder() != it.after.is_folder() && !it.after.is_leaf();
            *is_kept |= is_passing && needed.contains(&*it.path);
            let is_done = is_done || is_passing && entered.contains(&*it.path);
            is_whole &= *is_kept || is_done || it.ignored || it.reverted;
        }
        let mut is_kept = is_kept.into_iter();
        entries.retain(|_| is_kept.next().unwrap_or(false));
        for path in header.context.staging.marked.iter().map(Name::as_path) {
            if let Ok(index) = entries.binary_search_by(|entry| entry.path.as_path().cmp(path)) {
                let entry = &mut entries[index];
                entry.is_unresolved = has_markers(&entry.after).cannot_with(action)?;
            }
        }
        let is_applied =
            |id: &String| catalog.get(id).is_some_and(|it| it.listing.state == State::Applied);
        let has_inherited = !run.includes.is_empty() && run.includes.iter().all(is_applied);
        Ok(Self { run, folder, header, entries, is_whole, may_be_torn, has_inherited })
    }
}

/// `runs` without repeats, and without those that another of them started from and so contains.
pub(crate) fn distinct<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<&'a Run> {
    let mut runs: Vec<_> = runs.into_iter().collect();
    let mut seen: HashSet<_> = runs.iter().flat_map(|run| &run.includes).collect();
    runs.retain(|run| seen.insert(&run.listing.id));
    runs
}

pub(crate) fn merge(
    chosen: &[Chosen],
    disk: Option<(&Disk, &Moves)>,
    strategy: Strategy,
) -> io::Result<Plan> {
    let mut merger = Merger::new(disk.map(|(disk, _)| disk), strategy);
    merger.moves = disk.map(|(_, moves)| moves);
    for (index, part) in chosen.iter().enumerate() {
        merger.add(index, &part.entries, part.has_inherited && disk.is_some())?;
    }
    merger.finish()
}
