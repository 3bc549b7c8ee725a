//! The layers of one folder that a jail sees through an overlay.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_policy::PathSet;

use crate::folder::{Folder, if_present};
use crate::name::Name;
use crate::view::Layer;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// Nothing that the jail writes here is kept.
    Read,
    /// The workspace or a `--write` folder: its scratch becomes the change set. For a nested jail
    /// it can be a folder above the workspace, of which only the policy's part is writable.
    Files,
    /// A git folder outside those: its scratch yields only commits.
    Git,
}

/// One overlay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Root {
    pub path: PathBuf,
    pub purpose: Purpose,
    /// Topmost first: the fixed layers, and then those that ignored folders and large files show
    /// through from.
    pub lower: Vec<PathBuf>,
    /// The overlay's upper and work folders. The upper one has the mode of the folder itself.
    pub scratch: Option<(PathBuf, PathBuf)>,
    /// How many layers at the end of `lower` are not fixed ones.
    #[serde(default)]
    pub(crate) unfixed: usize,
    /// How many of those, at their start, hold the ignored folders of `--from` runs.
    #[serde(default)]
    pub(crate) kept: usize,
    /// The only paths that show through from the unfixed layers, each with its stamp at the start.
    /// `None` if the root has no base, so that everything does.
    #[serde(default)]
    pub(crate) uncopied: Option<Vec<(Name, u64)>>,
    /// The first of `lower` holds the changes of `--from` runs.
    pub(crate) inherits: bool,
    /// The folder exists only in an enclosing jail, so its path means nothing on the host.
    pub(crate) is_private: bool,
    /// The folder's mode at the start.
    pub(crate) mode: u32,
    /// The folders that take writes although the policy does not stage them. Nothing of those is kept.
    #[serde(skip)]
    pub throwaway: PathSet,
    /// The ignored folders that the jail is known to have, for the jails inside it.
    #[serde(skip)]
    pub(crate) ignored: PathSet,
}

/// The stamp of an uncopied folder that the host need not have.
pub(crate) const NO_STAMP: u64 = 0;

impl Root {
    /// A root that lies directly on the host's folder.
    pub(crate) fn on_host(path: PathBuf, purpose: Purpose) -> Self {
        Self {
            lower: vec![path.clone()],
            path,
            purpose,
            scratch: None,
            unfixed: 1,
            kept: 0,
            uncopied: None,
            inherits: false,
            is_private: false,
            mode: 0,
            throwaway: PathSet::default(),
            ignored: PathSet::default(),
        }
    }

    /// The number of layers at the start of `lower` that never change.
    pub(crate) fn fixed(&self) -> usize {
        // A store of format 1 has no count, and the host's folder as the only unfixed layer.
        let unfixed = self.unfixed.max((self.lower.last() == Some(&self.path)).into());
        self.lower.len().saturating_sub(unfixed)
    }

    pub(crate) fn open_lower(&self) -> io::Result<Vec<Layer>> {
        self.open(0..self.lower.len())
    }

    /// Opens some of `lower`, less any layer that belonged to a parent's run which is gone.
    pub(crate) fn open(&self, indices: impl Iterator<Item = usize>) -> io::Result<Vec<Layer>> {
        let mut layers = Vec::new();
        for index in indices {
            let folder = if_present(Folder::open(&self.lower[index]))?;
            layers.extend(folder.map(|it| Layer::new(it, index < self.fixed() + self.kept)));
        }
        Ok(layers)
    }

    /// Puts `layer` on top of the unfixed layers.
    pub(crate) fn add_unfixed(&mut self, layer: PathBuf) {
        self.lower.insert(self.fixed(), layer);
        self.unfixed += 1;
    }

    pub(crate) fn make_scratch(&mut self, run: &Path, index: usize) -> io::Result<()> {
        let (upper, work) = (run.join(format!("upper{index}")), run.join(format!("work{index}")));
        std::fs::create_dir_all(&upper)?;
        std::fs::create_dir(&work)?;
        rustix::fs::chmod(&upper, self.mode.into())?;
        self.scratch = Some((upper, work));
        Ok(())
    }
}
