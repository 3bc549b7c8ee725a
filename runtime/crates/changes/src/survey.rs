//! Scans every root of a run, and marks what only the whole shows: renames and sensitive changes.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::folder::Folder;
use super::ignore::Rules;
use super::run_layers::{RunLayers, Stack};
use super::scan::{Findings, Scanner};
use super::view::LayerStack;
use super::{renames, sensitive};
use crate::repository::Repository;

impl RunLayers<'_> {
    /// Everything but what ignored folders hold.
    pub fn survey(&self) -> io::Result<Findings> {
        let mut found = Findings::default();
        for (root, stack) in self.files() {
            let around = Repository::discover(&root.path).filter(|_| !root.is_private);
            let mut before = self.disk(|stack| stack.base.clone());
            for path in around.iter().flat_map(|it| [&it.top, &it.common_dir]) {
                if before.view(path).is_none() {
                    before
                        .0
                        .extend(Folder::open(path).map(|folder| LayerStack::live(path, folder)));
                }
            }
            let rules = Rules::starting_at(&before, &root.path, around.as_ref())?;
            if self.context.policy.workspace.starts_with(&root.path) {
                found.is_sha256 = rules.checkout.as_ref().is_some_and(|it| it.hash_bytes == 32);
            }
            Scanner::new(self.context, root, stack, &before).scan(rules, &mut found)?;
        }
        // A moved folder can hold tracked files under an ignore rule.
        let deleted = found.entries.iter().filter(|it| it.is_deletion() && it.before.is_folder());
        let names: HashSet<_> =
            deleted.filter_map(|it| Some(it.path.file_name()?.to_owned())).collect();
        let is_moved = |path: &mut PathBuf| path.file_name().is_some_and(|it| names.contains(it));
        let moved: Vec<_> = found.ignored.extract_if(.., is_moved).collect();
        self.expand(moved.iter().map(PathBuf::as_path), &mut found)?;
        self.finish(&mut found)?;
        Ok(found)
    }

    /// What the ignored `folders` hold.
    pub fn survey_ignored<'p>(
        &self,
        folders: impl Iterator<Item = &'p Path>,
    ) -> io::Result<Findings> {
        let mut found = Findings::default();
        self.expand(folders, &mut found)?;
        self.finish(&mut found)?;
        Ok(found)
    }

    fn expand<'p>(
        &self,
        folders: impl Iterator<Item = &'p Path>,
        found: &mut Findings,
    ) -> io::Result<()> {
        let before = self.disk(|stack| stack.base.clone());
        for folder in folders {
            for (root, stack) in self.files().filter(|(root, _)| folder.starts_with(&root.path)) {
                Scanner::new(self.context, root, stack, &before).expand(folder, found)?;
            }
        }
        Ok(())
    }

    fn finish(&self, found: &mut Findings) -> io::Result<()> {
        let entries = &mut found.entries;
        if entries.is_empty() {
            return Ok(());
        }
        entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        renames::detect(entries)?;
        let deleted = entries.iter().filter(|it| it.is_deletion() && it.before.is_leaf()).count();
        // A file that was moved and then rewritten looks like an orphan too.
        if deleted == entries.iter().filter(|entry| entry.from.is_some()).count() {
            let orphans: HashSet<_> = found.orphans.iter().collect();
            for entry in entries.iter_mut().filter(|entry| entry.from.is_none()) {
                entry.base_unknown |= orphans.contains(&entry.path);
            }
        }
        let (after, policy) = (self.disk(Stack::all), &self.context.policy);
        let inside = policy.write.iter().chain([&*policy.workspace]).collect();
        for (root, _) in self.files() {
            sensitive::mark(entries, &root.path, &after, &inside, &found.hooks)?;
        }
        Ok(())
    }
}
