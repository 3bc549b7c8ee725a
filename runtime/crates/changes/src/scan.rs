//! Compares what a run left in one root with what was there, visiting only what it touched.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use subjail_base::LeftOut;
use subjail_policy::PathSet;

use super::entry::Entry;
use super::folder::at;
use super::ignore::Rules;
use super::node::Node;
use super::root::Root;
use super::run_layers::{Context, Stack};
use super::uncopied::Uncopied;
use super::view::{Found, LayerStack, MergedFs, Place};

/// What scans found.
#[derive(Default)]
pub(super) struct Findings {
    pub entries: Vec<Entry>,
    /// Ignored folders, which are not walked.
    pub ignored: Vec<PathBuf>,
    /// Folders that were not writable when the run found them.
    pub locked: Vec<PathBuf>,
    /// `.git` folders that were written to.
    pub git_dirs: Vec<PathBuf>,
    /// What the run changed against its restrictions.
    pub forbidden: PathSet,
    pub left_out: LeftOut,
    /// The workspace's repository names its objects by SHA-256.
    pub is_sha256: bool,
}

pub(super) struct Scanner<'a> {
    context: &'a Context,
    root: &'a Root,
    /// Everything that the jail saw, without its changes.
    disk: &'a MergedFs,
    fresh: LayerStack,
    base: LayerStack,
    /// What `--from` runs laid on `base`.
    start: Option<LayerStack>,
    uncopied: Uncopied<'a>,
    writable: PathSet,
    pending: Vec<Visit>,
}

/// A folder to look into.
#[derive(Default)]
struct Visit {
    path: PathBuf,
    /// The rules of the folder above; its own are added on arrival.
    rules: Rules,
    is_ignored: bool,
    /// Nothing in it is put off, because it was asked for or must make way for a file.
    is_forced: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(context: &'a Context, root: &'a Root, stack: &Stack, disk: &'a MergedFs) -> Self {
        Self {
            context,
            root,
            disk,
            fresh: LayerStack::partial(&root.path, &stack.fresh),
            base: LayerStack::whole(&root.path, &stack.base),
            start: root
                .inherits
                .then(|| LayerStack::partial(&root.path, &stack.fresh[stack.own..])),
            uncopied: Uncopied::new(root, &stack.base, context.staging.started),
            writable: context.policy.writable(),
            pending: Vec::new(),
        }
    }

    /// Scans the whole root, whose entries `rules` govern.
    pub fn scan(&mut self, rules: Rules, found: &mut Findings) -> io::Result<()> {
        let top = Visit { path: self.root.path.clone(), rules, ..Visit::default() };
        let (before, after) = (Node::Folder(self.root.mode), self.fresh.find(&top.path)?.node);
        if !before.same(&after)? && self.is_allowed(&top.path, true) {
            found.entries.push(Entry::new(top.path.clone(), before, after));
        }
        if self.root.mode & 0o300 != 0o300 {
            found.locked.push(top.path.clone());
        }
        self.pending.push(top);
        self.drain(found)
    }

    /// Scans an ignored folder that `scan` put off.
    pub fn expand(&mut self, path: &Path, found: &mut Findings) -> io::Result<()> {
        let parent = path.parent().unwrap_or(path);
        let visit =
            Visit { path: parent.into(), is_ignored: true, is_forced: true, ..Visit::default() };
        self.compare(&visit, &self.places(parent)?, path.to_owned(), found)?;
        self.drain(found)
    }

    fn places(&self, path: &Path) -> io::Result<Places> {
        let start = self.start.as_ref().map(|view| view.place(path)).transpose()?;
        Ok(Places { fresh: self.fresh.place(path)?, base: self.base.place(path)?, start })
    }

    fn drain(&mut self, found: &mut Findings) -> io::Result<()> {
        while let Some(mut visit) = self.pending.pop() {
            let places = self.places(&visit.path).map_err(at(&visit.path))?;
            if visit.path != self.root.path && !visit.is_forced {
                visit.rules = visit.rules.enter(self.disk, &visit.path)?;
            }
            let mut names = places.fresh.names()?;
            if places.fresh.is_sealed {
                for place in places.start.iter().chain([&places.base]) {
                    names.extend(place.names()?);
                }
            }
            for path in names.into_iter().map(|name| visit.path.join(name)) {
                self.compare(&visit, &places, path.clone(), found).map_err(at(&path))?;
            }
        }
        Ok(())
    }

