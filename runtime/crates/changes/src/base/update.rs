//! Brings a workspace's stack of layers up to date with a file list.
//!
//! A layer that a run has pinned never changes. The edits go into the lowest layer that is not
//! pinned, which folds those above it away, or else into a new layer on top.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::manifest::{BaseFolder, Entry, Manifest};
use super::plan::{self, Edit};
use super::stored::StoredLayer;
use super::write::Writer;
use crate::folder::split;
use crate::list::listing::RACY;
use crate::list::stamp::{COARSEST_STEP, now};
use crate::list::tree::{Saved, Tree, TreeFile};
use crate::view::LayerStack;

/// Each layer slows every lookup in a jail a little.
const MAX_LAYERS: usize = 6;

pub(super) struct Updater<'a> {
    folder: &'a BaseFolder,
    pub manifest: Manifest,
    lists: Arc<TreeFile>,
    host: &'a LayerStack,
    delete: &'a dyn Fn(&Path),
    /// What the layers of `manifest` hold.
    pub held: Tree,
}

impl<'a> Updater<'a> {
    pub fn new(
        folder: &'a BaseFolder,
        host: &'a LayerStack,
        delete: &'a dyn Fn(&Path),
    ) -> io::Result<Self> {
        let (mut manifest, lists) = (folder.read_for(&host.path)?, folder.lists(false)?);
        let is_whole = |it: &Entry| lists.holds(it.list) && folder.layer(&it.name).files().exists();
        if !manifest.layers.iter().all(is_whole) {
            log::debug!("the base of `{}` has lost a part", host.path.display());
            manifest.layers.clear();
        }
        let held = manifest.layers.last().map(|top| lists.open(top.list)).unwrap_or_default();
        Ok(Self { folder, manifest, lists, host, delete, held })
    }

    /// Makes the layers hold `wanted`, as far as the budget goes. Returns the files that changed
    /// between the walk and the copy.
    pub fn update(&mut self, wanted: Tree) -> io::Result<Vec<PathBuf>> {
        let lists = self.lists.clone();
        let updated = self.try_update(wanted);
        let is_lost = updated.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
        if is_lost || lists.has_failed() {
            self.folder.forget()?;
            return Err(io::Error::other(
                "its copy in the store is damaged, and will be made anew",
            ));
        }
        updated
    }

    fn try_update(&mut self, mut wanted: Tree) -> io::Result<Vec<PathBuf>> {
        let depth = self.manifest.layers.len();
        let (held, saved_at) =
            (self.held.clone(), self.manifest.layers.last().map_or(0, |it| it.listed_at));
        plan::reconcile(&mut wanted, &held, saved_at + COARSEST_STEP < now());
        self.manifest.bytes = plan::fit(&mut wanted, self.manifest.budget);
        let unpinned = self.layers(depth).position(|layer| !layer.is_pinned());
        if let Some(lowest) = unpinned.filter(|lowest| lowest + 1 < depth) {
            return self.rewrite(wanted, lowest + 1, true);
        }
        if wanted.equals(&held) && held.summary().flags & RACY == 0 {
            // The walk's own tree needs no reading from a file.
            self.held = wanted;
            return Ok(Vec::new());
        }
        let edits = self.edits(&wanted, &held, depth)?;
        if !edits.is_empty() && unpinned.is_none() && depth >= MAX_LAYERS {
            return self.rewrite(wanted, 1, false);
        }
        let is_in_place = depth > 0 && (unpinned.is_some() || edits.is_empty());
        if edits.is_empty() && wanted.equals(&held) {
            return Ok(Vec::new());
        }
        let moved = self.write(&wanted, &edits, depth, is_in_place, None)?;
        self.commit(wanted, moved)
    }

    /// Replaces all the layers with one, which has no whiteout and no opaque folder.
    pub fn flatten(&mut self) -> io::Result<()> {
        log::debug!("an old layer hides an uncopied path, so the base is linked anew");
        self.rewrite(self.held.clone(), 0, false).map(drop)
    }

