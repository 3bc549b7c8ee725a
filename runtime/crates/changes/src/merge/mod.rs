//! Fits the changes of one run or several to the files as they are now. Nothing is written.

mod attributes;
mod follow;
mod lines;
mod moves;
mod placement;
mod resolve;
mod spelling;

pub use lines::Side;
pub use moves::Moves;
pub use resolve::{Reason, has_markers};

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::entry::{Entry, position};
use super::folder::at;
use super::node::Node;
use super::run_layers::Context;
use super::view::MergedFs;
use lines::Keep;
use resolve::{Merged, merge};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Strategy {
    pub markers: bool,
    pub prefer: Option<Side>,
    /// Merge nothing: a path must be exactly as it was.
    pub is_strict: bool,
}

/// Where a run came from, by which its changes follow what was renamed since.
pub struct Origin<'a> {
    pub context: &'a Context,
    /// Its base is still as it found it.
    pub has_base: bool,
    /// Adds the renames of the applies since the run's start. It is called only if a file is missing.
    pub add_applied: &'a dyn Fn(&mut Moves),
}

/// The run that is being merged.
struct RunChanges<'a> {
    index: usize,
    entries: &'a [Entry],
    /// It is merged into real files, which may hold what it inherited.
    has_disk: bool,
    origin: Option<&'a Origin<'a>>,
    /// Found when they are first needed, as that takes a walk of the workspace.
    host_moves: OnceCell<Option<Moves>>,
    /// Where the other side moved each folder that was asked about, if anywhere.
    folders: RefCell<HashMap<PathBuf, Option<PathBuf>>>,
    /// Its entries that were merged under other paths than their own.
    relocated: RefCell<Vec<Entry>>,
}

impl RunChanges<'_> {
    fn has_inherited(&self, entry: &Entry) -> bool {
        self.has_disk && entry.has_inherited
    }

    /// What the run began with at the path of `entry`, if that is known. `ours` is there now.
    fn base_of<'e>(&self, entry: &'e Entry, ours: &Node) -> io::Result<Option<&'e Node>> {
        Ok(match &entry.inherited {
            Some(inherited) if self.has_inherited(entry) || inherited.same(ours)? => {
                Some(inherited)
            }
            _ => (!entry.base_unknown).then_some(&entry.before),
        })
    }
}

/// Runs are named by their place in the order of merging.
pub struct Conflict {
    pub path: PathBuf,
    pub reason: Reason,
    pub run: usize,
    pub other: Option<usize>,
    pub has_markers: bool,
}

pub struct Merger<'a> {
    /// Without one, each path is taken to be as the first run that changed it found it.
    disk: Option<&'a MergedFs>,
    strategy: Strategy,
    /// The renames of the runs that are merged so far.
    merged_moves: Moves,
    /// The paths that a run added and that were there already.
    taken: Vec<(PathBuf, usize)>,
    steps: BTreeMap<PathBuf, (Entry, usize)>,
    conflicts: Vec<Conflict>,
    marked: Vec<PathBuf>,
    has_followed: bool,
}

/// What to write.
#[derive(Default)]
pub struct Plan {
    /// Sorted by path. Each `before` is what is there now, and differs from its `after`.
    pub steps: Vec<Entry>,
    /// The run that each step comes from.
    pub runs: Vec<usize>,
    pub conflicts: Vec<Conflict>,
    /// Files with conflict markers.
    pub marked: Vec<PathBuf>,
    /// Some change followed a rename, which it may take the run's base to find again.
    pub has_followed: bool,
}

impl<'a> Merger<'a> {
    pub fn new(disk: Option<&'a MergedFs>, strategy: Strategy) -> Self {
        let (merged_moves, taken, steps, conflicts, marked) = Default::default();
        Self { disk, strategy, merged_moves, taken, steps, conflicts, marked, has_followed: false }
    }

    /// Merges one run's sorted `entries` in.
    pub fn add(&mut self, run: usize, entries: &[Entry]) -> io::Result<()> {
        self.add_from(None, run, entries)
    }

    /// As [`add`](Self::add), and with an `origin` it follows the host's renames too.
    pub fn add_from(
        &mut self,
        origin: Option<&Origin>,
        index: usize,
        entries: &[Entry],
    ) -> io::Result<()> {
        let (host_moves, folders, relocated) = Default::default();
        let has_disk = self.disk.is_some();
        let run = RunChanges { index, entries, has_disk, origin, host_moves, folders, relocated };
        let mut done = HashSet::new();
        for (target, from) in entries.iter().filter_map(|it| Some((it, it.from.as_ref()?))) {
            if let Ok(source) = position(entries, from)
                && self.merge_rename(&run, &entries[source], target).map_err(at(from))?
            {
                done.extend([from, &target.path]);
            }
        }
        for entry in entries.iter().filter(|entry| !done.contains(&entry.path)) {
            self.add_entry(&run, entry).map_err(at(&entry.path))?;
        }
        self.merged_moves.add(entries);
        self.mark_relocated(&run)
    }

