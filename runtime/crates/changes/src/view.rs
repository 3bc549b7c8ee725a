//! Reads a stack of layers as an overlay would show it, without mounting one.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rustix::fs::FileType;
use subjail_base::threads::lock;

use super::folder::{Folder, Status, at, if_present, split};
use super::node::{Content, Loose, Node};

#[derive(Clone)]
pub struct Layer {
    pub top: Arc<Folder>,
    /// It lies in the store, and nothing writes to it any more.
    pub is_frozen: bool,
}

impl Layer {
    pub fn new(top: impl Into<Folder>, is_frozen: bool) -> Self {
        Self { top: Arc::new(top.into()), is_frozen }
    }
}

/// Layers, topmost first, that stand for the folder `path`. Its methods take absolute paths.
pub struct LayerStack {
    pub path: PathBuf,
    layers: Arc<[Layer]>,
    /// An ordinary folder, with no opaque marks to look for.
    is_plain: bool,
    /// The folder that was reached last, as the next is likely to be near it.
    last: Mutex<Option<Arc<Place>>>,
}

/// One folder of a [`LayerStack`].
pub struct Place {
    relative: PathBuf,
    layers: Arc<[Layer]>,
    /// The layers that show here, by index, and this folder in each.
    open: Vec<(usize, Arc<Folder>)>,
    /// Nothing beneath these layers would show through.
    pub is_sealed: bool,
}

#[derive(Clone, Default)]
pub struct Found {
    pub node: Node,
    /// The layer that decided, and its entry there, which can be a whiteout.
    pub source: Option<(usize, Status)>,
}

impl LayerStack {
    /// The top part of a stack.
    pub fn partial(path: &Path, layers: &[Layer]) -> Self {
        Self { path: path.to_owned(), layers: layers.into(), is_plain: false, last: None.into() }
    }

    /// A stack with nothing beneath it.
    pub fn whole(path: &Path, layers: &[Layer]) -> Self {
        Self { is_plain: layers.len() == 1, ..Self::partial(path, layers) }
    }

    /// A folder that others may write to.
    pub fn live(path: &Path, top: impl Into<Folder>) -> Self {
        Self::whole(path, &[Layer::new(top, false)])
    }

    /// The folder at `path`, which is empty if there is none.
    pub fn place(&self, path: &Path) -> io::Result<Arc<Place>> {
        let relative = path.strip_prefix(&self.path).map_err(io::Error::other)?;
        let mut last = lock(&self.last);
        let above = last.take().filter(|last| relative.starts_with(&last.relative));
        let mut place = above.unwrap_or_else(|| {
            let open = self.layers.iter().map(|layer| layer.top.clone()).enumerate().collect();
            let layers = self.layers.clone();
            Arc::new(Place { relative: PathBuf::new(), layers, open, is_sealed: false })
        });
        let rest = relative.strip_prefix(&place.relative).map_err(io::Error::other)?;
        if !self.is_plain {
            for name in rest {
                place = Arc::new(place.enter(name.as_ref(), true)?);
            }
        } else if !rest.as_os_str().is_empty() {
            place = Arc::new(place.enter(rest, false)?);
        }
        *last = Some(place.clone());
        Ok(place)
    }

    pub fn find(&self, path: &Path) -> io::Result<Found> {
        let (parent, name) = if path == self.path { (path, OsStr::new("")) } else { split(path) };
        self.place(parent)?.find(name)
    }
}

impl Clone for LayerStack {
    fn clone(&self) -> Self {
        Self { is_plain: self.is_plain, ..Self::partial(&self.path, &self.layers) }
    }
}