    pub fn stack(&self, depth: usize) -> io::Result<LayerStack> {
        let layers = self.layers(depth).rev().map(|layer| layer.open());
        Ok(LayerStack::partial(&self.host.path, &layers.collect::<io::Result<Vec<_>>>()?))
    }

    /// The lowest `depth` layers, bottom first.
    pub fn layers(&self, depth: usize) -> impl DoubleEndedIterator<Item = StoredLayer> {
        self.manifest.layers[..depth].iter().map(|entry| self.folder.layer(&entry.name))
    }

    /// Builds on the lowest `kept` layers, and drops the others.
    fn rewrite(
        &mut self,
        wanted: Tree,
        kept: usize,
        is_in_place: bool,
    ) -> io::Result<Vec<PathBuf>> {
        let old = self.list_of(kept);
        let dropped = self.layers(self.manifest.layers.len()).skip(kept);
        let mut dropped = dropped.map(|layer| layer.open()).collect::<io::Result<Vec<_>>>()?;
        dropped.reverse();
        let (spare, held) = (LayerStack::partial(&self.host.path, &dropped), self.held.clone());
        let edits = self.edits(&wanted, &old, kept)?;
        let moved = self.write(&wanted, &edits, kept, is_in_place, Some((&spare, &held)))?;
        self.commit(wanted, moved)
    }

    /// What the lowest `depth` layers hold.
    fn list_of(&self, depth: usize) -> Tree {
        self.manifest.layers[..depth]
            .last()
            .map(|top| self.lists.open(top.list))
            .unwrap_or_default()
    }

    fn edits<'t>(
        &self,
        wanted: &'t Tree,
        held: &'t Tree,
        depth: usize,
    ) -> io::Result<Vec<Edit<'t>>> {
        let stack = self.stack(depth)?;
        Ok(plan::edits(wanted, held, |relative| {
            let path = self.host.path.join(relative);
            let is_same = || stack.find(&path)?.node.same(&self.host.find(&path)?.node);
            is_same().unwrap_or(false)
        }))
    }

    /// Writes into the topmost of the lowest `kept` layers, or into a new one above them.
    fn write(
        &mut self,
        wanted: &Tree,
        edits: &[Edit],
        kept: usize,
        is_in_place: bool,
        spare: Option<(&LayerStack, &Tree)>,
    ) -> io::Result<Vec<PathBuf>> {
        self.manifest.layers.truncate(kept);
        if is_in_place {
            // A launch that is killed from here on leaves the layer half written.
            self.folder.forget()?;
        } else {
            let name = format!("{:x}", now());
            self.manifest.layers.push(Entry { name, list: Saved::default(), listed_at: 0 });
        }
        let depth = self.manifest.layers.len();
        let layer =
            StoredLayer::create(self.folder.path.join(&self.manifest.layers[depth - 1].name))?;
        let (stack, host, delete) = (&self.stack(depth)?, self.host, self.delete);
        let written = Writer { layer: &layer, stack, host, wanted, spare, delete }.write(edits);
        written.inspect_err(|_| {
            if !layer.is_pinned() {
                delete(&layer.0);
            }
        })
    }

    fn commit(&mut self, mut tree: Tree, moved: Vec<PathBuf>) -> io::Result<Vec<PathBuf>> {
        for (folder, name) in moved.iter().map(|path| split(path)) {
            // No file has this stamp, so the next launch copies it again.
            tree.edit(folder, |items| {
                for item in items.iter_mut().filter(|item| item.name == name) {
                    (item.stamp, item.flags) = (1, item.flags & !RACY);
                }
            });
        }
        let list = self.lists.save(&tree, &self.held)?;
        if let Some(top) = self.manifest.layers.last_mut() {
            (top.list, top.listed_at) = (list, now());
        }
        if self.lists.is_wasteful(&tree) {
            let (lists, mut beneath) = (self.folder.lists(true)?, Tree::default());
            for layer in &mut self.manifest.layers {
                layer.list = lists.save(&self.lists.open(layer.list), &beneath)?;
                beneath = lists.open(layer.list);
            }
            self.lists = lists;
        }
        self.held = self.list_of(self.manifest.layers.len());
        self.folder.write(&self.manifest).map(|()| moved)
    }
}
