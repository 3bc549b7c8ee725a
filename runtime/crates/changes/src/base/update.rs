//! Brings a workspace's stack of layers up to date with a file list.
//!
//! A layer that a run has pinned never changes. The edits go into the lowest layer that is not
//! pinned, which folds those above it away, or else into a new layer on top.

use std::io;
use std::path::{Path, PathBuf};

use super::manifest::{BaseFolder, Manifest};
use super::plan::{self, Edit};
use super::stored::StoredLayer;
use super::write::Writer;
use crate::folder::split;
use crate::list::listing::RACY;
use crate::list::stamp::{COARSEST_STEP, now};
use crate::list::tree::Tree;
use crate::view::LayerStack;

/// Each layer slows every lookup in a jail a little.
const MAX_LAYERS: usize = 6;

pub(super) struct Updater<'a> {
    pub folder: &'a BaseFolder,
    pub manifest: Manifest,
    pub host: &'a LayerStack,
    pub delete: &'a dyn Fn(&Path),
    /// What the layers of `manifest` hold.
    pub held: Tree,
}

impl Updater<'_> {
    /// Makes the layers hold `wanted`, as far as the budget goes. Returns the files that changed
    /// between the walk and the copy.
    pub fn update(&mut self, mut wanted: Tree) -> io::Result<Vec<PathBuf>> {
        let depth = self.manifest.layers.len();
        let Some((held, saved_at)) = self.list_of(depth) else {
            log::debug!(
                "the base of `{}` has no list, so it starts afresh",
                self.host.path.display()
            );
            self.manifest.layers.clear();
            return self.update(wanted);
        };
        plan::reconcile(&mut wanted, &held, saved_at + COARSEST_STEP < now());
        self.manifest.bytes = plan::fit(&mut wanted, self.manifest.budget);
        self.held = held;
        let unpinned = self.layers(depth).position(|layer| !layer.is_pinned());
        if let Some(lowest) = unpinned.filter(|lowest| lowest + 1 < depth) {
            return self.rewrite(wanted, lowest + 1, true);
        }
        let held = self.held.clone();
        let edits = self.edits(&wanted, &held, depth)?;
        if !edits.is_empty() && unpinned.is_none() && depth >= MAX_LAYERS {
            return self.rewrite(wanted, 1, false);
        }
        let is_in_place = depth > 0 && (unpinned.is_some() || edits.is_empty());
        if edits.is_empty() && wanted.changes(&held).is_empty() {
            self.held = wanted;
            return Ok(Vec::new());
        }
        let moved = self.write(&wanted, &edits, depth, is_in_place, None)?;
        self.commit(wanted, is_in_place.then_some(&held), moved)
    }

    /// Replaces all the layers with one, which has no whiteout and no opaque folder.
    pub fn flatten(&mut self) -> io::Result<Vec<PathBuf>> {
        log::debug!("an old layer hides an uncopied path, so the base is linked anew");
        self.rewrite(self.held.clone(), 0, false)
    }

    pub fn stack(&self, depth: usize) -> io::Result<LayerStack> {
        let layers = self.layers(depth).rev().map(|layer| layer.open());
        Ok(LayerStack::partial(&self.host.path, &layers.collect::<io::Result<Vec<_>>>()?))
    }

    /// The lowest `depth` layers, bottom first.
    pub fn layers(&self, depth: usize) -> impl DoubleEndedIterator<Item = StoredLayer> {
        self.manifest.layers[..depth].iter().map(|name| self.folder.layer(name))
    }

    /// Builds on the lowest `kept` layers, and drops the others.
    fn rewrite(
        &mut self,
        wanted: Tree,
        kept: usize,
        is_in_place: bool,
    ) -> io::Result<Vec<PathBuf>> {
        let Some((old, _)) = self.list_of(kept) else { return self.rewrite(wanted, 0, false) };
        let dropped = self.layers(self.manifest.layers.len()).skip(kept);
        let mut dropped = dropped.map(|layer| layer.open()).collect::<io::Result<Vec<_>>>()?;
        dropped.reverse();
        let (spare, held) = (LayerStack::partial(&self.host.path, &dropped), self.held.clone());
        let edits = self.edits(&wanted, &old, kept)?;
        let moved = self.write(&wanted, &edits, kept, is_in_place, Some((&spare, &held)))?;
        self.commit(wanted, is_in_place.then_some(&old), moved)
    }

    /// What the lowest `depth` layers hold, and when that was saved.
    fn list_of(&self, depth: usize) -> Option<(Tree, i128)> {
        let top = self.layers(depth).next_back();
        top.map_or(Some(Default::default()), |layer| Tree::load(&layer.0.join("list")))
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
            self.manifest.layers.push(format!("{:x}", now()));
        }
        let depth = self.manifest.layers.len();
        let layer = StoredLayer::create(self.folder.path.join(&self.manifest.layers[depth - 1]))?;
        let (stack, host, delete) = (&self.stack(depth)?, self.host, self.delete);
        let written = Writer { layer: &layer, stack, host, wanted, spare, delete }.write(edits);
        written.inspect_err(|_| {
            if !layer.is_pinned() {
                delete(&layer.0);
            }
        })
    }

    fn commit(
        &mut self,
        mut tree: Tree,
        old: Option<&Tree>,
        moved: Vec<PathBuf>,
    ) -> io::Result<Vec<PathBuf>> {
        for (folder, name) in moved.iter().map(|path| split(path)) {
            // No file has this stamp, so the next launch copies it again.
            tree.edit(folder, |items| {
                for item in items.iter_mut().filter(|item| item.name == name) {
                    (item.stamp, item.flags) = (1, item.flags & !RACY);
                }
            });
        }
        if let Some(top) = self.layers(self.manifest.layers.len()).next_back() {
            tree.save(&top.0.join("list"), old, &now())?;
        }
        self.held = tree;
        self.folder.write(&self.manifest).map(|()| moved)
    }
}
