//! Follows the other side's renames, and carries its edits through a run's own.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::resolve::{Merged, merge};
use super::{Merger, Moves, Reason, RunChanges, Side};
use crate::entry::{Entry, position};
use crate::node::Node;
use crate::sensitive;

impl Merger<'_> {
    /// Looks `path` up among the renames of the runs that are merged, and then among the host's.
    fn look_up(
        &self,
        run: &RunChanges,
        find: impl Fn(&Moves) -> Option<&PathBuf>,
    ) -> Option<PathBuf> {
        let on_host = || {
            let (mut moves, origin, disk) = (Moves::default(), run.origin?, self.disk?);
            (origin.add_applied)(&mut moves);
            if origin.has_base
                && let Err(error) = moves.add_since_base(origin.context, disk)
            {
                log::debug!("the host's renames are not followed: {error}");
            }
            Some(moves)
        };
        let found = find(&self.merged_moves);
        found.or_else(|| find(run.host_moves.get_or_init(on_host).as_ref()?)).cloned()
    }

    /// What `path` holds in the merge so far. Without a disk, `None` if no run has touched it.
    fn known(&self, path: &Path) -> io::Result<Option<Node>> {
        match (self.steps.get(path), self.disk.filter(|disk| disk.view(path).is_some())) {
            (Some((step, _)), _) => Ok(Some(step.after.clone())),
            (None, disk) => disk.map(|disk| disk.node(path)).transpose(),
        }
    }

    /// Goes from one name of `path` to the next, until one holds something.
    fn trace(
        &self,
        path: &Path,
        next: impl Fn(&Path) -> Option<PathBuf>,
    ) -> io::Result<Option<PathBuf>> {
        let (mut path, mut seen) = (path.to_owned(), HashSet::new());
        while let Some(moved) = next(&path).filter(|moved| seen.insert(moved.clone())) {
            if self.known(&moved)?.is_some_and(|node| node.exists()) {
                return Ok(Some(moved));
            }
            path = moved;
        }
        Ok(None)
    }

    /// Where `path` belongs if the other side renamed a folder above it, and the run did not.
    fn in_moved_folder(&self, run: &RunChanges, path: &Path) -> io::Result<Option<PathBuf>> {
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
        if let Some(known) = run.folders.borrow().get(parent) {
            return Ok(known.as_ref().map(|folder| folder.join(name)));
        }
        let mut moved = None;
        if self.known(parent)?.is_some_and(|node| !node.exists()) {
            let own = position(run.entries, parent).ok().map(|index| &run.entries[index]);
            if own.is_none_or(|it| !it.is_addition() && !it.is_deletion()) {
                moved = self.trace(parent, |old| self.look_up(run, |it| it.folders.get(old)))?;
            }
            if moved.is_none() {
                moved = self.in_moved_folder(run, parent)?;
            }
        }
        run.folders.borrow_mut().insert(parent.to_owned(), moved.clone());
        Ok(moved.map(|folder| folder.join(name)))
    }

    /// Where the entry `path`, which the run found and which is now missing, has gone.
    fn find_moved(&self, run: &RunChanges, path: &Path, was: &Node) -> io::Result<Option<Moved>> {
        let by_folder = self.in_moved_folder(run, path)?;
        let mut by_file = None;
        if matches!(was, Node::File(..)) {
            by_file = self.trace(path, |old| self.look_up(run, |it| it.files.get(old)))?;
        }
        Ok(match (by_file, by_folder) {
            (Some(to), by_folder) => {
                Some(Moved { is_own_move: Some(&to) != by_folder.as_ref(), to })
            }
            (None, Some(to)) if self.known(&to)?.is_some_and(|node| node.exists()) => {
                Some(Moved { to, is_own_move: false })
            }
            _ => None,
        })
    }

    /// Marks the steps that are sensitive under the names that they followed a file to.
    pub(super) fn mark_relocated(&mut self, run: &RunChanges) -> io::Result<()> {
        let mut entries = run.relocated.take();
        let (Some(origin), Some(disk), false) = (run.origin, self.disk, entries.is_empty()) else {
            return Ok(());
        };
        self.has_followed = true;
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        sensitive::mark(&mut entries, origin.context, disk)?;
        // A relative link may lead anywhere from its new place.
        for entry in entries.iter().filter(|it| it.sensitive || matches!(it.after, Node::Link(_))) {
            self.steps.entry(entry.path.clone()).and_modify(|(step, _)| step.sensitive = true);
        }
        Ok(())
    }

    /// Merges an entry whose path holds nothing now into the place that it was moved to. `base` is
    /// what the run began with. Returns false if it was not moved.
    pub(super) fn follow(
        &mut self,
        run: &RunChanges,
        entry: &Entry,
        base: &Node,
    ) -> io::Result<bool> {
        let moved = match base.exists() {
            true => self.find_moved(run, &entry.path, base)?,
            false if !entry.after.exists() => None,
            false => {
                self.in_moved_folder(run, &entry.path)?.map(|to| Moved { to, is_own_move: false })
            }
        };
        // Where the run has an entry of its own for that path, that one is merged there.
        let Some(moved) = moved.filter(|it| position(run.entries, &it.to).is_err()) else {
            return Ok(false);
        };
        let entry = run.relocate(entry, moved.to);
        let ours = self.current(&entry)?;
        if moved.is_own_move && !entry.after.exists() {
            if let Some(result) = self.settle(run, &entry, Merged::Conflict(Reason::Renamed, None))
            {
                self.set(run.index, &entry, ours, result);
            }
        } else {
            self.merge_entry(run, &entry, ours)?;
        }
        Ok(true)
    }

    /// Merges both halves of a run's rename. Returns false if they must be merged one by one.
    pub(super) fn merge_rename(
        &mut self,
        run: &RunChanges,
        source: &Entry,
        target: &Entry,
    ) -> io::Result<bool> {
        // A `--from` run may have made the rename, and be applied already.
        let base = run.base_of(source, &self.current(source)?)?;
        let was_there = run.base_of(target, &self.current(target)?)?.is_none_or(Node::exists);
        let is_plain = !self.strategy.is_strict && !target.is_unresolved && !was_there;
        if !is_plain
            || base.is_some_and(|base| !matches!(base, Node::File(..))) && run.has_inherited(source)
        {
            return Ok(false);
        }
        let base = base.map(|base| if base.exists() { base } else { &source.before });
        let (mut source, mut target) = (source.clone(), target.clone());
        if let Some(path) = self.in_moved_folder(run, &target.path)? {
            target = run.relocate(&target, path);
        }
        let mut was_renamed_too = false;
        if !self.current(&source)?.exists()
            && let Some(moved) = self.find_moved(run, &source.path, &source.before)?
        {
            was_renamed_too = moved.is_own_move;
            source = run.relocate(&source, moved.to);
        }
        let (old, new) = (self.current(&source)?, self.current(&target)?);
        let is_same_place = source.path == target.path;
        if new.exists() && !is_same_place || old.exists() && !matches!(old, Node::File(..)) {
            return Ok(false);
        }
        // The file keeps the other side's name if the two agree on it, or if that side is to win.
        let stays = is_same_place || was_renamed_too && self.strategy.prefer == Some(Side::Ours);
        let merged = if !old.exists() {
            Merged::Conflict(Reason::Deleted, None)
        } else if was_renamed_too && !stays && self.strategy.prefer.is_none() {
            Merged::Conflict(Reason::Renamed, None)
        } else {
            merge(base, &old, &target.after, self.keep(&target.path, &old))?
        };
        target.from = (!stays).then(|| source.path.clone());
        if stays {
            target = run.relocate(&target, source.path.clone());
        }
        let is_kept = old.exists() && self.strategy.prefer == Some(Side::Ours);
        let Some(result) = self.settle(run, &target, merged).or(is_kept.then(|| old.clone()))
        else {
            return Ok(true);
        };
        if stays {
            self.set(run.index, &target, old, result);
        } else {
            self.set(run.index, &source, old, Node::Absent);
            self.set(run.index, &target, new, result);
        }
        Ok(true)
    }
}

impl RunChanges<'_> {
    /// `entry` as a change to another path.
    fn relocate(&self, entry: &Entry, path: PathBuf) -> Entry {
        let moved = Entry { path, ..entry.clone() };
        self.relocated.borrow_mut().push(moved.clone());
        moved
    }
}

struct Moved {
    to: PathBuf,
    /// It did not just go with its folder.
    is_own_move: bool,
}
