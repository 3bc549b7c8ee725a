//! Lists a folder's files with their status, on several threads, entering no ignored folder.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};

use rustix::fs::{Access, AtFlags, FileType, RawDir, accessat};
use rustix::process::{getegid, geteuid};
use subjail_base::secrets;
use subjail_base::threads::lock;

use super::git_folder::{self, Zone};
use super::listing::{GIT, IGNORED, LINKED, MATCHED, NOTABLE, OBJECT, RACY, UNCOPIED};
use super::listing::{Item, Kind, Listing, find};
use super::stamp::{Clock, hash, index_fields, stamp};
use super::tree::Tree;
use crate::copy::unless_out_of_reach;
use crate::folder::{Folder, Status, at};
use crate::host_names;
use crate::ignore::Rules;
use crate::queue;
use crate::view::MergedFs;

/// Python puts this folder in every package. Showing it through would leave every folder to watch.
pub(crate) const ALWAYS_COPIED: &str = "__pycache__";
/// Files that keep an otherwise empty folder in git.
pub(crate) const PLACEHOLDERS: [&str; 3] = [".gitignore", ".gitkeep", ".keep"];
/// A larger file is not copied into a base.
pub(crate) const MAX_COPIED_BYTES: u64 = 32 << 20;
/// A deeper folder shows through. The code that handles a list calls itself for each level.
const MAX_DEPTH: usize = 256;

static OWN_IDS: LazyLock<(u32, u32)> = LazyLock::new(|| (geteuid().as_raw(), getegid().as_raw()));

/// Called for each folder, which is open and has this path from the top, before it is read.
pub(super) type OnEnter<'a> = &'a (dyn Fn(&Folder, &Path) + Sync);

/// Which folders may differ from an earlier list. Paths start at the top.
#[derive(Default)]
pub(super) struct Stale {
    /// Folders whose own entries may have changed, and all the folders above those.
    folders: BTreeSet<PathBuf>,
    /// Folders in which anything may have changed, at any depth.
    trees: BTreeSet<PathBuf>,
    /// Whether git may track other files now.
    pub has_new_index: bool,
}

impl Stale {
    pub fn add_folder(&mut self, path: &Path) {
        path.ancestors().take_while(|it| self.folders.insert(it.into())).for_each(drop);
    }

    pub fn is_empty(&self) -> bool {
        self.folders.is_empty()
    }

    pub fn add_tree(&mut self, path: &Path) {
        self.add_folder(path);
        self.trees.insert(path.into());
    }
}

pub(super) struct Walk<'a> {
    pub top: &'a Folder,
    pub path: &'a Path,
    /// Where ignore files and indexes are read.
    pub disk: &'a MergedFs,
    /// Never entered, as it may lie in the workspace.
    pub store: Option<&'a Path>,
    /// Whether the store can have hard links to these files.
    pub can_link: bool,
    pub clock: Clock,
    /// Of each git folder, only the top is listed.
    pub skims_git: bool,
    pub earlier: &'a Tree,
    pub stale: &'a Stale,
    pub on_enter: OnEnter<'a>,
}

#[derive(Default)]
struct Visit {
    relative: PathBuf,
    /// The rules of the folder above, or the top's own.
    rules: Rules,
    zone: Zone,
    /// The flags of the folder itself.
    flags: u8,
    /// Nothing beneath it is taken from the earlier list.
    is_whole: bool,
    /// People keep only secrets in it, or in a folder above it.
    is_secret: bool,
    depth: usize,
}

