//! A nested jail's layers: its parent's, under a copy of the changes that the parent has made.
//!
//! The parent's ignored folders are not copied. They show through from its scratch, as the host's
//! do from the workspace.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Builder;
use crate::base::blocks;
use crate::base::stored::StoredLayer;
use crate::folder::{Folder, Status};
use crate::ignore::Rules;
use crate::list::stamp::stamp;
use crate::list::walk::{ALWAYS_COPIED, is_worth_a_copy};
use crate::name::Name;
use crate::node::Node;
use crate::repository::Repository;
use crate::root::{Purpose, Root};
use crate::screen::Screen;
use crate::view::{Layer, LayerStack, MergedFs};

impl Builder<'_> {
    pub(super) fn on_parent(&mut self, root: Root, parent: &Root) -> io::Result<Root> {
        let mut root = Root {
            purpose: root.purpose,
            scratch: None,
            inherits: false,
            kept: 0,
            throwaway: Default::default(),
            ..parent.clone()
        };
        let view = parent.open_all()?;
        root.mode = view.find(&root.path)?.source.ok_or(io::ErrorKind::NotADirectory)?.1.mode;
        let is_snapshot = self.is_snapshot_asked(&root);
        if is_snapshot && root.unfixed > 0 {
            return self.take_snapshot(&view, &mut root).map(|()| root);
        }
        // The parent's pins would go with its folder, which may be freed before this run's is.
        let mut stored =
            root.lower.iter().filter_map(|it| StoredLayer::holding(self.params.store, it));
        stored.try_for_each(|layer| layer.pin(self.params.run))?;

        let Some((upper, _)) = &parent.scratch else { return Ok(root) };
        let scratch = Folder::open(upper)?;
        if Status::of(&scratch)?.mode == parent.mode && scratch.names()?.is_empty() {
            return Ok(root);
        }
        let written = LayerStack::partial(&root.path, &[Layer::new(scratch, false)]);
        let mut left = match is_snapshot || parent.purpose == Purpose::Git {
            true => BTreeMap::new(),
            false => ignored_in(&self.parents, self.params.repository, parent, &written)?,
        };
        let copy = self.own_layer("copy");
        self.copy(&written, &copy, true, &|path| !left.contains_key(path))?;
        root.lower.insert(0, copy);
        if left.is_empty() {
            return Ok(root);
        }
        root.add_unfixed(upper.clone());
        root.ignored.extend(left.keys());
        if let Some(uncopied) = &mut root.uncopied {
            for (path, stamp) in uncopied.drain(..) {
                left.entry(path.into_path()).or_insert(stamp);
            }
            uncopied.extend(left.iter().map(|(path, stamp)| (Name::new(path), *stamp)));
            let layer = self.own_layer("screen");
            std::fs::create_dir(&layer)?;
            let screen = Screen::new(&root.path, upper, &layer, left.keys().map(|it| &**it));
            self.staging.screens.push(Arc::new(screen.raise()?));
            root.add_unfixed(layer);
        }
        Ok(root)
    }
}

/// The ignored paths in `written`, the scratch of `parent`, that can stay there, and their stamps.
/// `roots` are all those of its jail.
pub(super) fn ignored_in(
    roots: &[&Root],
    repository: Option<&Repository>,
    parent: &Root,
    written: &LayerStack,
) -> io::Result<BTreeMap<PathBuf, u64>> {
    let views = roots.iter().map(|root| root.open_all());
    let mut disk = MergedFs(views.collect::<io::Result<_>>()?);
    let rules = Rules::of_root(&mut disk, parent, repository)?;
    let fixed = LayerStack::partial(&parent.path, &parent.open(0..parent.fixed())?);
    let (mut left, mut pending) = (BTreeMap::new(), vec![(parent.path.clone(), rules)]);
    while let Some((folder, rules)) = pending.pop() {
        // The parent is at work, so anything may be gone by now. It is then left to the copy.
        let Ok(place) = written.place(&folder) else { continue };
        let mut files = Vec::new();
        for name in place.names()?.iter().filter(|name| !place.is_sealed && *name != ".git") {
            let (path, found) = (folder.join(name), place.find(name).unwrap_or_default());
            let Some((_, status)) = found.source else { continue };
            let is_ignored = |path: &Path| {
                rules.matches(path, found.node.is_folder())
                    && rules.tracks(&disk, path) != Some(true)
            };
            if !is_ignored(&path) {
                if found.node.is_folder() && path.as_os_str().len() <= crate::MAX_PATH_BYTES {
                    let inner = rules.enter(&disk, &path).unwrap_or_else(|_| rules.clone());
                    pending.push((path, inner));
                }
            } else if name != ALWAYS_COPIED && !blocks(&fixed, &path) {
                match found.node {
                    Node::Folder(_) => drop(left.insert(path, stamp(&status))),
                    Node::File(..) => files.push((path, status)),
                    _ => {}
                }
            }
        }
        let count = files.len();
        files.retain(|(_, status)| !is_worth_a_copy(status.size, count));
        left.extend(files.into_iter().map(|(path, status)| (path, stamp(&status))));
    }
    Ok(left)
}

impl Root {
    /// What the running jail sees of this root.
    fn open_all(&self) -> io::Result<LayerStack> {
        let upper = self.scratch.as_ref().map(|(upper, _)| Folder::open(upper)).transpose()?;
        let layers = upper.map(|it| Layer::new(it, false)).into_iter().chain(self.open_lower()?);
        Ok(LayerStack::whole(&self.path, &layers.collect::<Vec<_>>()))
    }
}
