//! Writes edits into the top layer of a base, while no jail lies on that layer.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use subjail_base::threads::lock;

use super::plan::Edit;
use super::progress::Meter;
use super::stored::StoredLayer;
use crate::copy::{place_leaf, set_time, unless_out_of_reach};
use crate::folder::{Folder, at, if_present, make_folders, split};
use crate::list::listing::{Item, Kind, OBJECT, RACY, UNCOPIED, find};
use crate::list::stamp::stamp;
use crate::list::tree::Tree;
use crate::queue;
use crate::view::{LayerStack, Place};

/// How often a file is copied if its owner is writing to it meanwhile.
const ATTEMPTS: usize = 3;
/// A hard link alters the status of the user's file, so git's objects are copied while that is
/// cheap: if they are among no more files than this, and no larger.
const FEW_FILES: usize = 200;
const SMALL_BYTES: u64 = 1 << 20;

pub(super) struct Writer<'a> {
    pub layer: &'a StoredLayer,
    /// `layer` and those beneath it.
    pub stack: &'a LayerStack,
    pub host: &'a LayerStack,
    pub wanted: &'a Tree,
    /// Layers that are being replaced, and their list. A hard link to them saves a copy.
    pub spare: Option<(&'a LayerStack, &'a Tree)>,
    pub delete: &'a dyn Fn(&Path),
}

impl Writer<'_> {
    /// Returns the files that were no longer as the list has them.
    pub fn write(&self, edits: &[Edit]) -> io::Result<Vec<PathBuf>> {
        let top = Folder::open(&self.layer.files())?;
        for edit in edits {
            self.arrange(&top, edit).map_err(at(&self.host.path.join(edit.folder)))?;
        }
        let is_leaf = |item: &&Item| item.kind != Kind::Folder;
        let count = |edit: &Edit| edit.added.iter().filter(is_leaf).count();
        let total = edits.iter().map(count).sum();
        let meter = Meter::new(&self.host.path, total);
        let (moved, host, spare) = (Mutex::new(Vec::new()), self.host, self.spare);
        queue::drain(edits.iter().filter(|edit| count(edit) > 0).collect(), |edit: &Edit, _| {
            let path = host.path.join(edit.folder);
            let (target, source) = (top.folder(edit.folder)?, host.clone().place(&path)?);
            let spare = spare.and_then(|(stack, tree)| {
                let items: Vec<_> = tree.get(edit.folder)?.items().collect();
                Some((stack.clone().place(&path).ok()?, items))
            });
            for item in edit.added.iter().filter(is_leaf) {
                let is_done = spare.as_ref().is_some_and(|it| reuse(&it.0, &it.1, item, &target))
                    || item.is(OBJECT) && link(&source, item, &target, total > FEW_FILES)
                    || copy(&source, item, &target).map_err(at(&path.join(item.name)))?;
                lock(&moved).extend((!is_done).then(|| edit.folder.join(item.name)));
                meter.count()?;
            }
            Ok(())
        })?;
        let touched: BTreeSet<_> = edits.iter().flat_map(|edit| edit.folder.ancestors()).collect();
        for (path, listing) in
            touched.iter().rev().filter_map(|it| Some((it, self.wanted.get(it)?)))
        {
            let folder = top.folder(path)?;
            set_time(&folder, listing.modified())?;
            folder.set_mode(listing.mode())?;
        }
        Ok(std::mem::take(&mut lock(&moved)))
    }

    /// Makes the edit's folder and those in it, and clears away what it removes or replaces.
    fn arrange(&self, top: &Folder, edit: &Edit) -> io::Result<()> {
        let folder = make_folders(top, edit.folder)?;
        let added_folders = edit.added.iter().filter(|item| item.kind == Kind::Folder);
        if edit.is_new {
            return added_folders.into_iter().try_for_each(|item| folder.make_folder(item.name));
        }
        folder.set_mode(0o700)?;
        for name in edit.added.iter().map(|item| item.name).chain(edit.removed.iter().copied()) {
            self.clear(&folder, name)?;
        }
        // What shows now comes from the layers beneath.
        let beneath = self.stack.clone().place(&self.stack.path.join(edit.folder))?;
        for name in &edit.removed {
            if beneath.find(name)?.node.exists() {
                folder.make_whiteout(name)?;
            }
        }
        for item in added_folders {
            let must_hide = beneath.find(item.name)?.node.is_folder();
            folder.make_folder(item.name)?;
            if must_hide {
                folder.folder(item.name)?.make_opaque()?;
            }
        }
        Ok(())
    }

    fn clear(&self, folder: &Folder, name: &OsStr) -> io::Result<()> {
        match folder.status(name)? {
            None => Ok(()),
            Some(status) if !status.kind.is_dir() => folder.remove_file(name),
            Some(status) => {
                let aside = self.layer.0.join(format!("gone-{}", status.inode));
                folder.rename(name, &Folder::open(&self.layer.0)?, split(&aside).1)?;
                (self.delete)(&aside);
                Ok(())
            }
        }
    }
}

fn reuse(spare: &Place, listed: &[Item], item: &Item, target: &Folder) -> bool {
    let is_same =
        |it: Item| (it.kind, it.stamp) == (item.kind, item.stamp) && !it.is(RACY | UNCOPIED);
    find(listed, item.name).is_some_and(is_same) && spare.hard_link(item.name, target).is_ok()
}

fn link(source: &Place, object: &Item, target: &Folder, is_among_many: bool) -> bool {
    let status = || source.find(object.name).ok()?.source;
    (is_among_many || status().is_some_and(|it| it.1.size > SMALL_BYTES))
        && source.hard_link(object.name, target).is_ok()
}

/// Returns whether the host's file was still the one that `item` describes.
fn copy(source: &Place, item: &Item, target: &Folder) -> io::Result<bool> {
    let look = || unless_out_of_reach(source.find(item.name)).map(Option::unwrap_or_default);
    let mut found = look()?;
    for attempt in 1..=ATTEMPTS {
        let Some((_, status)) = found.source.filter(|_| found.node.is_leaf()) else { break };
        let is_whole = match unless_out_of_reach(place_leaf(&found.node, target, item.name)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => false,
            placed => placed?.is_some(),
        };
        found = look()?;
        if is_whole && found.source.is_some_and(|(_, now)| stamp(&now) == stamp(&status)) {
            return Ok(item.is(OBJECT) || stamp(&status) == item.stamp);
        }
        // A file that never holds still, such as a log, stays as it was caught.
        if attempt < ATTEMPTS || !is_whole {
            if_present(target.remove_file(item.name))?;
        }
    }
    Ok(false)
}
