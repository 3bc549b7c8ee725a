//! Which stored runs, and which of their changes, a diff, an apply or a `--from` is about.

mod hunks;
pub mod inherit;
mod landed;
mod moves;
pub mod remainder;

use std::collections::HashSet;
use std::io;
use std::path::PathBuf;

use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::{Error, Result};
use subjail_changes::entry::{Entry, position};
use subjail_changes::merge::{Merger, Moves, Origin, Strategy, has_markers};
use subjail_changes::name::Name;
use subjail_changes::scope::Scope;
use subjail_changes::set::{ChangeSet, Header};
use subjail_changes::view::MergedFs;

use crate::store::{Catalog, Checkpoint, Run};

/// One run's part.
pub struct SelectedRun<'a> {
    pub run: &'a Run,
    pub folder: PathBuf,
    pub header: Header,
    pub entries: Vec<Entry>,
    /// No change is left over, besides ignored ones.
    pub is_whole: bool,
    /// Ignored folders were first read after the machine restarted.
    pub may_be_torn: bool,
    /// For a run that is still going, it holds `folder`.
    _checkpoint: Option<Checkpoint>,
}

impl<'a> SelectedRun<'a> {
    /// The changes of `run` in `scope`: all of them, or only those that are `unapplied`.
    pub fn load(catalog: &Catalog, run: &'a Run, scope: &Scope, unapplied: bool) -> Result<Self> {
        run.check_readable()?;
        Self::read(catalog, run, None, scope, unapplied)
    }

    /// As [`load`](Self::load), but a run that is still going gives its changes so far. Those include
    /// its ignored folders if they are in `scope`, or if a new run is to start on them.
    pub fn load_so_far(
        catalog: &Catalog,
        run: &'a Run,
        scope: &Scope,
        unapplied: bool,
        is_for_fork: bool,
    ) -> Result<Self> {
        if run.listing.state != State::Running {
            return Self::load(catalog, run, scope, unapplied);
        }
        let checkpoint = catalog.store.checkpoint(&run.listing.id, scope.ignored || is_for_fork)?;
        Self::read(catalog, run, checkpoint, scope, unapplied)
    }

    fn read(
        catalog: &Catalog,
        run: &'a Run,
        checkpoint: Option<Checkpoint>,
        scope: &Scope,
        unapplied: bool,
    ) -> Result<Self> {
        let stored = || catalog.store.run_folder(&run.listing.id);
        let folder = checkpoint.as_ref().map_or_else(stored, |it| it.folder().to_owned());
        let action = || format!("read the changes of `{}`", run.listing.label());
        let mut set = ChangeSet::load(&folder).cannot_with(action)?;
        if run.is_output_freed {
            if scope.ignored && !set.header.ignored.is_empty() {
                return Err(Error::bad_input(
                    format!(
                        "the ignored folders of `{}` were freed to save room",
                        run.listing.label()
                    ),
                    "leave `--ignored` out, and build them again",
                ));
            }
            set.header.ignored.clear();
        }
        let may_be_torn = scope.ignored && set.has_unfrozen_folders(&folder) && run.predates_boot();
        if scope.ignored {
            set.add_ignored_folders(&folder).cannot_with(action)?;
        }
        let ChangeSet { mut header, mut entries } = set;
        header.ignored.retain(|folder| !run.has_dropped(folder.as_path()));
        let applies = run.counted_applies().filter(|_| unapplied).map(|it| &it.scope);
        hunks::skip_applied(&mut entries, applies).cannot_with(action)?;
        remainder::revert_dropped(&mut entries, run);
        let mut is_whole = scope.narrow(&mut entries, |it| unapplied && run.has_applied(it));
        is_whole &= hunks::keep(&mut entries, &scope.hunks).cannot_with(action)?;
        for path in header.context.staging.marked.iter().map(Name::as_path) {
            if let Ok(index) = position(&entries, path) {
                let entry = &mut entries[index];
                entry.is_unresolved = has_markers(&entry.after).cannot_with(action)?;
            }
        }
        landed::mark_inherited(&mut entries, catalog, run).cannot_with(action)?;
        Ok(Self { run, folder, header, entries, is_whole, may_be_torn, _checkpoint: checkpoint })
    }
}

/// `runs` without repeats, and without those that another of them started from and so contains.
pub fn distinct<'a>(runs: impl IntoIterator<Item = &'a Run>) -> Vec<&'a Run> {
    let mut runs: Vec<_> = runs.into_iter().collect();
    let mut seen: HashSet<_> = runs.iter().flat_map(|run| &run.includes).collect();
    runs.retain(|run| seen.insert(&run.listing.id));
    runs
}

/// Merges `chosen` into the files that `disk` holds now.
pub fn merge_onto<'a>(
    disk: &'a MergedFs,
    catalog: &Catalog,
    chosen: &[SelectedRun],
    strategy: Strategy,
) -> io::Result<Merger<'a>> {
    let mut merger = Merger::new(Some(disk), strategy);
    for (index, part) in chosen.iter().enumerate() {
        let listing = &part.run.listing;
        let origin = Origin {
            context: &part.header.context,
            has_base: catalog.store.has_base_of(&listing.id),
            add_applied: &|moves: &mut Moves| {
                moves::add_applied(moves, catalog, listing.started_ms)
            },
        };
        merger.add_from(Some(&origin), index, &part.entries)?;
    }
    Ok(merger)
}
