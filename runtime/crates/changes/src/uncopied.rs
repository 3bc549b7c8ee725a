//! What a run began with where its base has no copy: in ignored folders, and for large files.
//!
//! Those show through from a folder that goes on changing, so they are read from there only when
//! the run is scanned. The question is whether they are still what the run saw.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use crate::list::stamp::{Clock, stamp};
use crate::root::{NO_STAMP, Root};
use crate::view::{Found, Layer, LayerStack};

impl Root {
    /// The files and folders in which the jail sees what the host does during the run.
    pub fn live_paths(&self) -> Vec<&Path> {
        match &self.uncopied {
            _ if self.lower.last() != Some(&self.path) => Vec::new(),
            Some(uncopied) => uncopied.iter().map(|(path, _)| path.as_path()).collect(),
            None => vec![&self.path],
        }
    }
}

pub(crate) struct Uncopied<'a> {
    /// `None` if the root has no base.
    stamps: Option<HashMap<&'a Path, u64>>,
    layers: Vec<Layer>,
    base: LayerStack,
    /// Its time is the run's start.
    clock: Option<Clock>,
}

impl<'a> Uncopied<'a> {
    /// `layers` are those beneath the run's own.
    pub fn new(root: &'a Root, layers: &[Layer], started: i128) -> Self {
        let by_path = |(path, stamp): &'a (crate::name::Name, u64)| (path.as_path(), *stamp);
        Self {
            stamps: root.uncopied.as_ref().map(|all| all.iter().map(by_path).collect()),
            layers: layers.to_vec(),
            base: LayerStack::whole(&root.path, layers),
            clock: layers.last().map(|layer| Clock { now: started, ..Clock::of(&*layer.top) }),
        }
    }

    /// Corrects `found`, which the layers have at `path` now, to what the run began with. Returns
    /// whether that is lost, because another has changed it since.
    pub fn rewind(&self, path: &Path, found: &mut Found) -> io::Result<bool> {
        if found.source.is_some_and(|(layer, _)| self.layers[layer].is_frozen) {
            return Ok(false);
        }
        let status = found.source.filter(|_| found.node.exists()).map(|(_, status)| status);
        let is_newer = status
            .zip(self.clock)
            .is_some_and(|(it, clock)| found.node.is_leaf() && clock.is_racy(&it));
        let Some(stamps) = &self.stamps else { return Ok(is_newer) };
        let Some((&listed, &at_start)) = path.ancestors().find_map(|it| stamps.get_key_value(it))
        else {
            // A name that was added later is no part of the base, whether or not the jail saw it.
            *found = Found::default();
            return Ok(false);
        };
        let now = if listed == path { found.clone() } else { self.base.find(listed)? };
        let is_replaced =
            at_start != NO_STAMP && now.source.is_none_or(|it| stamp(&it.1) != at_start);
        let is_fixed = now.source.is_some_and(|(layer, _)| self.layers[layer].is_frozen);
        Ok(match listed == path {
            true => is_replaced && !found.node.is_folder() && !self.is_cut_off(path)?,
            false => is_newer || is_replaced && !is_fixed && found.node.is_leaf(),
        })
    }

    /// Whether a fixed layer keeps `path` from showing, as when a parent jail removed its folder.
    fn is_cut_off(&self, path: &Path) -> io::Result<bool> {
        let fixed: Vec<_> = self.layers.iter().filter(|layer| layer.is_frozen).cloned().collect();
        Ok(LayerStack::partial(&self.base.path, &fixed)
            .place(crate::folder::split(path).0)?
            .is_sealed)
    }
}
