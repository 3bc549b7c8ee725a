//! A run that has ended, and the layers that it left.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_policy::Policy;

use super::entry::Entry;
use super::folder::{Folder, at};
use super::root::{Purpose, Root};
use super::staging::Staging;
use super::view::{Layer, LayerStack, MergedFs};
use crate::base::blocks;
use crate::base::stored::StoredLayer;
use crate::kept;

/// What a scan needs to know of the run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Context {
    pub policy: Policy,
    pub staging: Staging,
    pub store: PathBuf,
}

impl Context {
    pub(super) fn hides(&self, path: &Path) -> bool {
        // A stored policy has lost the bytes of a name that are not UTF-8.
        let hide = &self.policy.hide;
        hide.covers(path) || hide.covers((*path.to_string_lossy()).as_ref()) || path == self.store
    }

    pub(super) fn is_git_folder(&self, path: &Path) -> bool {
        self.staging.repository.as_ref().is_some_and(|it| path.starts_with(&it.common_dir))
    }

    /// The top of the workspace's repository, or else the workspace.
    pub fn top(&self) -> &Path {
        self.staging.repository.as_ref().map_or(&self.policy.workspace, |it| &it.top)
    }

    /// The folders whose writes were staged.
    pub fn file_roots(&self) -> impl Iterator<Item = &Root> {
        self.staging.roots.iter().filter(|root| root.purpose == Purpose::Files)
    }

    /// The files that the run started with, less the uncopied ones and any `--from` run's changes.
    /// `None` if the run had no base, or if that has been freed.
    pub fn open_base(&self) -> io::Result<Option<MergedFs>> {
        let mut disk = MergedFs::default();
        for root in self.staging.roots.iter().filter(|root| root.purpose != Purpose::Read) {
            let fixed = usize::from(root.inherits)..root.fixed();
            let layers = root.open(fixed.clone())?;
            if root.uncopied.is_none() || layers.len() < fixed.len() {
                return Ok(None);
            }
            disk.0.push(LayerStack::partial(&root.path, &layers));
        }
        Ok(Some(disk))
    }

    /// The root that holds one of `entries` and existed only in an enclosing jail.
    pub fn private_root(&self, entries: &[Entry]) -> Option<&Path> {
        let mut private = self.file_roots().filter(|root| root.is_private).map(|root| &*root.path);
        private.find(|root| entries.iter().any(|entry| entry.path.starts_with(root)))
    }
}

/// Every root of a run, open.
pub(super) struct RunLayers<'a> {
    pub context: &'a Context,
    pub stacks: Vec<(&'a Root, Stack)>,
}

impl<'a> RunLayers<'a> {
    pub fn open(context: &'a Context) -> io::Result<Self> {
        let stacks =
            context.staging.roots.iter().map(|root| Ok((root, Stack::open(root, &context.store)?)));
        Ok(Self { context, stacks: stacks.collect::<io::Result<_>>()? })
    }

    /// The roots as one disk, each with the layers that `pick` gives.
    pub fn disk(&self, pick: impl Fn(&Stack) -> Vec<Layer>) -> MergedFs {
        MergedFs(
            self.stacks
                .iter()
                .map(|(root, stack)| LayerStack::whole(&root.path, &pick(stack)))
                .collect(),
        )
    }

    /// Moves the ignored `folders` from the scratch to where later runs can lie on them. Returns
    /// whether any has moved.
    pub fn keep_ignored(&self, folders: &[PathBuf]) -> io::Result<bool> {
        let mut has_moved = false;
        for (root, _) in self.files().filter(|_| !folders.is_empty()) {
            let Some((upper, _)) = &root.scratch else { continue };
            let written = LayerStack::live(&root.path, Folder::open(upper)?);
            let fixed = LayerStack::partial(&root.path, &root.open(0..root.fixed())?);
            let is_written = |path: &Path| written.find(path).is_ok_and(|it| it.source.is_some());
            let own = folders.iter().map(PathBuf::as_path);
            let own: Vec<_> = own.filter(|it| is_written(it) && !blocks(&fixed, it)).collect();
            if !own.is_empty() {
                kept::move_out(&self.context.store, upper, &root.path, &own)?;
                has_moved = true;
            }
        }
        Ok(has_moved)
    }

    pub fn files(&self) -> impl Iterator<Item = &(&'a Root, Stack)> {
        self.stacks.iter().filter(|(root, _)| root.purpose == Purpose::Files)
    }
}

/// The layers of one root, in the combinations that a scan compares.
pub(super) struct Stack {
    /// What the run wrote, on what its `--from` runs gave it.
    pub fresh: Vec<Layer>,
    /// How many of those the run wrote itself.
    pub own: usize,
    /// Those of them that hold only ignored folders.
    pub kept: Vec<StoredLayer>,
    /// The others: the scratch and the `--from` layer.
    pub unkept: Vec<Layer>,
    pub base: Vec<Layer>,
}

impl Stack {
    fn open(root: &Root, store: &Path) -> io::Result<Self> {
        let (mut fresh, mut kept, mut unkept) = (Vec::new(), Vec::new(), Vec::new());
        if let Some((upper, _)) = &root.scratch {
            kept.extend(Some(kept::layer_of(store, upper)).filter(|it| it.files().exists()));
            fresh.extend(kept.first().map(StoredLayer::open).transpose()?);
            unkept.push(Layer::new(Folder::open(upper).map_err(at(upper))?, true));
        }
        let own = fresh.len() + unkept.len();
        let (from, inherited) = (root.inherits.into(), root.fixed()..root.fixed() + root.kept);
        unkept.extend(root.open(0..from)?);
        fresh.extend(unkept.iter().cloned().chain(root.open(inherited.clone())?));
        kept.extend(
            root.lower[inherited.clone()].iter().filter_map(|it| StoredLayer::holding(store, it)),
        );
        let base = root.open((from..root.lower.len()).filter(|it| !inherited.contains(it)))?;
        Ok(Self { fresh, own, kept, unkept, base })
    }

    pub fn all(&self) -> Vec<Layer> {
        [&self.fresh[..], &self.base].concat()
    }
}