    fn add_entry(&mut self, run: &RunChanges, entry: &Entry) -> io::Result<()> {
        let ours = self.current(entry)?;
        if !ours.exists()
            && !self.strategy.is_strict
            && let Some(base) = run.base_of(entry, &ours)?
            && self.follow(run, entry, base)?
        {
            return Ok(());
        }
        self.merge_entry(run, entry, ours)
    }

    fn merge_entry(&mut self, run: &RunChanges, entry: &Entry, ours: Node) -> io::Result<()> {
        if entry.is_addition() && ours.exists() {
            self.taken.push((entry.path.clone(), run.index));
        }
        if self.is_untouched(entry, &ours)? {
            // The stored copy saves reading the file again, and copying it for `undo`.
            self.set(run.index, entry, ours, entry.after.clone()).before = entry.before.clone();
            return Ok(());
        }
        let is_folder = ours.is_folder() && entry.before.is_folder();
        let merged = if self.strategy.is_strict
            && !(is_folder || ours.same(&entry.before)? || ours.same(&entry.after)?)
        {
            Merged::Conflict(Reason::EditedSince, None)
        } else {
            merge(run.base_of(entry, &ours)?, &ours, &entry.after, self.keep(&entry.path, &ours))?
        };
        let merged = match merged {
            Merged::Clean(result) if entry.is_unresolved && self.disk.is_some() => {
                Merged::Conflict(Reason::Unresolved, Some(result))
            }
            other => other,
        };
        if let Some(result) = self.settle(run, entry, merged) {
            self.set(run.index, entry, ours, result);
        }
        Ok(())
    }

    /// What becomes of the lines that conflict at `path`, which holds `ours`.
    fn keep(&self, path: &Path, ours: &Node) -> Keep {
        match self.strategy.prefer {
            _ if ours.is_leaf()
                && self.disk.is_some_and(|disk| attributes::is_union(disk, path)) =>
            {
                Keep::Both
            }
            Some(side) if !self.strategy.markers => Keep::One(side),
            _ => Keep::Marked,
        }
    }

    /// What the strategy makes of `merged`. `None` leaves the path as it is, maybe as a conflict.
    fn settle(&mut self, run: &RunChanges, entry: &Entry, merged: Merged) -> Option<Node> {
        match (merged, self.strategy.prefer) {
            (Merged::Clean(result), _) => Some(result),
            (Merged::Conflict(_, Some(marked)), _) if self.strategy.markers => {
                self.marked.push(entry.path.clone());
                Some(marked)
            }
            (Merged::Conflict(..), Some(Side::Ours)) => None,
            (Merged::Conflict(..), Some(Side::Theirs)) => Some(entry.after.clone()),
            (Merged::Conflict(reason, marked), None) => {
                let (path, has_markers) = (entry.path.clone(), marked.is_some());
                let other = self.steps.get(&path).map(|&(_, other)| other);
                self.conflicts.push(Conflict { path, reason, run: run.index, other, has_markers });
                None
            }
        }
    }

    /// Whether `ours` is a file on the disk, and still what the run found.
    fn is_untouched(&self, entry: &Entry, ours: &Node) -> io::Result<bool> {
        let is_on_disk = ours.live().is_some() && !self.steps.contains_key(&entry.path);
        Ok(is_on_disk && entry.has_plain_base() && ours.same(&entry.before)?)
    }

    fn current(&self, entry: &Entry) -> io::Result<Node> {
        match (self.steps.get(&entry.path), self.disk) {
            (Some((step, _)), _) => Ok(step.after.clone()),
            (None, Some(disk)) => disk.node(&entry.path),
            (None, None) => Ok(entry.before.clone()),
        }
    }

    fn set(&mut self, run: usize, entry: &Entry, ours: Node, result: Node) -> &mut Entry {
        let found = ours.live().map(|file| file.status);
        let first = || (Entry { found, ..Entry::new(entry.path.clone(), ours, Node::Absent) }, run);
        let (step, owner) = self.steps.entry(entry.path.clone()).or_insert_with(first);
        (step.after, *owner) = (result, run);
        step.sensitive |= entry.sensitive;
        step.base_unknown |= entry.base_unknown && self.disk.is_none();
        step.from = entry.from.clone().or(step.from.take());
        step
    }

    pub fn finish(mut self) -> io::Result<Plan> {
        if let Some(disk) = self.disk {
            self.find_places(disk)?;
        }
        let Self { conflicts, marked, has_followed, .. } = self;
        let mut plan = Plan { conflicts, marked, has_followed, ..Plan::default() };
        for (step, run) in self.steps.into_values() {
            if !step.before.same(&step.after).map_err(at(&step.path))? {
                plan.steps.push(step);
                plan.runs.push(run);
            }
        }
        Ok(plan)
    }
}
