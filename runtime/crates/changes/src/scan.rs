//! Compares what a run left in one root with what was there, visiting only what it touched.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use subjail_base::LeftOut;
use subjail_policy::{PathSet, Policy};

use super::entry::Entry;
use super::folder::{Status, at, attribute};
use super::host_edits::{HostEdits, Trail};
use super::ignore::Rules;
use super::node::{Content, Node};
use super::run_layers::{Context, Stack};
use super::staging::Root;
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
    pub hooks: PathSet,
    /// Added files that began as a copy of one that the host may have deleted meanwhile.
    pub orphans: Vec<PathBuf>,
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
    /// What the run began with, if that is not `base`.
    start: Option<LayerStack>,
    host: HostEdits<'a>,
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
    trail: Trail,
}

impl<'a> Scanner<'a> {
    pub fn new(context: &'a Context, root: &'a Root, stack: &Stack, disk: &'a MergedFs) -> Self {
        Self {
            context,
            root,
            disk,
            fresh: LayerStack::partial(&root.path, &stack.fresh),
            base: LayerStack::whole(&root.path, &stack.base),
            start: root.inherits.then(|| LayerStack::whole(&root.path, &stack.all()[1..])),
            host: HostEdits::new(root, stack, context.staging.started),
            writable: context.policy.writable(),
            pending: Vec::new(),
        }
    }

    /// Scans the whole root, whose entries `rules` govern.
    pub fn scan(&mut self, rules: Rules, found: &mut Findings) -> io::Result<()> {
        let top = Visit { rules, ..self.visit_at(&self.root.path)? };
        let (before, after) = (Node::Folder(self.root.mode), self.fresh.find(&top.path)?.node);
        if !before.same(&after)? && self.is_allowed(&top.path) {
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
        let visit = Visit { is_ignored: true, is_forced: true, ..self.visit_at(parent)? };
        self.compare(&visit, &self.places(parent)?, path.to_owned(), found)?;
        self.drain(found)
    }

    fn visit_at(&self, path: &Path) -> io::Result<Visit> {
        Ok(Visit { path: path.to_owned(), trail: self.host.trail_to(path)?, ..Visit::default() })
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
            found.hooks.extend(visit.rules.checkout.as_ref().and_then(|it| it.hooks()));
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

    fn compare(
        &mut self,
        visit: &Visit,
        places: &Places,
        path: PathBuf,
        found: &mut Findings,
    ) -> io::Result<()> {
        let name = path.file_name().unwrap_or_default();
        let (before, mut after) = (places.base.find(name)?, places.fresh.find(name)?);
        if path.as_os_str().len() > super::MAX_PATH_BYTES {
            found.left_out.too_long += 1;
            return Ok(());
        }
        if self.context.hides(&path) {
            found.left_out.forbidden += usize::from(after.node.exists());
            return Ok(());
        }
        if before.node.exists() && (name == ".git" || self.context.is_git_folder(&path)) {
            found.git_dirs.extend(after.node.is_folder().then_some(path));
            return Ok(());
        }
        if matches!(after.node, Node::Special) {
            after.node = Node::Absent;
            found.left_out.special += 1;
        }
        if matches!((&before.node, &after.node), (Node::Special, Node::Absent)) {
            return Ok(());
        }
        let start = places.start.as_ref().map(|place| place.find(name)).transpose()?;
        let host = self.host.status_of(&before);
        if after.source.is_none() && self.is_new_on_host(host, visit, &path) {
            return Ok(());
        }

        let is_folder = if after.node.exists() { &after.node } else { &before.node }.is_folder();
        let matches = visit.is_ignored || !visit.is_forced && visit.rules.matches(&path, is_folder);
        let is_tracked = || visit.rules.tracks(self.disk, &path).unwrap_or(before.node.exists());
        let ignored = matches && (visit.is_forced || !is_tracked());
        if [&before, &after].into_iter().chain(&start).any(|side| side.node.is_folder()) {
            if ignored && !visit.is_forced {
                found.ignored.push(path);
                return Ok(());
            }
            let makes_way = after.node.is_leaf();
            self.pending.push(Visit {
                is_ignored: if makes_way { ignored } else { matches },
                is_forced: visit.is_forced || makes_way,
                trail: self.host.step_into(&visit.trail, &path)?,
                rules: visit.rules.clone(),
                path: path.clone(),
            });
            if matches!(before.node, Node::Folder(mode) if mode & 0o300 != 0o300) {
                found.locked.push(path.clone());
            }
        }

        let mut entry = Entry { ignored, ..Entry::new(path, before.node, after.node) };
        entry.base_unknown = self.host.has_touched(&entry, host, &visit.trail);
        if let Some(Found { node, source }) = start {
            if !node.same(&entry.before)? {
                entry.inherited = Some(node);
            } else if source.is_some_and(|(layer, _)| layer == 0) {
                // The host caught up with the frozen layer that the run began with.
                entry.base_unknown = false;
            }
        }
        if is_unchanged(&mut entry)? {
            return Ok(());
        }
        if !self.is_allowed(&entry.path) {
            found.left_out.forbidden += usize::from(!entry.after.is_folder());
            return Ok(());
        }
        if visit.trail.is_busy && before.source.is_none() && matches!(entry.after, Node::File(..)) {
            if was_copied_up(&entry.after)? {
                found.orphans.push(entry.path.clone());
            }
            entry.base_unknown |= visit.rules.tracks(self.disk, &entry.path) == Some(true);
        }
        found.entries.push(entry);
        Ok(())
    }

    fn is_allowed(&self, path: &Path) -> bool {
        let Policy { protect, .. } = &self.context.policy;
        self.writable.covers(path) && !protect.covers(path)
    }

    /// Whether the host made `path` during the run, as opposed to saving over a tracked file.
    fn is_new_on_host(&self, host: Option<Status>, visit: &Visit, path: &Path) -> bool {
        host.is_some_and(|host| self.host.is_new(&host))
            && visit.rules.tracks(self.disk, path) != Some(true)
    }
}

struct Places {
    fresh: Arc<Place>,
    base: Arc<Place>,
    start: Option<Arc<Place>>,
}

fn is_unchanged(entry: &mut Entry) -> io::Result<bool> {
    entry.reverted = entry.before.same(&entry.after)?;
    Ok(entry.reverted && entry.inherited.is_none())
}

fn was_copied_up(node: &Node) -> io::Result<bool> {
    let Node::File(_, Content::Loose(file)) = node else { return Ok(false) };
    Ok(attribute(file.root.file(&file.path)?, "user.overlay.origin")?.is_some())
}
