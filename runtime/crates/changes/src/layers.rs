//! Writes other runs' changes into one more lower layer for each root that they touch.

use std::io;
use std::path::{Path, PathBuf};

use super::copy::{Copier, place_leaf};
use super::folder::{Folder, at, if_present, split, unless_taken};
use super::node::Node;
use super::root::{NO_STAMP, Root};
use super::run_layers::{Context, RunLayers, Stack};
use super::view::{LayerStack, MergedFs};
use crate::base::blocks;
use crate::kept;
use crate::name::Name;

pub struct Layers<'a> {
    /// What the new layers will lie on.
    disk: &'a MergedFs,
    run: &'a Path,
    roots: &'a mut [Root],
    /// The folders that an earlier run has given already.
    given: Vec<PathBuf>,
}

impl<'a> Layers<'a> {
    /// The layers are made in the folder `run` when they are first needed, and added to `roots`.
    pub fn new(disk: &'a MergedFs, run: &'a Path, roots: &'a mut [Root]) -> Self {
        Self { disk, run, roots, given: Vec::new() }
    }

    pub fn put(&mut self, path: &Path, node: &Node) -> io::Result<()> {
        self.write(path, node).map_err(at(path))
    }

    /// As `put`, unless the layer has that path already.
    pub fn offer(&mut self, path: &Path, node: &Node) -> io::Result<()> {
        unless_taken(self.put(path, node))
    }

    /// Offers what an earlier run wrote beneath each of `folders`.
    pub fn offer_folders(&mut self, run: &Context, folders: &[&Path]) -> io::Result<()> {
        if folders.is_empty() {
            return Ok(());
        }
        for (root, stack) in RunLayers::open(run)?.stacks {
            let mut own: Vec<_> =
                folders.iter().copied().filter(|it| it.starts_with(&root.path)).collect();
            let count = own.len();
            own.retain(|path| !self.given.iter().any(|given| given == path));
            self.given.extend(own.iter().map(PathBuf::from));
            if own.len() == count {
                self.lie_on_kept(&run.store, &root.path, &stack, &mut own)?;
            }
            let view = LayerStack::partial(&root.path, &stack.fresh);
            for path in own {
                unless_taken(self.overlay(&view, path)).map_err(at(path))?;
            }
        }
        Ok(())
    }

    /// Lays the root `top` on the layers in which an earlier run's `stack` keeps ignored folders.
    /// Only those of `folders` that cannot show from there remain.
    fn lie_on_kept(
        &mut self,
        store: &Path,
        top: &Path,
        stack: &Stack,
        folders: &mut Vec<&Path>,
    ) -> io::Result<()> {
        let Some(index) = self.roots.iter().position(|root| root.path == top) else {
            return Ok(());
        };
        let root = &self.roots[index];
        let above =
            LayerStack::partial(top, &[root.open(0..root.fixed())?, stack.unkept.clone()].concat());
        let shown: Vec<_> =
            folders.extract_if(.., |it| !stack.kept.is_empty() && !blocks(&above, it)).collect();
        if shown.is_empty() {
            return Ok(());
        }
        let beneath = LayerStack::whole(top, &root.open_lower()?);
        // The topmost layer decides a folder's mode, and the kept ones may have an old one.
        shown.iter().try_for_each(|path| self.folder_at(split(path).0).map(drop))?;
        let (mut layers, root) = (stack.kept.clone(), &mut self.roots[index]);
        kept::fold(
            &mut layers,
            &beneath,
            kept::layer_of(store, &self.run.join(format!("kept{index}-{}", root.kept))),
        )?;
        for layer in layers {
            layer.pin(self.run)?;
            root.lower.insert(root.fixed() + root.kept, layer.files());
            (root.kept, root.unfixed) = (root.kept + 1, root.unfixed + 1);
        }
        root.ignored.extend(shown.iter().copied());
        if let Some(uncopied) = &mut root.uncopied {
            let is_new = |path: &&Path| !uncopied.iter().any(|it| it.0.as_path() == *path);
            let added: Vec<_> =
                shown.into_iter().filter(is_new).map(|it| (Name::new(it), NO_STAMP)).collect();
            uncopied.extend(added);
        }
        Ok(())
    }

    fn write(&mut self, path: &Path, node: &Node) -> io::Result<()> {
        if let Node::Folder(mode) = node {
            return self.folder_at(path)?.map_or(Ok(()), |folder| folder.set_mode(*mode));
        }
        let (parent, name) = split(path);
        match (self.folder_at(parent)?, node) {
            (None, _) => Ok(()),
            (Some(folder), Node::Absent) => folder.make_whiteout(name),
            (Some(folder), leaf) => place_leaf(leaf, &folder, name),
        }
    }

    /// Lays another run's part of a folder over this one's, marks and all.
    fn overlay(&mut self, view: &LayerStack, path: &Path) -> io::Result<()> {
        let found = view.find(path)?;
        if !found.node.is_folder() {
            return found.source.map_or(Ok(()), |_| self.write(path, &found.node));
        }
        let Some(target) = self.folder_at(path)? else { return Ok(()) };
        if !target.names()?.is_empty() {
            return Ok(());
        }
        Copier { keeps_marks: true, wants: &|_, _| true, room: u64::MAX }.copy(
            view,
            path,
            Some(&target),
        )
    }

    /// The layer's folder for `path`, made if need be. `None` if something above it is no folder.
    fn folder_at(&mut self, path: &Path) -> io::Result<Option<Folder>> {
        let Some(index) = self.roots.iter().rposition(|root| path.starts_with(&root.path)) else {
            return Ok(None);
        };
        let (root, layer) = (&mut self.roots[index], self.run.join(format!("from{index}")));
        if !root.inherits {
            std::fs::create_dir_all(&layer)?;
            Folder::open(&layer)?.set_mode(root.mode)?;
            root.lower.insert(0, layer.clone());
            root.inherits = true;
        }
        let (mut folder, mut reached) = (Folder::open(&layer)?, root.path.clone());
        let relative = path.strip_prefix(&root.path).unwrap_or(path);
        if let Some(existing) = if_present(folder.folder(relative))? {
            return Ok(Some(existing));
        }
        for name in relative {
            reached.push(name);
            if folder.status(name)?.is_none() {
                folder.make_folder(name)?;
                let mode =
                    if let Node::Folder(mode) = self.disk.node(&reached)? { mode } else { 0o755 };
                folder.folder(name)?.set_mode(mode)?;
            }
            let Some(inner) = if_present(folder.folder(name))? else { return Ok(None) };
            folder = inner;
        }
        Ok(Some(folder))
    }
}
