//! What a base should hold, and how that differs from what it does hold.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::folder::split;
use crate::list::listing::{Item, Kind, Listing, RACY, UNCOPIED, find};
use crate::list::tree::Tree;
use crate::list::walk::MAX_COPIED_BYTES;

/// Takes the `hidden` paths out of `tree`, so that no secret is copied into the store.
pub(super) fn leave_out<'a>(tree: &mut Tree, hidden: impl Iterator<Item = &'a Path>) {
    let mut by_folder: BTreeMap<&Path, Vec<&OsStr>> = BTreeMap::new();
    for path in hidden.filter(|path| path.file_name().is_some()) {
        by_folder.entry(split(path).0).or_default().push(split(path).1);
        tree.remove(path);
    }
    for (folder, mut names) in by_folder {
        names.sort_unstable();
        tree.edit(folder, |items| items.retain(|it| names.binary_search(&it.name).is_err()));
        // Or the next launch would take what is left for all that the folder holds.
        let (above, name) = split(folder);
        tree.edit(above, |items| {
            items.iter_mut().filter(|it| it.name == name).for_each(|it| it.size = 0)
        });
    }
}

/// Carries over what `held` knows better than a walk does. `has_aged` says that `held` was saved so
/// long ago that a file which has kept its status since is racy no more.
pub(super) fn reconcile(tree: &mut Tree, held: &Tree, has_aged: bool) {
    let doubted = tree.beside(held, if has_aged { RACY } else { 0 });
    let folders: Vec<PathBuf> =
        doubted.iter().filter(|it| it.2.is_some()).map(|it| it.0.into()).collect();
    for (folder, old) in folders.iter().filter_map(|folder| Some((folder, held.get(folder)?))) {
        let old: Vec<_> = old.items().collect();
        tree.edit(folder, |items| {
            for item in items.iter_mut().filter(|item| item.kind != Kind::Folder) {
                let Some(old) = find(&old, item.name).filter(|old| old.kind == item.kind) else {
                    continue;
                };
                if old.stamp == item.stamp && (has_aged || !old.is(RACY)) {
                    item.flags &= !RACY;
                }
                // To let a copied file show through instead could take a whole new base.
                if !old.is(UNCOPIED) && item.size <= MAX_COPIED_BYTES {
                    item.flags &= !UNCOPIED;
                }
            }
        });
    }
}

/// Leaves the largest files uncopied until the rest fit in `budget`. Returns the size of that rest.
pub(super) fn fit(tree: &mut Tree, budget: u64) -> u64 {
    if tree.summary().file_bytes <= budget {
        return tree.summary().file_bytes;
    }
    let class = |item: &Item| (u64::BITS - item.size.leading_zeros()) as usize;
    let mut classes = [0u64; 65];
    for item in tree.iter().flat_map(|(_, listing)| listing.items()).filter(Item::is_budgeted) {
        classes[class(&item)] = classes[class(&item)].saturating_add(item.size);
    }
    let mut total = 0u64;
    for (first_too_large, bytes) in classes.into_iter().enumerate() {
        if total.saturating_add(bytes) <= budget {
            total += bytes;
            continue;
        }
        log::debug!("the base's budget leaves files of {first_too_large} bits in size uncopied");
        // The ignore rules must be those of the start.
        let is_left =
            |it: &Item| it.is_budgeted() && class(it) >= first_too_large && it.name != ".gitignore";
        let folders = tree.iter().filter(|(_, listing)| listing.items().any(|it| is_left(&it)));
        for folder in folders.map(|(folder, _)| folder.to_owned()).collect::<Vec<_>>() {
            tree.edit(&folder, |items| {
                items.iter_mut().filter(|it| is_left(it)).for_each(|it| it.flags |= UNCOPIED);
            });
        }
        break;
    }
    total
}

/// What must change in one folder of a base.
pub(super) struct Edit<'a> {
    pub folder: &'a Path,
    /// The base does not have the folder yet.
    pub is_new: bool,
    pub removed: Vec<&'a OsStr>,
    /// Each replaces whatever has its name.
    pub added: Vec<Item<'a>>,
}

/// The edits that turn a copy of `held` into one of `wanted`, outer folders first. `is_intact` says
/// whether the copy of a racy file still equals the original.
pub(super) fn edits<'a>(
    wanted: &'a Tree,
    held: &'a Tree,
    is_intact: impl Fn(&Path) -> bool,
) -> Vec<Edit<'a>> {
    let copied = |listing: &'a Listing| listing.items().filter(|item| !item.is(UNCOPIED));
    let mut edits = Vec::new();
    for (folder, listing, old) in wanted.beside(held, RACY) {
        if old.is_some_and(|old| old == listing && !has_racy(old)) {
            continue;
        }
        let before: Vec<_> = old.into_iter().flat_map(copied).collect();
        let mut added: Vec<_> = copied(listing).collect();
        let names = before.iter().map(|item| item.name);
        let removed: Vec<_> = names.filter(|name| find(&added, name).is_none()).collect();
        added.retain(|item| {
            !find(&before, item.name).is_some_and(|old| {
                (old.kind, old.stamp) == (item.kind, item.stamp)
                    && (!old.is(RACY) || is_intact(&folder.join(item.name)))
            })
        });
        if old.is_none_or(|old| old.mode() != listing.mode()) || added.len() + removed.len() > 0 {
            edits.push(Edit { folder, is_new: old.is_none(), removed, added });
        }
    }
    edits
}

fn has_racy(listing: &Listing) -> bool {
    listing.items().any(|item| item.flags & (RACY | UNCOPIED) == RACY)
}
