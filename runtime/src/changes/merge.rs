//! Fits the changes of one run or several to the files as they are now. Nothing is written.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::folder::at;
use super::node::Node;
use super::resolve::{Merged, Reason, merge};
use super::view::Disk;

/// Whose version to take where two conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    /// The workspace's, or an earlier run's.
    Ours,
    /// The run's.
    Theirs,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Strategy {
    pub markers: bool,
    pub prefer: Option<Side>,
    /// Merge nothing: a path must be exactly as it was.
    pub is_strict: bool,
}

/// Runs are named by their place in the order of merging.
pub(crate) struct Clash {
    pub path: PathBuf,
    pub reason: Reason,
    pub run: usize,
    pub other: Option<usize>,
    pub has_markers: bool,
}

pub(crate) struct Merger<'a> {
    /// Without one, each path is taken to be as the first run that changed it found it.
    disk: Option<&'a Disk>,
    strategy: Strategy,
    steps: BTreeMap<PathBuf, (Entry, usize)>,
    clashes: Vec<Clash>,
    marked: Vec<PathBuf>,
}

/// What to write.
#[derive(Default)]
pub(crate) struct Plan {
    /// Sorted by path. Each `before` is what is there now, and differs from its `after`.
    pub steps: Vec<Entry>,
    /// The run that each step comes from.
    pub runs: Vec<usize>,
    pub clashes: Vec<Clash>,
    /// Files with conflict markers.
    pub marked: Vec<PathBuf>,
}

impl<'a> Merger<'a> {
    pub fn new(disk: Option<&'a Disk>, strategy: Strategy) -> Self {
        Self { disk, strategy, steps: BTreeMap::new(), clashes: Vec::new(), marked: Vec::new() }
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
        Ok(())
    }

    /// Carries edits made to a file's old name over to its new one.
    fn follow_rename(&mut self, run: usize, source: &Entry, target: &Entry) -> io::Result<bool> {
        let (old, new) = (self.current(source)?, self.current(target)?);
        let is_plain = |entry: &Entry| !entry.base_unknown && entry.inherited.is_none();
        if self.strategy.is_strict || !is_plain(source) || !is_plain(target) {
            return Ok(false);
        }
        if new.exists() || !matches!(old, Node::File(..)) {
            return Ok(false);
        }
        let Merged::Clean(moved) = merge(Some(&source.before), &old, &target.after)? else {
            return Ok(false);
        };
        self.set(run, source, old, Node::Absent);
        self.set(run, target, new, moved);
        Ok(true)
    }

    fn add_entry(&mut self, run: usize, entry: &Entry, has_inherited: bool) -> io::Result<()> {
        let ours = self.current(entry)?;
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
            merge(base, &ours, &entry.after)?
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
                self.clashes.push(Clash { path, reason, run, other, has_markers });
                return Ok(());
            }
        };
        self.set(run, entry, ours, result);
        Ok(())
    }

    fn current(&self, entry: &Entry) -> io::Result<Node> {
        match (self.steps.get(&entry.path), self.disk) {
            (Some((step, _)), _) => Ok(step.after.clone()),
            (None, Some(disk)) => disk.node(&entry.path),
            (None, None) => Ok(entry.before.clone()),
        }
    }

    fn set(&mut self, run: usize, entry: &Entry, ours: Node, result: Node) {
        let first = || (Entry::new(entry.path.clone(), ours, Node::Absent), run);
        let (step, owner) = self.steps.entry(entry.path.clone()).or_insert_with(first);
        (step.after, *owner) = (result, run);
        step.sensitive |= entry.sensitive;
        step.base_unknown |= entry.base_unknown && self.disk.is_none();
        step.from = entry.from.clone().or(step.from.take());
    }

    pub fn finish(mut self) -> io::Result<Plan> {
        if let Some(disk) = self.disk {
            self.provide_folders(disk)?;
            self.keep_folders_in_use(disk)?;
        }
        let mut plan = Plan { clashes: self.clashes, marked: self.marked, ..Plan::default() };
        for (step, run) in self.steps.into_values() {
            if !step.before.same(&step.after).map_err(at(&step.path))? {
                plan.steps.push(step);
                plan.runs.push(run);
            }
        }
        Ok(plan)
    }

    /// Brings back each missing folder that something is to be put in.
    fn provide_folders(&mut self, disk: &Disk) -> io::Result<()> {
        let kept = self.steps.values().filter(|(step, _)| step.after.exists());
        let kept: Vec<_> = kept.map(|(step, run)| (step.path.clone(), *run)).collect();
        let mut provided = BTreeSet::<&Path>::new();
        for (path, run) in &kept {
            let mut missing = Vec::new();
            let mut blocker = None;
            for folder in path.ancestors().skip(1).take_while(|it| disk.view(it).is_some()) {
                if provided.contains(folder) {
                    break;
                }
                let step = self.steps.get(folder);
                match step.map_or_else(|| disk.node(folder), |it| Ok(it.0.after.clone()))? {
                    Node::Absent => missing.push(folder),
                    Node::Folder(_) => break,
                    _ => {
                        blocker = Some(step.map(|&(_, other)| other));
                        break;
                    }
                }
            }
            if let Some(other) = blocker {
                self.block(path, Reason::NotAFolder, *run, other);
                continue;
            }
            provided.extend(path.parent());
            for folder in missing {
                let entry = Entry::new(folder.to_owned(), Node::Absent, Node::Absent);
                let earlier = self.steps.get(folder).map(|(step, _)| step.before.clone());
                let node = earlier.filter(Node::is_folder).unwrap_or(Node::Folder(0o755));
                self.set(*run, &entry, Node::Absent, node);
            }
        }
        Ok(())
    }

    /// A folder that is to go stays if it holds something that is not.
    fn keep_folders_in_use(&mut self, disk: &Disk) -> io::Result<()> {
        let going =
            self.steps.values().filter(|(it, _)| it.before.is_folder() && !it.after.is_folder());
        let going: Vec<_> =
            going.map(|(it, run)| (it.path.clone(), it.after.exists(), *run)).collect();
        for (path, is_replaced, run) in going.into_iter().rev() {
            let goes =
                |name| self.steps.get(&path.join(name)).is_some_and(|it| !it.0.after.exists());
            if disk.names(&path)?.into_iter().all(goes) {
                continue;
            }
            if is_replaced {
                self.block(&path, Reason::NotEmpty, run, None);
            }
            self.steps.remove(&path);
        }
        Ok(())
    }

    fn block(&mut self, path: &Path, reason: Reason, run: usize, other: Option<usize>) {
        self.steps.remove(path);
        if self.strategy.prefer != Some(Side::Ours) {
            let other = other.filter(|&other| other != run);
            self.clashes.push(Clash {
                path: path.to_owned(),
                reason,
                run,
                other,
                has_markers: false,
            });
        }
    }
}
