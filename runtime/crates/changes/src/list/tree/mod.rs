//! The listings of a folder and of all those beneath it.
//!
//! As in git's trees, each folder has a digest of all that it holds, and is read from its file only
//! when it is looked into. So to load, compare and save a list costs as much as what has changed.

mod file;

pub(crate) use file::{Saved, TreeFile};

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::listing::{Item, Listing};
use super::stamp::{hash, hash_bytes};
use file::Address;

/// Paths start at the top, whose own is empty. A clone shares all that neither side changes.
#[derive(Clone, Default)]
pub(crate) struct Tree(Arc<Node>);

#[derive(Clone, Default)]
struct Node {
    pub path: Bytes,
    pub summary: OnceLock<Summary>,
    pub body: OnceLock<Body>,
    /// Where the body is saved, until it changes.
    pub saved: Option<(Arc<TreeFile>, Address)>,
}

#[derive(Clone, Default)]
struct Body {
    pub listing: Listing,
    /// By their paths.
    pub folders: BTreeMap<Bytes, Tree>,
}

/// What holds of a folder together with all those beneath it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub digest: u64,
    /// Each flag that any item has.
    pub flags: u8,
    /// The size of the files that count against a base's budget.
    pub file_bytes: u64,
    /// About the size of the listings themselves.
    pub list_bytes: u64,
}

impl Tree {
    pub fn summary(&self) -> Summary {
        *self.0.summary.get_or_init(|| {
            let Body { listing, folders } = self.body();
            let list_bytes = (listing.0.len() + self.0.path.len() + 64) as u64;
            let mut all =
                Summary { digest: hash_bytes(&listing.0), list_bytes, ..Summary::default() };
            for item in listing.items() {
                all.flags |= item.flags;
                all.file_bytes += if item.is_budgeted() { item.size } else { 0 };
            }
            for inner in folders.values().map(Self::summary) {
                all.digest = hash([all.digest, inner.digest]);
                all.flags |= inner.flags;
                all.file_bytes = all.file_bytes.saturating_add(inner.file_bytes);
                all.list_bytes += inner.list_bytes;
            }
            all
        })
    }

    pub fn equals(&self, other: &Self) -> bool {
        self.summary().digest == other.summary().digest
    }

    pub fn get(&self, folder: &Path) -> Option<&Listing> {
        self.subtree(folder)?.listing()
    }

    /// Each folder before those in it.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Listing)> {
        self.descend(|_| true)
    }

    /// As `iter`, for the folders that have an item with one of `flags`, in them or beneath.
    pub fn leading_to(&self, flags: u8) -> impl Iterator<Item = (&Path, &Listing)> {
        self.descend(move |tree| tree.summary().flags & flags != 0)
    }

    /// Each folder that differs from `old`'s, in itself or beneath, or where `old` leads to one of
    /// `flags`. It comes with its listings here and in `old`, and before the folders in it.
    pub fn beside<'a>(
        &'a self,
        old: &'a Self,
        flags: u8,
    ) -> Vec<(&'a Path, &'a Listing, Option<&'a Listing>)> {
        let (mut pending, mut found) = (vec![(self, Some(old))], Vec::new());
        while let Some((new, old)) = pending.pop() {
            if old.is_some_and(|old| old.equals(new) && old.summary().flags & flags == 0) {
                continue;
            }
            found.extend(new.listing().map(|it| (new.path(), it, old.and_then(Self::listing))));
            let twin = |path| old?.body().folders.get::<Bytes>(path);
            pending.extend(new.body().folders.iter().map(|(path, inner)| (inner, twin(path))));
        }
        found
    }

    pub fn insert(&mut self, folder: &Path, listing: Listing) {
        self.subtree_mut(folder).body_mut().listing = listing;
    }

    /// Makes `folder`, and all beneath it, what it is in `other`.
    pub fn take_from(&mut self, other: &Self, folder: &Path) {
        if let Some(theirs) = other.subtree(folder) {
            *self.subtree_mut(folder) = theirs.clone();
        }
    }

    /// Changes the items of `folder`, if the tree has it.
    pub fn edit(&mut self, folder: &Path, change: impl FnOnce(&mut Vec<Item>)) {
        let Some(listing) = self.get(folder) else { return };
        let mut items = listing.items().collect();
        change(&mut items);
        let changed = listing.with_items(&items);
        if changed != *listing {
            self.insert(folder, changed);
        }
    }

    /// Removes `folder`, which is not the top, and all beneath it.
    pub fn remove(&mut self, folder: &Path) {
        if let Some(above) = folder.parent().filter(|_| self.subtree(folder).is_some()) {
            self.subtree_mut(above).body_mut().folders.remove(folder.as_os_str().as_bytes());
        }
    }

    fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0.path))
    }

    fn listing(&self) -> Option<&Listing> {
        Some(&self.body().listing).filter(|listing| !listing.0.is_empty())
    }

    fn body(&self) -> &Body {
        let read = || self.0.saved.as_ref().map(|(file, address)| file.read(*address));
        self.0.body.get_or_init(|| read().unwrap_or_default())
    }

    #[allow(clippy::expect_used, reason = "`body` fills the cell, and a clone keeps it")]
    fn body_mut(&mut self) -> &mut Body {
        self.body();
        let node = Arc::make_mut(&mut self.0);
        (node.summary, node.saved) = (OnceLock::new(), None);
        node.body.get_mut().expect("it was read just now")
    }

    fn subtree(&self, folder: &Path) -> Option<&Self> {
        steps(folder).try_fold(self, |tree, path| tree.body().folders.get(path))
    }

    fn subtree_mut(&mut self, folder: &Path) -> &mut Self {
        steps(folder).fold(self, |tree, path| {
            let entry = tree.body_mut().folders.entry(Bytes::copy_from_slice(path));
            entry.or_insert_with_key(|path| {
                Self(Arc::new(Node { path: path.clone(), ..Node::default() }))
            })
        })
    }

    fn descend(&self, enters: impl Fn(&Self) -> bool) -> impl Iterator<Item = (&Path, &Listing)> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            loop {
                let tree = pending.pop()?;
                if let Some(listing) = enters(tree).then(|| tree.listing()).flatten() {
                    pending.extend(tree.body().folders.values().rev());
                    return Some((tree.path(), listing));
                }
            }
        })
    }
}

/// The paths on the way from the top to `folder`, that one included.
fn steps(folder: &Path) -> impl Iterator<Item = &[u8]> {
    let path = folder.as_os_str().as_bytes();
    let ends = memchr::memchr_iter(b'/', path).chain([path.len()]);
    ends.filter(|&end| end > 0).map(|end| &path[..end])
}
