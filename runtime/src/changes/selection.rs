//! Which runs, and which of their changes, a command is about.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::merge::{Merger, Plan, Strategy};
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
        let is_open =
            |entry: &Entry| !unapplied || !run.applies.iter().any(|it| it.scope.covers(entry));
        let is_taken: Vec<_> = entries.iter().map(|it| is_open(it) && scope.covers(it)).collect();
        let mut above = HashSet::new();
        for (entry, _) in entries.iter().zip(&is_taken).filter(|&(_, &is_taken)| is_taken) {
            entry.path.ancestors().skip(1).take_while(|&it| above.insert(it)).for_each(drop);
        }
        // The folders that come or go around a chosen path belong to it.
        let is_needed = |entry: &Entry| {
            entry.before.is_folder() != entry.after.is_folder()
                && !entry.after.is_leaf()
                && above.contains(&*entry.path)
        };
        let is_kept: Vec<_> =
            entries.iter().zip(is_taken).map(|(it, is)| is || is_needed(it)).collect();
        let is_left = |it: &Entry| {
            let is_folder = it.before.is_folder() != it.after.is_folder() && !it.after.is_leaf();
            is_open(it) && !(it.ignored || it.reverted || is_folder && was_entered(run, it))
        };
        let is_whole =
            entries.iter().zip(&is_kept).all(|(entry, &is_kept)| is_kept || !is_left(entry));
        let mut is_kept = is_kept.into_iter();
        entries.retain(|_| is_kept.next().unwrap_or(false));
        let is_applied =
            |id: &String| catalog.get(id).is_some_and(|it| it.listing.state == State::Applied);
        let has_inherited = !run.includes.is_empty() && run.includes.iter().all(is_applied);
        Ok(Self { run, folder, header, entries, is_whole, may_be_torn, has_inherited })
    }
}

/// Whether an earlier apply chose a path beneath `folder`, and so took the folder along.
fn was_entered(run: &Run, folder: &Entry) -> bool {
    let mut paths = run.applies.iter().flat_map(|applied| &applied.scope.paths);
    paths.any(|path| path.as_path().starts_with(&folder.path))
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
    disk: Option<&Disk>,
    strategy: Strategy,
) -> io::Result<Plan> {
    let mut merger = Merger::new(disk, strategy);
    for (index, part) in chosen.iter().enumerate() {
        merger.add(index, &part.entries, part.has_inherited && disk.is_some())?;
    }
    merger.finish()
}
