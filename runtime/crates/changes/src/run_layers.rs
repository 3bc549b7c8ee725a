//! A run that has ended, and the layers that it left.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_policy::Policy;

use super::entry::Entry;
use super::folder::{Folder, at};
use super::staging::{Purpose, Root, Staging};
use super::view::{Layer, LayerStack, MergedFs};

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
        let stacks = context.staging.roots.iter().map(|root| Ok((root, Stack::open(root)?)));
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

    pub fn files(&self) -> impl Iterator<Item = &(&'a Root, Stack)> {
        self.stacks.iter().filter(|(root, _)| root.purpose == Purpose::Files)
    }
}

/// The layers of one root, in the combinations that a scan compares.
pub(super) struct Stack {
    /// The scratch and the `--from` layer.
    pub fresh: Vec<Layer>,
    pub base: Vec<Layer>,
}

impl Stack {
    pub fn open(root: &Root) -> io::Result<Self> {
        let mut fresh = Vec::new();
        if let Some((upper, _)) = &root.scratch {
            fresh.push(Layer::new(Folder::open(upper).map_err(at(upper))?, true));
        }
        let mut base = root.open_lower()?;
        fresh.extend(base.drain(..usize::from(root.inherits).min(base.len())));
        Ok(Self { fresh, base })
    }

    pub fn all(&self) -> Vec<Layer> {
        [&self.fresh[..], &self.base].concat()
    }
}
