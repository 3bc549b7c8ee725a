//! Where files and folders went, by the host's doing or by that of other runs.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use crate::entry::{Entry, position};
use crate::ignore::Rules;
use crate::node::Node;
use crate::renames;
use crate::repository::Repository;
use crate::run_layers::Context;
use crate::view::MergedFs;

/// New paths by old ones.
#[derive(Default)]
pub struct Moves {
    pub(super) files: HashMap<PathBuf, PathBuf>,
    pub(super) folders: HashMap<PathBuf, PathBuf>,
}

impl Moves {
    /// Adds the renames among the sorted `entries`. A folder has moved if it is gone and most of
    /// its files went to one new folder.
    pub fn add(&mut self, entries: &[Entry]) {
        let entry = |path: &Path| Some(&entries[position(entries, path).ok()?]);
        let is_gone =
            |path| entry(path).is_some_and(|it| it.before.is_folder() && it.is_deletion());
        let is_new = |path| entry(path).is_some_and(|it| it.after.is_folder() && it.is_addition());
        let mut votes = HashMap::<_, usize>::new();
        for (from, target) in entries.iter().filter_map(|it| Some((it.from.as_ref()?, it))) {
            // Empty files are all alike, so pairing them proves nothing.
            if !has_content(&target.after) {
                continue;
            }
            self.files.insert(from.clone(), target.path.clone());
            for (old, new) in from.ancestors().zip(target.path.ancestors()).skip(1) {
                if !is_gone(old) || !is_new(new) {
                    break;
                }
                *votes.entry((old, new)).or_default() += 1;
                if old.file_name() != new.file_name() {
                    break;
                }
            }
        }
        for ((old, new), votes) in votes {
            let first = position(entries, old).unwrap_or_default();
            let inside = entries[first..].iter().take_while(|it| it.path.starts_with(old));
            if 2 * votes > inside.filter(|it| has_content(&it.before)).count() {
                self.folders.insert(old.to_owned(), new.to_owned());
            }
        }
    }

    /// Adds what was renamed between the base of the run `context` and `now`.
    pub(super) fn add_since_base(&mut self, context: &Context, now: &MergedFs) -> io::Result<()> {
        let Some(base) = context.open_base()? else { return Ok(()) };
        let mut entries = Vec::new();
        for root in context.file_roots().filter(|root| now.view(&root.path).is_some()) {
            let rules =
                Rules::starting_at(now, &root.path, Repository::discover(&root.path).as_ref())?;
            let mut pending = vec![(root.path.clone(), rules)];
            while let Some((folder, rules)) = pending.pop() {
                for path in
                    base.names(&folder)?.union(&now.names(&folder)?).map(|it| folder.join(it))
                {
                    let entry = Entry::new(path.clone(), base.node(&path)?, now.node(&path)?);
                    let is_folder = entry.before.is_folder() || entry.after.is_folder();
                    // No edit may follow a file to a place that the run could not have written to.
                    let is_closed =
                        context.hides(&path) || context.policy.protects(&path, is_folder);
                    let is_ignored = rules.matches(&path, is_folder);
                    if is_closed
                        || path.ends_with(".git")
                        || is_ignored && (is_folder || entry.is_addition())
                    {
                        continue;
                    }
                    if is_folder {
                        pending.push((path.clone(), rules.enter(now, &path)?));
                    }
                    entries.extend((entry.is_addition() || entry.is_deletion()).then_some(entry));
                }
            }
        }
        entries.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        renames::detect(&mut entries)?;
        self.add(&entries);
        Ok(())
    }
}

fn has_content(node: &Node) -> bool {
    matches!(node, Node::File(_, content) if content.size() > 0)
}
