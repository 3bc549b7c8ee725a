//! Fits the changes of one run or several to the files as they are now. Nothing is written.

mod placement;
mod resolve;
mod spelling;

pub use resolve::has_markers;
pub use resolve::{Reason, Side};

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::folder::at;
use super::node::Node;
use super::view::MergedFs;
use resolve::{Merged, merge};

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Strategy {
    pub markers: bool,
    pub prefer: Option<Side>,
    /// Merge nothing: a path must be exactly as it was.
    pub is_strict: bool,
}

impl Strategy {
    /// Who wins a conflict between lines, if it is not to be marked.
    fn side_for_lines(self) -> Option<Side> {
        self.prefer.filter(|_| !self.markers)
    }
}

/// Where a file went.
#[derive(Clone)]
pub struct Move {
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

/// Looks an old path up among the renames of earlier applies.
pub type Moves<'a> = Box<dyn Fn(&Path) -> Option<Move> + 'a>;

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
    pub applied_moves: Option<Moves<'a>>,
    /// The renames of the runs that are merged so far.
    merged_moves: HashMap<PathBuf, Move>,
    /// The paths that a run added and that were there already.
    taken: Vec<(PathBuf, usize)>,
    steps: BTreeMap<PathBuf, (Entry, usize)>,
    conflicts: Vec<Conflict>,
    marked: Vec<PathBuf>,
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
}

impl<'a> Merger<'a> {
    pub fn new(disk: Option<&'a MergedFs>, strategy: Strategy) -> Self {
        let (applied_moves, merged_moves, taken, steps, conflicts, marked) = Default::default();
        Self { disk, strategy, applied_moves, merged_moves, taken, steps, conflicts, marked }
    }

    /// Merges one run's sorted `entries` in. `has_inherited` says that the runs which it started
    /// from are already applied.
    pub fn add(&mut self, run: usize, entries: &[Entry], has_inherited: bool) -> io::Result<()> {
        let mut done = HashSet::new();
        for (target, from) in entries.iter().filter_map(|it| Some((it, it.from.as_ref()?))) {
            if let Ok(source) = entries.binary_search_by(|entry| entry.path.cmp(from))
                && self.follow_rename(run, &entries[source], target)?
            {
                done.extend([from, &target.path]);
            }
        }
        for entry in entries.iter().filter(|entry| !done.contains(&entry.path)) {
            self.add_entry(run, entry, has_inherited).map_err(at(&entry.path))?;
        }
        self.merged_moves.extend(Move::among(entries));
        Ok(())
    }

    /// An edit to a file that is gone, as an edit to the name that other runs gave it.
    fn redirect(&self, entry: &Entry) -> io::Result<Option<Entry>> {
        let is_file = |node: &Node| matches!(node, Node::File(..));
        if entry.base_unknown || !is_file(&entry.before) || !is_file(&entry.after) {
            return Ok(None);
        }
        let (mut moved, mut seen) = (entry.clone(), HashSet::new());
        let follow = |path: &Path| {
            self.merged_moves.get(path).cloned().or_else(|| self.applied_moves.as_ref()?(path))
        };
        while seen.insert(moved.path.clone())
            && let Some(next) = follow(&moved.path)
        {
            (moved.path, moved.sensitive) = (next.to, entry.sensitive || next.is_sensitive);
            if is_file(&self.current(&moved)?) {
                return Ok(Some(moved));
            }
        }
        Ok(None)
    }

    /// Carries edits made to a file's old name over to its new one.
    fn follow_rename(&mut self, run: usize, source: &Entry, target: &Entry) -> io::Result<bool> {
        let (old, new) = (self.current(source)?, self.current(target)?);
        if self.strategy.is_strict || !source.has_plain_base() || !target.has_plain_base() {
            return Ok(false);
        }
        if new.exists() || !matches!(old, Node::File(..)) {
            return Ok(false);
        }
        let side = self.strategy.side_for_lines();
        let moved = match merge(Some(&source.before), &old, &target.after, side)? {
            Merged::Clean(moved) => moved,
            Merged::Conflict(_, Some(marked)) if self.strategy.markers => {
                self.marked.push(target.path.clone());
                marked
            }
            Merged::Conflict(..) => return Ok(false),
        };
        self.set(run, source, old, Node::Absent);
        self.set(run, target, new, moved);
        Ok(true)
    }

    fn add_entry(&mut self, run: usize, entry: &Entry, has_inherited: bool) -> io::Result<()> {
        let ours = self.current(entry)?;
        if !ours.exists()
            && let Some(moved) = self.redirect(entry)?
        {
            return self.add_entry(run, &moved, has_inherited);
        }
        if entry.is_addition() && ours.exists() {
            self.taken.push((entry.path.clone(), run));
        }
        if self.is_untouched(entry, &ours)? {
            // The stored copy saves reading the file again, and copying it for `undo`.
            self.set(run, entry, ours, entry.after.clone()).before = entry.before.clone();
            return Ok(());
        }
        let base = match &entry.inherited {
            Some(inherited) if has_inherited || inherited.same(&ours)? => Some(inherited),
            _ => (!entry.base_unknown).then_some(&entry.before),
        };
        let is_folder = ours.is_folder() && entry.before.is_folder();
        let merged = if self.strategy.is_strict
            && !(is_folder || ours.same(&entry.before)? || ours.same(&entry.after)?)
        {
            Merged::Conflict(Reason::EditedSince, None)
        } else {
            merge(base, &ours, &entry.after, self.strategy.side_for_lines())?
        };
        let merged = match merged {
            Merged::Clean(result) if entry.is_unresolved && self.disk.is_some() => {
                Merged::Conflict(Reason::Unresolved, Some(result))
            }
            other => other,
        };
        let result = match (merged, self.strategy.prefer) {
            (Merged::Clean(result), _) => result,
            (Merged::Conflict(_, Some(marked)), _) if self.strategy.markers => {
                self.marked.push(entry.path.clone());
                marked
            }
            (Merged::Conflict(..), Some(Side::Ours)) => return Ok(()),
            (Merged::Conflict(..), Some(Side::Theirs)) => entry.after.clone(),
            (Merged::Conflict(reason, marked), None) => {
                let (path, has_markers) = (entry.path.clone(), marked.is_some());
                let other = self.steps.get(&path).map(|&(_, other)| other);
                self.conflicts.push(Conflict { path, reason, run, other, has_markers });
                return Ok(());
            }
        };
        self.set(run, entry, ours, result);
        Ok(())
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
        let mut plan = Plan { conflicts: self.conflicts, marked: self.marked, ..Plan::default() };
        for (step, run) in self.steps.into_values() {
            if !step.before.same(&step.after).map_err(at(&step.path))? {
                plan.steps.push(step);
                plan.runs.push(run);
            }
        }
        Ok(plan)
    }
}