impl Walk<'_> {
    /// The earlier list, brought up to date.
    pub fn run(&self, rules: Rules) -> io::Result<Tree> {
        let is_whole = self.stale.trees.contains(Path::new(""));
        self.start(vec![Visit { rules, is_whole, ..Visit::default() }])
    }

    /// The earlier list, with these git folders as they are now.
    pub fn run_in_git(&self, folders: &[&Path]) -> io::Result<Tree> {
        let visit = |folder: &&Path| {
            let (relative, depth) = (folder.to_path_buf(), folder.iter().count());
            Visit {
                relative,
                depth,
                zone: Zone::Git,
                flags: GIT,
                is_whole: true,
                ..Visit::default()
            }
        };
        self.start(folders.iter().map(visit).collect())
    }

    fn start(&self, visits: Vec<Visit>) -> io::Result<Tree> {
        let (tree, stores) = (Mutex::new(self.earlier.clone()), Mutex::new(Vec::new()));
        // Objects come last, so that the list has every one that a listed ref leads to.
        queue::drain(visits, |visit, next| {
            if visit.zone == Zone::Objects {
                lock(&stores).push(visit);
                return Ok(());
            }
            self.visit(&visit, &tree, next)
        })?;
        let stores = std::mem::take(&mut *lock(&stores));
        queue::drain(stores, |visit, next| self.visit(&visit, &tree, next))?;
        Ok(std::mem::take(&mut *lock(&tree)))
    }

    fn visit(&self, visit: &Visit, tree: &Mutex<Tree>, next: &mut Vec<Visit>) -> io::Result<()> {
        let known: Vec<_> =
            self.earlier.get(&visit.relative).into_iter().flat_map(Listing::items).collect();
        let listed = unless_out_of_reach(self.list(visit, &known, next));
        // A folder that went away meanwhile counts as empty.
        let listing = listed.map_err(at(&self.path.join(&visit.relative)))?;
        let listing = listing.unwrap_or_else(|| Listing::new(0o755, 0, &[]));
        let mut tree = lock(tree);
        if !known.is_empty() {
            let now: Vec<_> = listing.items().filter(|it| it.kind == Kind::Folder).collect();
            let is_gone = |it: &&Item| it.kind == Kind::Folder && find(&now, it.name).is_none();
            known.iter().filter(is_gone).for_each(|it| tree.remove(&visit.relative.join(it.name)));
        }
        tree.insert(&visit.relative, listing);
        Ok(())
    }

    fn list(&self, visit: &Visit, known: &[Item], next: &mut Vec<Visit>) -> io::Result<Listing> {
        let folder = self.top.folder(&visit.relative)?;
        (self.on_enter)(&folder, &visit.relative);
        let (own, names) = (Status::of(&folder)?, read_names(&folder)?);
        let has =
            |name: &str| names.binary_search_by(|it| it.0.as_os_str().cmp(name.as_ref())).is_ok();
        let mut path: PathBuf = self.path.iter().chain(&visit.relative).collect();
        let is_plain = visit.zone == Zone::Files && visit.flags & IGNORED == 0;
        let is_top = visit.relative.as_os_str().is_empty();
        let rules = match is_plain && !is_top && (has(".git") || has(".gitignore")) {
            true => visit.rules.enter(self.disk, &path)?,
            false => visit.rules.clone(),
        };
        let within = if is_plain && has(".git") { 0 } else { visit.flags & (MATCHED | IGNORED) };
        let mut items = Vec::with_capacity(names.len());
        for (name, kind) in &names {
            let Some(zone) = visit.zone.of_entry(&visit.relative, name, &has) else { continue };
            path.push(name);
            if let Some(mut item) = self.item(&folder, name, *kind, zone)? {
                item.flags |= within;
                if zone == Zone::Files && within & IGNORED == 0 {
                    let known = find(known, name).filter(|_| !visit.is_whole);
                    item.flags |= self.ignore_flags(&rules, &path, &item, known);
                }
                let is_secret = visit.is_secret
                    || zone != Zone::Objects
                        && item.kind != Kind::File
                        && secrets::is_secret_folder(&path);
                let is_entered = item.kind == Kind::Folder
                    && !(self.skims_git && visit.zone == Zone::Git)
                    && self.enters(&folder, &path, zone, visit.depth, &mut item)?
                    && (item.size == 0 || find(known, name).is_none_or(|it| it.size != item.size));
                item.flags |= if is_secret || is_notable(&path, &item) { NOTABLE } else { 0 };
                if is_entered {
                    let relative = visit.relative.join(name);
                    let is_whole = visit.is_whole
                        || self.stale.trees.contains(&relative)
                        || find(known, name)
                            .is_none_or(|it| (it.kind, it.flags) != (item.kind, item.flags));
                    if is_whole || self.stale.folders.contains(&relative) {
                        next.push(Visit {
                            relative,
                            rules: rules.clone(),
                            zone,
                            flags: item.flags,
                            is_whole,
                            is_secret,
                            depth: visit.depth + 1,
                        });
                    }
                }
                items.push(item);
            }
            path.pop();
        }
        if within & IGNORED == 0 {
            leave_ignored_files(&mut items);
        }
        Ok(Listing::new(own.mode, own.modified, &items))
    }

    /// `None` for a socket, a FIFO, a device and what has gone meanwhile.
    fn item<'n>(
        &self,
        folder: &Folder,
        name: &'n OsStr,
        kind: FileType,
        zone: Zone,
    ) -> io::Result<Option<Item<'n>>> {
        let flags = if zone == Zone::Files { 0 } else { GIT };
        let mut item = Item { name, kind: Kind::Folder, flags, size: 0, stamp: 0 };
        if kind == FileType::RegularFile && zone == Zone::Objects && git_folder::is_object(name) {
            return Ok(Some(Item { kind: Kind::File, flags: GIT | OBJECT, ..item }));
        }
        if kind == FileType::Directory {
            return Ok(Some(item));
        }
        let Some(status) = folder.status(name)? else { return Ok(None) };
        item.kind = match status.kind {
            FileType::Directory => return Ok(Some(item)),
            FileType::RegularFile => Kind::File,
            FileType::Symlink => Kind::Link,
            _ => return Ok(None),
        };
        (item.size, item.stamp) = (status.size, stamp(&status));
        item.flags |= if self.clock.is_racy(&status) { RACY } else { 0 };
        item.flags |= if status.links > 1 && zone == Zone::Files { LINKED } else { 0 };
        let is_large = status.size > MAX_COPIED_BYTES && zone == Zone::Files;
        if is_large && !needs_copy_to_write(&status) || !is_readable(folder, name, &status) {
            item.flags |= UNCOPIED;
        }
        Ok(Some(item))
    }

    fn ignore_flags(&self, rules: &Rules, path: &Path, item: &Item, known: Option<Item>) -> u8 {
        if !item.is(MATCHED) && !rules.matches(path, item.kind == Kind::Folder) {
            return 0;
        }
        // Reading a large index would cost more than all the rest of a partial walk.
        let is_tracked = match known.filter(|it| it.is(MATCHED) && !self.stale.has_new_index) {
            Some(known) => !known.is(IGNORED),
            None => rules.tracks(self.disk, path) == Some(true),
        };
        if is_tracked { MATCHED } else { MATCHED | IGNORED }
    }

    /// Whether to list the folder `item`. If not, it is marked so.
    fn enters(
        &self,
        above: &Folder,
        path: &Path,
        zone: Zone,
        depth: usize,
        item: &mut Item,
    ) -> io::Result<bool> {
        let Some(status) = above.status(item.name)? else { return Ok(true) };
        let is_copied = item.name == ALWAYS_COPIED || needs_copy_to_write(&status);
        let is_left = item.is(IGNORED) && !is_copied
            || Some(path) == self.store
            || zone == Zone::Git && path.ends_with(git_folder::ANNEX)
            || depth == MAX_DEPTH
            || path.as_os_str().len() > crate::MAX_PATH_BYTES
            || !is_readable(above, item.name, &status)
            || zone == Zone::Objects
                && !self.can_link
                && git_folder::is_too_large(above, item.name);
        if is_left {
            (item.kind, item.stamp) = (Kind::Unlisted, stamp(&status));
            item.flags |= UNCOPIED;
        } else if zone == Zone::Objects
            && git_folder::holds_only_objects(path)
            && !self.clock.is_racy(&status)
        {
            item.size = hash(index_fields(&status));
        }
        Ok(!is_left)
    }
}

