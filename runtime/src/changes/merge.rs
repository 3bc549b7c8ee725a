//! Fits the changes of one run or several to the files as they are now. Nothing is written.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use super::folder::at;
use super::moves::{Move, Moves};
use super::node::Node;
use super::resolve::{Merged, Reason, merge};
use super::spelling::Spelling;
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

impl Strategy {
    /// Who wins a conflict between lines, if it is not to be marked.
    fn side_for_lines(self) -> Option<Side> {
        self.prefer.filter(|_| !self.markers)
    }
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
    /// The renames of earlier applies.
    pub moves: Option<&'a Moves<'a>>,
    /// The renames of the runs that are merged so far.
    merged_moves: HashMap<PathBuf, Move>,
    /// The paths that a run added and that were there already.
    taken: Vec<(PathBuf, usize)>,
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
        let (moves, merged_moves, taken, steps, clashes, marked) = Default::default();
        Self { disk, strategy, moves, merged_moves, taken, steps, clashes, marked }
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
        while seen.insert(moved.path.clone())
            && let Some(next) =
                self.merged_moves.get(&moved.path).or_else(|| self.moves?.get(&moved.path))
        {
            (moved.path, moved.sensitive) = (next.to.clone(), entry.sensitive || next.is_sensitive);
            if is_file(&self.current(&moved)?) {
                return Ok(Some(moved));
            }
        }
        Ok(None)
    }

    /// Carries edits made to a file's old name over to its new one.
    fn follow_rename(&mut self, run: usize, source: &Entry, target: &Entry) -> io::Result<bool> {
        let (old, new) = (self.current(source)?, self.current(target)?);
        let is_plain = |entry: &Entry| {
            !entry.base_unknown && !entry.is_unresolved && entry.inherited.is_none()
        };
        if self.strategy.is_strict || !is_plain(source) || !is_plain(target) {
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
            self.mind_letter_case(Spelling::new(disk))?;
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

    /// Where letter case does not count, both names of a rename can lead to one file. The new name
    /// then looks written already, and deleting the old one would delete the only copy.
    fn mind_letter_case(&mut self, mut spelling: Spelling) -> io::Result<()> {
        if self.taken.is_empty() {
            return Ok(());
        }
        for (path, run) in std::mem::take(&mut self.taken) {
            if spelling.is_alias(&path)? {
                self.clashes.retain(|clash| clash.path != path);
                let reason = Reason::OtherSpelling;
                self.clashes.push(Clash { path, reason, run, other: None, has_markers: false });
            }
        }
        // Once the user has renamed it, the old name is as good as deleted.
        let mut renamed = HashSet::new();
        for (step, _) in self.steps.values().filter(|(step, _)| step.is_deletion()) {
            if spelling.is_alias(&step.path)? {
                renamed.insert(step.path.clone());
            }
        }
        let is_gone = |path: &Path| path.ancestors().any(|it| renamed.contains(it));
        self.steps.retain(|path, (step, _)| !(step.is_deletion() && is_gone(path)));
        Ok(())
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

#[cfg(test)]
mod tests {
    use super::super::folder::Folder;
    use super::super::view::View;
    use super::*;

    /// Plans `mv a A` in a folder where both names lead to a file and only `listed` is listed.
    fn rename_case(listed: &str) -> Plan {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        ["a", "A"].iter().for_each(|name| std::fs::write(top.join(name), "text").unwrap());
        let disk = Disk(vec![View::live(&top, Folder::open(&top).unwrap())]);
        let file = disk.node(&top.join("a")).unwrap();
        let added = Entry::new(top.join("A"), Node::Absent, file.clone());
        let mut merger = Merger::new(Some(&disk), Strategy::default());
        merger.add(0, &[added, Entry::new(top.join("a"), file, Node::Absent)], false).unwrap();
        let mut spelling = Spelling::new(&disk);
        spelling.listed.insert(top, [listed.into()].into());
        merger.mind_letter_case(spelling).unwrap();
        merger.finish().unwrap()
    }

    #[test]
    fn a_change_of_letter_case_never_deletes_the_only_copy() {
        assert_eq!(rename_case("a").clashes[0].reason, Reason::OtherSpelling);
        let after_renaming_by_hand = rename_case("A");
        assert!(after_renaming_by_hand.clashes.is_empty());
        assert!(after_renaming_by_hand.steps.is_empty());
    }
}
