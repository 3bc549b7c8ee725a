//! One changed path.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use subjail_base::{Category, Change, ChangeKind};

use super::folder::Status;
use super::host_names::category;
use super::node::Node;

#[derive(Clone, Default)]
pub struct Entry {
    /// Absolute.
    pub path: PathBuf,
    pub before: Node,
    pub after: Node,
    /// What the run began with, where a `--from` run had changed `before`.
    pub inherited: Option<Node>,
    /// An apply has written `inherited` to the files. This is not stored.
    pub has_inherited: bool,
    /// The deleted path that this added one was moved from.
    pub from: Option<PathBuf>,
    /// `before` is what the host held at the end of the run, and not at its start.
    pub base_unknown: bool,
    pub ignored: bool,
    pub sensitive: bool,
    /// The run put `before` back, so this matters only where its `--from` runs are applied.
    pub reverted: bool,
    /// The run was given conflict markers here, and left some. This is not stored.
    pub is_unresolved: bool,
    /// In a plan, the file that `before` stands for, as the merge found it. This is not stored.
    pub found: Option<Status>,
}

impl Entry {
    pub fn new(path: PathBuf, before: Node, after: Node) -> Self {
        Self { path, before, after, ..Self::default() }
    }

    /// Whether `before` is all that there is to know of what the run began with.
    pub fn has_plain_base(&self) -> bool {
        !self.base_unknown && !self.is_unresolved && self.inherited.is_none()
    }

    pub fn is_addition(&self) -> bool {
        !self.before.exists() && self.after.exists()
    }

    pub fn is_deletion(&self) -> bool {
        self.before.exists() && !self.after.exists()
    }
}

/// Where `path` is in `entries`, which are sorted by path, or else where it would go.
pub fn position(entries: &[Entry], path: &Path) -> Result<usize, usize> {
    entries.binary_search_by(|entry| entry.path.as_path().cmp(path))
}

/// A change as people count them: a rename is one, and a folder that holds changes is none.
pub struct Shown<'a> {
    pub entry: &'a Entry,
    /// The deletion that is the other half of a rename.
    pub source: Option<&'a Entry>,
}

/// `entries`, which are sorted by path, as people count them.
pub fn shown(entries: &[Entry]) -> Vec<Shown<'_>> {
    let source = |entry: &Entry| {
        let from = entry.from.as_ref().filter(|_| entry.is_addition())?;
        let found = position(entries, from).ok()?;
        Some(&entries[found]).filter(|source| source.is_deletion())
    };
    let moved: HashSet<&Path> = entries.iter().filter_map(source).map(|it| &*it.path).collect();
    let is_implied = |index: usize, entry: &Entry| {
        let holds_more = entries.get(index + 1).is_some_and(|it| it.path.starts_with(&entry.path));
        let is_folder = entry.before.is_folder() || entry.after.is_folder();
        holds_more && is_folder && (entry.is_addition() || entry.is_deletion())
    };
    let own = entries.iter().enumerate().filter(|&(index, entry)| {
        !entry.reverted && !is_implied(index, entry) && !moved.contains(&*entry.path)
    });
    own.map(|(_, entry)| Shown { entry, source: source(entry) }).collect()
}

impl<'a> Shown<'a> {
    /// The entry that holds the old path and content.
    pub fn old(&self) -> &'a Entry {
        self.source.unwrap_or(self.entry)
    }

    pub fn is_sensitive(&self) -> bool {
        self.entry.sensitive || self.old().sensitive
    }

    /// A sensitive change has none, since it is marked already.
    pub fn category(&self) -> Option<Category> {
        let is_file = self.entry.before.is_leaf() || self.entry.after.is_leaf();
        let paths = [&self.entry.path, &self.old().path].into_iter();
        paths.filter(|_| is_file && !self.is_sensitive()).find_map(|path| category(path))
    }

    pub fn is_base_unknown(&self) -> bool {
        self.entry.base_unknown || self.old().base_unknown
    }

    pub fn kind(&self) -> ChangeKind {
        match self.entry {
            _ if self.source.is_some() => ChangeKind::Renamed,
            entry if entry.is_addition() => ChangeKind::Added,
            entry if entry.is_deletion() => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        }
    }
}

pub fn describe(entries: &[Entry], workspace: &Path) -> Vec<Change> {
    let describe = |change: Shown| Change {
        path: name_in(workspace, &change.entry.path),
        kind: change.kind(),
        from: change.source.map(|source| name_in(workspace, &source.path)),
        sensitive: change.is_sensitive(),
        category: change.category(),
        base_unknown: change.is_base_unknown(),
    };
    shown(entries).into_iter().map(describe).collect()
}

/// `path` as a report names it.
pub fn name_in(workspace: &Path, path: &Path) -> String {
    let name = path.strip_prefix(workspace).unwrap_or(path).to_string_lossy();
    if name.is_empty() { ".".into() } else { name.into() }
}