/// Whether `item` may be a secret, a repository, a placeholder or something that the host loads,
/// or may hold one that the list does not show.
fn is_notable(path: &Path, item: &Item) -> bool {
    !item.is(OBJECT)
        && (item.is(IGNORED)
            && !item.name.as_bytes().ends_with(b".pyc")
            && item.name != ALWAYS_COPIED
            || item.kind == Kind::Unlisted
            || PLACEHOLDERS.iter().any(|name| item.name == *name)
            || host_names::is_start(path)
            || secrets::is_named_like_a_download(path)
            || item.kind != Kind::Folder && secrets::file_kind(path, false).is_some())
}

/// Marks those of one folder's ignored files that are not worth a copy.
fn leave_ignored_files(items: &mut [Item]) {
    let is_ignored_file = |item: &Item| item.is(IGNORED) && item.kind == Kind::File;
    let count = items.iter().filter(|item| is_ignored_file(item)).count();
    for item in items.iter_mut().filter(|item| is_ignored_file(item)) {
        item.flags |= if is_worth_a_copy(item.size, count) { 0 } else { UNCOPIED };
    }
}

/// Whether to copy an ignored file that is one of `count` in its folder. A `.DS_Store` or a short
/// log is cheaper to copy than its folder is to watch, and a build's output is not.
pub(crate) fn is_worth_a_copy(size: u64, count: usize) -> bool {
    count <= 16 && size <= 64 << 10
}

/// Whether the user may write to it although it has another owner or group. An overlay refuses
/// that, since only the user's own ids exist in a jail.
fn needs_copy_to_write(status: &Status) -> bool {
    status.owner != *OWN_IDS
        && (status.owner.0 == OWN_IDS.0 || OWN_IDS.0 == 0 || status.mode & 0o022 != 0)
}

fn is_readable(folder: &Folder, name: &OsStr, status: &Status) -> bool {
    let (bits, access) = match status.kind {
        FileType::Directory => (0o005, Access::READ_OK | Access::EXEC_OK),
        _ => (0o004, Access::READ_OK),
    };
    status.mode & bits == bits
        || status.owner.0 == OWN_IDS.0
        || accessat(folder, name, access, AtFlags::EACCESS).is_ok()
}

/// In the order of their names.
fn read_names(folder: &Folder) -> io::Result<Vec<(OsString, FileType)>> {
    let mut buffer = Vec::with_capacity(32 << 10);
    let (mut entries, mut names) = (RawDir::new(folder, buffer.spare_capacity_mut()), Vec::new());
    while let Some(entry) = entries.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        names.extend((name != "." && name != "..").then(|| (name.to_owned(), entry.file_type())));
    }
    names.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    Ok(names)
}
