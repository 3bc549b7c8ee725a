//! Makes sure that each merged path has a place: a folder above it, and a name of its own.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::Path;

use super::spelling::Spelling;
use super::{Conflict, Merger, Reason, Side};
use crate::entry::Entry;
use crate::node::Node;
use crate::view::MergedFs;

impl Merger<'_> {
    pub(super) fn find_places(&mut self, disk: &MergedFs) -> io::Result<()> {
        self.mind_letter_case(Spelling::new(disk))?;
        self.provide_folders(disk)?;
        self.keep_folders_in_use(disk)
    }

    /// Where letter case does not count, both names of a rename can lead to one file. The new name
    /// then looks written already, and deleting the old one would delete the only copy.
    fn mind_letter_case(&mut self, mut spelling: Spelling) -> io::Result<()> {
        if self.taken.is_empty() {
            return Ok(());
        }
        for (path, run) in std::mem::take(&mut self.taken) {
            if spelling.is_alias(&path)? {
                self.conflicts.retain(|conflict| conflict.path != path);
                let reason = Reason::OtherSpelling;
                self.conflicts.push(Conflict {
                    path,
                    reason,
                    run,
                    other: None,
                    has_markers: false,
                });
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
    fn provide_folders(&mut self, disk: &MergedFs) -> io::Result<()> {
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
    fn keep_folders_in_use(&mut self, disk: &MergedFs) -> io::Result<()> {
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
            self.conflicts.push(Conflict {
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
    use super::*;
    use crate::folder::Folder;
    use crate::merge::{Plan, Strategy};
    use crate::view::LayerStack;

    /// Plans `mv a A` in a folder where both names lead to a file and only `listed` is listed.
    fn rename_case(listed: &str) -> Plan {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        ["a", "A"].iter().for_each(|name| std::fs::write(top.join(name), "text").unwrap());
        let disk = MergedFs(vec![LayerStack::live(&top, Folder::open(&top).unwrap())]);
        let file = disk.node(&top.join("a")).unwrap();
        let added = Entry::new(top.join("A"), Node::Absent, file.clone());
        let mut merger = Merger::new(Some(&disk), Strategy::default());
        merger.add(0, &[added, Entry::new(top.join("a"), file, Node::Absent)]).unwrap();
        let mut spelling = Spelling::new(&disk);
        spelling.listed.insert(top, [listed.into()].into());
        merger.mind_letter_case(spelling).unwrap();
        merger.finish().unwrap()
    }

    #[test]
    fn a_change_of_letter_case_never_deletes_the_only_copy() {
        assert_eq!(rename_case("a").conflicts[0].reason, Reason::OtherSpelling);
        let after_renaming_by_hand = rename_case("A");
        assert!(after_renaming_by_hand.conflicts.is_empty());
        assert!(after_renaming_by_hand.steps.is_empty());
    }
}
