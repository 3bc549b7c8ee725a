//! Tells from file times what the host did to a root while the run was going.

use std::cell::OnceCell;
use std::io;
use std::path::{Path, PathBuf};

use super::entry::Entry;
use super::folder::{Folder, Status, split};
use super::node::Node;
use super::run_layers::Stack;
use super::staging::Root;
use super::view::{Found, LayerStack};

pub(super) struct HostEdits<'a> {
    root: &'a Root,
    base: LayerStack,
    /// Which layer of `base` is the host's own folder. A snapshot has none.
    host_layer: Option<usize>,
    started: i128,
}

/// What the host did to one folder, and to those above it.
#[derive(Default)]
pub(super) struct Trail {
    /// It put another folder in its place, or in that of one above.
    is_replaced: bool,
    /// It added or removed something in it.
    pub is_busy: bool,
    /// Where it may have moved the folder that the run saw at this path.
    former: Vec<PathBuf>,
    /// The folders in it that it renamed.
    renamed: OnceCell<Vec<PathBuf>>,
}

impl<'a> HostEdits<'a> {
    pub fn new(root: &'a Root, stack: &Stack, started: i128) -> Self {
        let host_layer = stack.base.iter().position(|layer| !layer.is_frozen);
        Self { root, base: LayerStack::whole(&root.path, &stack.base), host_layer, started }
    }

    /// The trail of `folder`, which is the root or lies beneath it.
    pub fn trail_to(&self, folder: &Path) -> io::Result<Trail> {
        let (mut path, top) = (self.root.path.clone(), self.folder_status(&self.root.path));
        let mut trail = Trail {
            is_replaced: self.root.lower.last() == Some(&path)
                && top.is_none_or(|top| top.inode != self.root.inode),
            is_busy: top.is_some_and(|top| self.is_recent(top.modified)),
            ..Trail::default()
        };
        for name in folder.strip_prefix(&self.root.path).into_iter().flatten() {
            path.push(name);
            trail = self.step_into(&trail, &path)?;
        }
        Ok(trail)
    }

    /// The trail of `path`, from that of the folder which holds it.
    pub fn step_into(&self, outer: &Trail, path: &Path) -> io::Result<Trail> {
        let (parent, name) = split(path);
        let found = self.base.find(path)?;
        // A parent jail's copy of the folder says nothing of the host's.
        let status = || self.status_of(&found).or_else(|| self.folder_status(path));
        let host = found.node.is_folder().then(status).flatten();
        let mut former: Vec<_> = outer.former.iter().map(|folder| folder.join(name)).collect();
        // A write to a folder wipes out the sign that it was moved in, but not the sign on the one
        // that was moved away for it.
        if outer.is_busy && host.is_some_and(|host| self.is_recent(host.changed)) {
            former.extend_from_slice(outer.renamed.get_or_init(|| self.renamed_in(parent)));
        }
        Ok(Trail {
            is_replaced: outer.is_replaced
                || outer.is_busy && host.is_some_and(|host| self.was_moved_or_chmodded(&host)),
            is_busy: host.map_or(outer.is_busy, |host| self.is_recent(host.modified)),
            former,
            renamed: OnceCell::new(),
        })
    }

    /// Whether `entry.before` may not be what the run started from. `host` is its status, and
    /// `trail` is its folder's.
    pub fn has_touched(&self, entry: &Entry, host: Option<Status>, trail: &Trail) -> bool {
        let was_edited = host.is_some_and(|host| match entry.before {
            Node::Folder(_) => entry.after.is_folder() && self.was_moved_or_chmodded(&host),
            _ => self.is_recent(host.changed),
        });
        let holds_namesake = |folder: &PathBuf| {
            self.base.find(&folder.join(split(&entry.path).1)).is_ok_and(|it| it.node.is_leaf())
        };
        trail.is_replaced || was_edited || trail.former.iter().any(holds_namesake)
    }

    /// The status of what was found in `base`, if it is the host's own.
    pub fn status_of(&self, found: &Found) -> Option<Status> {
        found.source.filter(|&(layer, _)| Some(layer) == self.host_layer).map(|(_, status)| status)
    }

    /// Whether it was made during the run.
    pub fn is_new(&self, status: &Status) -> bool {
        status.born.is_some_and(|born| self.is_recent(born))
    }

    fn renamed_in(&self, folder: &Path) -> Vec<PathBuf> {
        let Ok(open) = Folder::open(folder) else { return Vec::new() };
        let was_renamed = |status: Status| {
            status.kind.is_dir() && self.was_moved_or_chmodded(&status) && !self.is_new(&status)
        };
        let mut names = open.names().unwrap_or_default();
        names.retain(|name| open.status(name).ok().flatten().is_some_and(was_renamed));
        names.into_iter().map(|name| folder.join(name)).collect()
    }

    fn folder_status(&self, path: &Path) -> Option<Status> {
        self.host_layer.and_then(|_| Folder::open(path).and_then(Status::of).ok())
    }

    fn is_recent(&self, time: i128) -> bool {
        time >= self.started
    }

    /// Adding or removing an entry moves both of a folder's times; these move one.
    fn was_moved_or_chmodded(&self, folder: &Status) -> bool {
        self.is_recent(folder.changed) && folder.changed != folder.modified
    }
}
