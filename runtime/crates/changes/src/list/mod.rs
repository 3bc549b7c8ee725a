//! The list of a workspace's files: their names, and enough of their status to see a change.
//!
//! A launch makes one list. It finds secrets, expands patterns and brings the base up to date.

mod git_folder;
pub(crate) mod listing;
pub(crate) mod stamp;
pub(crate) mod tree;
pub(crate) mod walk;
pub mod watcher;

pub use listing::Kind;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use git_folder::Zone;
use listing::{GIT, IGNORED, Item, LINKED, NOTABLE};
use stamp::Clock;
use tree::Tree;
use walk::{OnEnter, Stale, Walk};
use watcher::Look;

use crate::folder::{Folder, at, split};
use crate::ignore::Rules;
use crate::repository::Repository;
use crate::view::{LayerStack, MergedFs};

/// What lies beneath one folder, apart from the content of ignored folders.
#[derive(Clone)]
pub struct FileList {
    top: PathBuf,
    zone: Zone,
    pub(crate) tree: Tree,
    has_all_of_git: bool,
    /// It took a walk that a watcher could have saved.
    lacks_watcher: bool,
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

impl std::fmt::Debug for FileList {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("FileList").field("top", &self.top).finish_non_exhaustive()
    }
}

impl<'a> Listed<'a> {
    fn new(folder: &'a Path, item: Item<'a>) -> Self {
        let Item { name, kind, .. } = item;
        Self { folder, name, kind, is_ignored: item.is(IGNORED), is_git: item.is(GIT) }
    }
}

fn host_disk() -> io::Result<MergedFs> {
    Ok(MergedFs(vec![LayerStack::live("/".as_ref(), Folder::open("/".as_ref())?)]))
}

fn host_rules(disk: &MergedFs, top: &Path) -> io::Result<Rules> {
    Rules::starting_at(disk, top, Repository::discover(top).as_ref())
}

/// Where `store` keeps what it has of the host's folder `top`.
pub(crate) fn store_folder(store: &Path, top: &Path) -> PathBuf {
    let name = stamp::hash(top.as_os_str().as_bytes().iter().copied());
    store.join("bases").join(format!("{name:016x}"))
}

impl FileList {
    /// Lists the host's folder `top`, for a launch that keeps its runs in `store`. Of each git
    /// folder, it may have only the top.
    pub fn of_host(top: &Path, store: &Path) -> io::Result<Self> {
        Self::from_answer(top, store, watcher::ask(top, store, Look::AtEvents))
    }

    /// As `of_host`, but a watcher looks at every file again, since a few writes raise no event.
    /// Later launches get what it finds.
    pub fn of_host_afresh(top: &Path, store: &Path) -> io::Result<Self> {
        Self::from_answer(top, store, watcher::ask(top, store, Look::AtEveryFile))
    }

    fn from_answer(top: &Path, store: &Path, answer: Option<Option<Tree>>) -> io::Result<Self> {
        let mut list = Self::empty(top, Zone::Files);
        list.lacks_watcher = answer.is_none();
        match answer.flatten() {
            Some(tree) => (list.tree, list.has_all_of_git) = (tree, true),
            None => list.tree = list.walk_again(store, &Stale::default(), &|_, _| {})?,
        }
        Ok(list)
    }

    /// Stands for a git folder that lies outside its working tree. `with_git` fills it.
    pub(crate) fn of_git_folder(top: &Path) -> Self {
        Self::empty(top, Zone::Git)
    }

    fn empty(top: &Path, zone: Zone) -> Self {
        let (top, tree) = (top.into(), Tree::default());
        Self { top, zone, tree, has_all_of_git: false, lacks_watcher: false }
    }

    /// The tree with its `stale` parts, and those that it lacks, as the host has them now.
    fn walk_again(&self, store: &Path, stale: &Stale, on_enter: OnEnter) -> io::Result<Tree> {
        self.walk(store, |walk| {
            let rules = host_rules(walk.disk, &self.top)?;
            Walk { stale, on_enter, ..walk }.run(rules)
        })
    }

    fn walk(&self, store: &Path, run: impl FnOnce(Walk) -> io::Result<Tree>) -> io::Result<Tree> {
        let top = &Folder::open(&self.top).map_err(at(&self.top))?;
        run(Walk {
            top,
            path: &self.top,
            disk: &host_disk()?,
            store: Some(store),
            can_link: rustix::fs::fstat(top)?.st_dev == rustix::fs::stat(store)?.st_dev,
            clock: Clock::of(top),
            skims_git: !self.has_all_of_git,
            earlier: &self.tree,
            stale: &Stale::default(),
            on_enter: &|_, _| {},
        })
    }

    /// The same list with all that its git folders hold.
    pub fn with_git(&self, store: &Path) -> io::Result<Self> {
        let tree = self.tree_with_git(store, &Tree::default())?;
        Ok(Self { tree, has_all_of_git: true, ..self.clone() })
    }