    /// Records the change at `path`, and queues it if it is a folder to look into.
    fn compare(
        &mut self,
        visit: &Visit,
        places: &Places,
        path: PathBuf,
        found: &mut Findings,
    ) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default();
        let (mut before, after) = (places.base.find(name)?, places.fresh.find(name)?.node);
        let base_unknown = self.uncopied.rewind(&path, &mut before)?;
        let start = places.start.as_ref().map(|place| place.find(name)).transpose()?;
        // Where no `--from` run decided, the run began with `before`.
        let start = start.filter(|it| {
            it.source.is_some() || places.start.as_ref().is_some_and(|it| it.is_sealed)
        });
        let mut entry = Entry { base_unknown, ..Entry::new(path, before.node, after) };
        if self.root.throwaway.covers(&entry.path) || self.is_left_out(&mut entry, found) {
            return Ok(());
        }

        let is_folder = if entry.after.exists() { &entry.after } else { &entry.before }.is_folder();
        let matches = visit.is_ignored
            || !visit.is_forced
                && (visit.rules.matches(&entry.path, is_folder) || self.ignores_itself(&entry)?);
        let is_tracked =
            || visit.rules.tracks(self.disk, &entry.path).unwrap_or(entry.before.exists());
        entry.ignored = matches && (visit.is_forced || !is_tracked());
        let sides =
            [&entry.before, &entry.after].into_iter().chain(start.iter().map(|it| &it.node));
        if sides.into_iter().any(Node::is_folder) {
            if entry.ignored && !visit.is_forced {
                found.ignored.push(entry.path);
                return Ok(());
            }
            let makes_way = entry.after.is_leaf();
            self.pending.push(Visit {
                path: entry.path.clone(),
                rules: visit.rules.clone(),
                is_ignored: if makes_way { entry.ignored } else { matches },
                is_forced: visit.is_forced || makes_way,
            });
            if matches!(entry.before, Node::Folder(mode) if mode & 0o300 != 0o300) {
                found.locked.push(entry.path.clone());
            }
        }

        if let Some(Found { node, .. }) = start {
            let is_same = node.same(&entry.before)?;
            // If the host has caught up with the frozen copy that the run began with, that is known.
            entry.base_unknown &= !is_same;
            entry.inherited = Some(node).filter(|_| !is_same);
        }
        entry.reverted = entry.before.same(&entry.after)?;
        if entry.reverted && entry.inherited.is_none() {
            return Ok(());
        }
        if self.is_allowed(&entry.path, !entry.before.is_leaf() && !entry.after.is_leaf()) {
            found.entries.push(entry);
        } else {
            found.left_out.forbidden += usize::from(!entry.after.is_folder());
            found.forbidden.insert(entry.path);
        }
        Ok(())
    }

    /// Whether `entry` can be no part of a change set. `found` gets what there is to say of it.
    fn is_left_out(&self, entry: &mut Entry, found: &mut Findings) -> bool {
        let (path, left_out) = (&entry.path, &mut found.left_out);
        if path.as_os_str().len() > super::MAX_PATH_BYTES {
            left_out.too_long += 1;
        } else if self.context.hides(path) {
            left_out.forbidden += usize::from(entry.after.exists());
        } else if entry.before.exists()
            && (path.ends_with(".git") || self.context.is_git_folder(path))
        {
            found.git_dirs.extend(entry.after.is_folder().then(|| path.clone()));
        } else {
            if matches!(entry.after, Node::Special) {
                entry.after = Node::Absent;
                left_out.special += 1;
            }
            return matches!((&entry.before, &entry.after), (Node::Special, Node::Absent));
        }
        true
    }

    /// Whether `entry` is a new folder whose own `.gitignore` covers all that it holds, that file
    /// included. Tools mark their caches so.
    fn ignores_itself(&self, entry: &Entry) -> io::Result<bool> {
        if entry.before.exists() || !entry.after.is_folder() {
            return Ok(false);
        }
        let rules = Rules::default().with_file_in(&MergedFs(vec![self.fresh.clone()]), &entry.path);
        if !rules.matches(&entry.path.join(".gitignore"), false) {
            return Ok(false);
        }
        let place = self.fresh.place(&entry.path)?;
        for name in place.names()? {
            if !rules.matches(&entry.path.join(&name), place.find(&name)?.node.is_folder()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn is_allowed(&self, path: &Path, is_folder: bool) -> bool {
        self.writable.covers(path) && self.context.policy.may_change(path, is_folder)
    }
}

struct Places {
    fresh: Arc<Place>,
    base: Arc<Place>,
    start: Option<Arc<Place>>,
}
