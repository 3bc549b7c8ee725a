//! A workspace's base: a copy of its files that stays as it is while runs lie on it.
//!
//! A jail's overlay has these lower layers, topmost first:
//!
//! 1. an index that fits the copies (`index`),
//! 2. the copies, as a stack of layers that runs share (`update`),
//! 3. whiteouts for all the host's names but the uncopied ones (`crate::screen`),
//! 4. the host's folder, for ignored folders and large files.
//!
//! The last two are left out when everything is copied.

mod index;
mod manifest;
mod plan;
mod progress;
pub(crate) mod stored;
mod sweep;
mod update;
pub(crate) mod write;

pub use progress::{Progress, on_progress};
pub use sweep::{free_unpinned, sweep, would_sweep};

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use subjail_policy::PathSet;

use crate::folder::{Folder, split};
use crate::list::listing::{IGNORED, Kind, RACY, UNCOPIED};
use crate::list::tree::Tree;
use crate::list::{FileList, stamp};
use crate::screen::Screen;
use crate::view::LayerStack;
use manifest::BaseFolder;
use stored::StoredLayer;
use update::Updater;

/// How often git's files are listed again if the host's git is at work on them meanwhile.
const GIT_ATTEMPTS: usize = 3;

/// A base that one run has pinned.
pub(crate) struct Base {
    pub top: PathBuf,
    /// Topmost first.
    pub layers: Vec<StoredLayer>,
    pub stack: LayerStack,
    /// The paths that show through from the host, with their stamps.
    pub uncopied: Vec<(PathBuf, u64)>,
    pub screen: Option<Screen>,
    tree: Tree,
    /// Other launches in this workspace wait until the base is dropped.
    folder: BaseFolder,
    manifest: manifest::Manifest,
}

/// The run that wants a base.
pub(crate) struct Tenant<'a> {
    pub run: &'a Path,
    pub store: &'a Path,
    pub hidden: &'a PathSet,
    /// Deletes a tree in the store.
    pub delete: &'a dyn Fn(&Path),
}

impl Base {
    /// Brings the base of `list`'s folder up to date, and pins it for `tenant`.
    pub fn pin(list: &FileList, tenant: &Tenant) -> io::Result<Self> {
        let top = list.top();
        let folder = BaseFolder::lock(&crate::list::store_folder(tenant.store, top), top)?;
        let host = LayerStack::live(top, Folder::open(top)?);
        let mut updater = Updater::new(&folder, &host, tenant.delete)?;
        let mut wanted = list.tree_with_git(tenant.store, &updater.held)?;
        for attempt in 1..=GIT_ATTEMPTS {
            let hidden = tenant.hidden.beneath(top).chain([tenant.store]);
            plan::leave_out(&mut wanted, hidden.filter_map(|path| path.strip_prefix(top).ok()));
            // A ref that was copied after the walk may lead to objects that the walk did not see.
            let moved = updater.update(wanted)?;
            if attempt == GIT_ATTEMPTS || !moved.iter().any(|path| list.is_git(path)) {
                break;
            }
            wanted = list.list_git_again(tenant.store, &updater.held)?;
        }

        let uncopied = uncopied(&updater.held, &host)?;
        let key =
            uncopied.iter().flat_map(|(path, _)| path.as_os_str().as_bytes().iter().chain(b"\0"));
        let screen = folder.layer(&format!("screen-{:x}", stamp::hash(key.copied())));
        let mut stack = updater.stack(updater.manifest.layers.len())?;
        if updater.manifest.layers.len() > 1 && uncopied.iter().any(|it| blocks(&stack, &it.0)) {
            updater.flatten()?;
            stack = updater.stack(1)?;
        }
        let layers: Vec<_> = updater.layers(updater.manifest.layers.len()).rev().collect();
        layers.iter().try_for_each(|layer| layer.pin(tenant.run))?;
        let Updater { held: tree, manifest, .. } = updater;
        let screen = (!uncopied.is_empty()).then(|| {
            let is_new = screen.pin_status().is_none();
            let layer = if is_new { StoredLayer::create(screen.0)? } else { screen };
            let mut screen =
                Screen::new(top, top, &layer.files(), uncopied.iter().map(|it| &*it.0));
            if is_new {
                screen.cover_ahead()?;
            }
            // A copy hides the host's file of the same name, so that needs no whiteout.
            screen.spare(|folder| {
                let items = tree.get(folder).into_iter().flat_map(|listing| listing.items());
                items
                    .filter(|item| item.kind != Kind::Folder)
                    .map(|item| item.name.into())
                    .collect()
            });
            layer.pin(tenant.run).map(|()| screen)
        });
        let screen = screen.transpose()?;
        Ok(Self { top: top.into(), layers, stack, uncopied, screen, tree, folder, manifest })
    }

    /// Whether the base has the entries of `folder`.
    pub fn has_folder(&self, folder: &Path) -> bool {
        folder.strip_prefix(&self.top).is_ok_and(|relative| self.tree.get(relative).is_some())
    }

    /// Deletes the layers that are out of date and unused, and lets other launches go on.
    pub fn release(self, delete: &dyn Fn(&Path)) {
        self.folder.prune(&self.manifest, delete);
    }
}

/// Whether `stack` would keep a lower layer's `path` from showing as it is.
pub(crate) fn blocks(stack: &LayerStack, path: &Path) -> bool {
    let blocks = || {
        let place = stack.place(split(path).0)?;
        io::Result::Ok(place.is_sealed || place.find(split(path).1)?.source.is_some())
    };
    blocks().unwrap_or(true)
}

fn uncopied(tree: &Tree, host: &LayerStack) -> io::Result<Vec<(PathBuf, u64)>> {
    let mut paths = Vec::new();
    for (folder, listing) in tree.leading_to(UNCOPIED) {
        for item in listing.items().filter(|item| item.is(UNCOPIED)) {
            let path = host.path.join(folder).join(item.name);
            // Only its stamp will tell whether the host changes it during the run.
            if item.flags & (RACY | IGNORED) == RACY {
                host.find(&path)?.source.inspect(|(_, status)| stamp::outwait(status));
            }
            paths.push((path, item.stamp));
        }
    }
    Ok(paths)
}