    /// `known` is an earlier tree, which saves reading the folders of objects that are as they were.
    pub(crate) fn tree_with_git(&self, store: &Path, known: &Tree) -> io::Result<Tree> {
        if self.has_all_of_git { Ok(self.tree.clone()) } else { self.list_git_again(store, known) }
    }

    /// The tree with each git folder as it is now, and all else as it was.
    pub(crate) fn list_git_again(&self, store: &Path, known: &Tree) -> io::Result<Tree> {
        let is_outermost = |it: &&Path| it.ends_with(".git") && !self.is_git(split(it).0);
        let folders: Vec<_> = match self.zone {
            Zone::Files => self.tree.leading_to(GIT).map(|it| it.0).filter(is_outermost).collect(),
            _ => vec![Path::new("")],
        };
        let mut earlier = self.tree.clone();
        if folders.is_empty() {
            return Ok(earlier);
        }
        folders.iter().for_each(|folder| earlier.take_from(known, folder));
        self.walk(store, |walk| {
            Walk { earlier: &earlier, skims_git: false, ..walk }.run_in_git(&folders)
        })
    }

    /// Whether `path`, which starts at the top, is a git folder or lies in one.
    pub(crate) fn is_git(&self, path: &Path) -> bool {
        self.zone == Zone::Git || path.iter().any(|name| name == ".git")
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
            skims_git: true,
            earlier,
            stale,
            on_enter: &|_, _| {},
        };
        let rules = Rules::starting_at(&disk, top, None)?;
        Ok(Self { tree: walk.run(rules)?, ..Self::empty(top, Zone::Files) })
    }

    pub fn top(&self) -> &Path {
        &self.top
    }

    /// Each folder's entries together, and after the entry of the folder itself.
    pub fn entries(&self) -> impl Iterator<Item = Listed<'_>> {
        let listings = self.tree.iter();
        listings.flat_map(|(folder, listing)| listing.items().map(|it| Listed::new(folder, it)))
    }

    /// Those of `entries` that a search for secrets needs: what has a secret's name or lies in a
    /// secret folder, what is ignored, unlisted or called `.git`, and the folders on the way.
    pub fn notable_entries(&self) -> impl Iterator<Item = Listed<'_>> {
        self.tree.leading_to(NOTABLE).flat_map(|(folder, listing)| {
            let items = listing.items().filter(|it| it.is(NOTABLE) || it.kind == Kind::Folder);
            items.map(|item| Listed::new(folder, item))
        })
    }

    /// As `entries`, for at least the folders that hold something ignored or a placeholder.
    pub(crate) fn entries_near_ignored(&self) -> impl Iterator<Item = Listed<'_>> {
        let listings = self.tree.leading_to(IGNORED | NOTABLE);
        listings.flat_map(|(folder, listing)| listing.items().map(|it| Listed::new(folder, it)))
    }

    /// The listed files that are hard links to one of the host's `files`.
    pub fn hard_links_to<'p>(&self, files: impl Iterator<Item = &'p Path>) -> Vec<PathBuf> {
        let mut listings = self.tree.leading_to(LINKED).peekable();
        let status = |file: &Path| Folder::open(split(file).0).ok()?.status(split(file).1).ok()?;
        let may_have_any = listings.peek().is_some();
        let shared = files.filter(|_| may_have_any).filter_map(status);
        let shared = shared.filter(|status| status.kind.is_file() && status.links > 1);
        let stamps = Vec::from_iter(shared.map(|status| stamp::stamp(&status)));
        let mut links = Vec::new();
        for (folder, listing) in listings.take_while(|_| !stamps.is_empty()) {
            let same = listing.items().filter(|it| it.is(LINKED) && stamps.contains(&it.stamp));
            links.extend(same.map(|item| self.path_of(&Listed::new(folder, item))));
        }
        links
    }

    pub fn path_of(&self, entry: &Listed) -> PathBuf {
        self.top.join(entry.folder).join(entry.name)
    }

    /// Whether the list has the entries of `folder`, which is absolute.
    pub fn has_folder(&self, folder: &Path) -> bool {
        folder.strip_prefix(&self.top).is_ok_and(|relative| self.tree.get(relative).is_some())
    }

    /// A number that changes when a file does, unless the file is ignored, git's own or
    /// among the absolute paths `skipped`.
    pub fn fingerprint(&self, skipped: &[&Path]) -> u64 {
        let of_name = |name: &OsStr| stamp::hash(name.as_bytes().iter().copied());
        stamp::hash(self.tree.iter().flat_map(|(folder, listing)| {
            let items = listing.items().filter(move |item| {
                let is_item = |it: &&Path| {
                    it.ends_with(item.name) && *it == self.top.join(folder).join(item.name)
                };
                !item.is(IGNORED | GIT) && !skipped.iter().any(is_item)
            });
            let folder = of_name(folder.as_os_str());
            items.flat_map(move |item| [folder, of_name(item.name), item.stamp])
        }))
    }
}
