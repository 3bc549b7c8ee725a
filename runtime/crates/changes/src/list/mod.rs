//! The list of a workspace's files: their names, and enough of their status to see a change.
//!
//! A launch makes one list. It finds secrets, expands patterns and brings the base up to date.

mod git_folder;
pub(crate) mod listing;
pub(crate) mod stamp;
pub(crate) mod tree;
pub(crate) mod walk;

pub use listing::Kind;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git_folder::Zone;
use listing::{GIT, IGNORED};
use stamp::Clock;
use tree::Tree;
use walk::{Stale, Walk};

use crate::folder::{Folder, at};
use crate::ignore::Rules;
use crate::repository::Repository;
use crate::view::{LayerStack, MergedFs};

/// What lies beneath one folder, apart from the content of ignored folders.
pub struct FileList {
    top: PathBuf,
    pub(crate) tree: Tree,
}

/// A file, a symlink or a folder in a [`FileList`].
#[derive(Clone, Copy)]
pub struct Listed<'a> {
    /// The folder that holds it, from the list's top.
    pub folder: &'a Path,
    pub name: &'a OsStr,
    pub kind: Kind,
    pub is_ignored: bool,
    /// It is called `.git`, or lies in a git folder.
    pub is_git: bool,
}

impl FileList {
    /// Lists the host's folder `top`, for a launch that keeps its runs in `store`.
    pub fn of_host(top: &Path, store: &Path) -> io::Result<Self> {
        let open = Folder::open(top).map_err(at(top))?;
        let disk = MergedFs(vec![LayerStack::live("/".as_ref(), Folder::open("/".as_ref())?)]);
        let rules = Rules::starting_at(&disk, top, Repository::discover(top).as_ref())?;
        let can_link = rustix::fs::fstat(&open)?.st_dev == rustix::fs::stat(store)?.st_dev;
        let (earlier, stale, clock) = (&Tree::default(), &Stale::default(), Clock::of(&open));
        let walk = Walk {
            top: &open,
            path: top,
            disk: &disk,
            store: Some(store),
            can_link,
            clock,
            earlier,
            stale,
        };
        Ok(Self { top: top.into(), tree: walk.run(rules, Zone::Files)? })
    }

    /// Lists `open`, which the caller knows as `top`. No ignore file outside it counts.
    pub fn of_folder(open: Folder, top: &Path) -> io::Result<Self> {
        let disk = MergedFs(vec![LayerStack::live(top, open.folder("")?)]);
        let (earlier, stale, clock) = (&Tree::default(), &Stale::default(), Clock::of(&open));
        let walk = Walk {
            top: &open,
            path: top,
            disk: &disk,
            store: None,
            can_link: false,
            clock,
            earlier,
            stale,
        };
        let rules = Rules::starting_at(&disk, top, None)?;
        Ok(Self { top: top.into(), tree: walk.run(rules, Zone::Files)? })
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    /// Each folder's entries together, and after the entry of the folder itself.
    pub fn entries(&self) -> impl Iterator<Item = Listed<'_>> {
        self.tree.iter().flat_map(|(folder, listing)| {
            listing.items().map(move |item| Listed {
                folder,
                name: item.name,
                kind: item.kind,
                is_ignored: item.is(IGNORED),
                is_git: item.is(GIT),
            })
        })
    }

    pub fn path_of(&self, entry: &Listed) -> PathBuf {
        self.top.join(entry.folder).join(entry.name)
    }

    /// Whether the list has the entries of `folder`, which is absolute.
    pub fn has_folder(&self, folder: &Path) -> bool {
        folder.strip_prefix(&self.top).is_ok_and(|relative| self.tree.get(relative).is_some())
    }

    /// The outermost ignored folders. None of them holds a tracked file.
    pub fn ignored_folders(&self) -> subjail_policy::PathSet {
        let is_folder = |it: &Listed| matches!(it.kind, Kind::Folder | Kind::Unlisted);
        self.entries()
            .filter(|it| it.is_ignored && is_folder(it))
            .map(|it| self.path_of(&it))
            .collect()
    }

    /// A number that changes when a file does, unless the file is ignored or git's own.
    pub fn fingerprint(&self) -> u64 {
        let of_name = |name: &OsStr| stamp::hash(name.as_bytes().iter().copied());
        stamp::hash(self.tree.iter().flat_map(|(folder, listing)| {
            let items = listing.items().filter(|item| !item.is(IGNORED | GIT));
            let folder = of_name(folder.as_os_str());
            items.flat_map(move |item| [folder, of_name(item.name), item.stamp])
        }))
    }
}