impl Place {
    fn enter(&self, path: &Path, has_marks: bool) -> io::Result<Self> {
        let (mut open, mut is_sealed) = (Vec::new(), self.is_sealed);
        for (layer, folder) in &self.open {
            let hides = match folder.folder(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => false,
                opened => match if_present(opened)? {
                    None => true,
                    Some(inner) => {
                        let is_opaque = has_marks && inner.is_opaque()?;
                        open.push((*layer, Arc::new(inner)));
                        is_opaque
                    }
                },
            };
            if hides {
                is_sealed = true;
                break;
            }
        }
        Ok(Self {
            relative: self.relative.join(path),
            layers: self.layers.clone(),
            open,
            is_sealed,
        })
    }

    /// The indices of the layers that show here.
    pub(crate) fn layers(&self) -> impl Iterator<Item = usize> {
        self.open.iter().map(|(index, _)| *index)
    }

    /// Gives the topmost entry called `name` the same name in `target`.
    pub(crate) fn hard_link(&self, name: &OsStr, target: &Folder) -> io::Result<()> {
        let mut tries = self.open.iter().map(|(_, folder)| target.hard_link(name, folder, name));
        let is_missing = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        let linked = tries.find(|linked| !linked.as_ref().is_err_and(is_missing));
        linked.unwrap_or(Err(io::ErrorKind::NotFound.into()))
    }

    /// Every name in any layer that shows, whiteouts included.
    pub fn names(&self) -> io::Result<BTreeSet<OsString>> {
        let mut names = BTreeSet::new();
        for (_, folder) in &self.open {
            names.extend(if_present(folder.names())?.unwrap_or_default());
        }
        Ok(names)
    }

    pub fn find(&self, name: &OsStr) -> io::Result<Found> {
        for (layer, folder) in &self.open {
            let Some(status) = folder.status(name)? else { continue };
            let node = match status.kind {
                _ if status.is_whiteout => Node::Absent,
                FileType::Directory => Node::Folder(status.mode),
                FileType::Symlink => Node::Link(folder.link_target(name)?),
                FileType::RegularFile => {
                    let Layer { top: root, is_frozen } = self.layers[*layer].clone();
                    let loose = Loose { root, path: self.relative.join(name), status, is_frozen };
                    Node::File(status.mode, Content::Loose(loose.into()))
                }
                _ => Node::Special,
            };
            return Ok(Found { node, source: Some((*layer, status)) });
        }
        Ok(Found::default())
    }
}

/// Several views as one file system. The innermost one answers; elsewhere there is nothing.
#[derive(Clone, Default)]
pub struct MergedFs(pub Vec<LayerStack>);

impl MergedFs {
    pub fn view(&self, path: &Path) -> Option<&LayerStack> {
        let covering = self.0.iter().rev().filter(|view| path.starts_with(&view.path));
        covering.max_by_key(|view| view.path.as_os_str().len())
    }

    pub fn node(&self, path: &Path) -> io::Result<Node> {
        let found = self.view(path).map(|view| view.find(path)).transpose().map_err(at(path))?;
        Ok(found.unwrap_or_default().node)
    }

    pub fn names(&self, path: &Path) -> io::Result<BTreeSet<OsString>> {
        let names = self.view(path).map(|view| view.place(path)?.names());
        Ok(names.transpose().map_err(at(path))?.unwrap_or_default())
    }

    /// A small file's bytes. Anything else, or a file that cannot be read, is empty.
    pub fn read(&self, path: &Path) -> Vec<u8> {
        let Ok(Node::File(_, content)) = self.node(path) else { return Vec::new() };
        content.bytes().ok().flatten().unwrap_or_default().into_owned()
    }

    /// The topmost layer's folder at `path`, to write to.
    pub fn folder(&self, path: &Path) -> io::Result<Arc<Folder>> {
        let place = self.view(path).map(|view| view.place(path)).transpose()?;
        let top = place.and_then(|place| place.open.first().cloned());
        Ok(top.ok_or(rustix::io::Errno::NOENT)?.1)
    }

    /// Whether `path` lies in an overlay's layer, where it takes a whiteout to remove it.
    pub fn is_layer(&self, path: &Path) -> bool {
        self.view(path).is_some_and(|view| !view.is_plain)
    }
}
