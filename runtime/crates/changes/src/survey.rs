//! Scans every root of a run, and marks what only the whole shows: renames and sensitive changes.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use subjail_policy::PathSet;

use super::entry::Entry;
use super::ignore::Rules;
use super::run_layers::{RunLayers, Stack};
use super::scan::{Findings, Scanner};
use super::{renames, sensitive};

impl RunLayers<'_> {
    /// Everything but what ignored folders hold.
    pub fn survey(&self) -> io::Result<Findings> {
        let mut found = Findings::default();
        for (root, stack) in self.files() {
            let mut before = self.disk(|stack| stack.base.clone());
            let rules =
                Rules::of_root(&mut before, root, self.context.staging.repository.as_ref())?;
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
        drop_emptied_folders(entries, &found.forbidden);
        renames::detect(entries)?;
        sensitive::mark(entries, self.context, &self.disk(Stack::all))
    }
}

/// A new folder is no change if all that the run put in it is `forbidden`.
fn drop_emptied_folders(entries: &mut Vec<Entry>, forbidden: &PathSet) {
    if forbidden.is_empty() {
        return;
    }
    let mut kept: Vec<Entry> = Vec::with_capacity(entries.len());
    for entry in entries.drain(..).rev() {
        let is_emptied = entry.is_addition()
            && entry.inherited.is_none()
            && forbidden.beneath(&entry.path).next().is_some()
            && kept.last().is_none_or(|next| !next.path.starts_with(&entry.path));
        kept.extend((!is_emptied).then_some(entry));
    }
    entries.extend(kept.into_iter().rev());
}
