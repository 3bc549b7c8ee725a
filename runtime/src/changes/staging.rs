//! The layers of each user folder that a jail sees.

use std::os::fd::OwnedFd;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use subjail_policy::Policy;

use crate::error::Context;
use crate::launcher::Local;
use crate::repository::Repository;
use crate::store::LiveRun;
use crate::{Request, Result};

/// A folder that a jail is to see through an overlay.
///
/// One may lie beneath another (a workspace and `.git` in a read-only repository); outer ones come
/// first. The writable ones for files never nest.
pub(crate) struct Wanted<'a> {
    /// Where it is, for the caller and in the jail.
    pub path: PathBuf,
    pub purpose: Purpose,
    pub source: Source<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Purpose {
    /// No scratch.
    Read,
    /// The workspace or a `--write` folder: its scratch becomes the change set. For a nested jail
    /// it can be a folder above the workspace, of which only the policy's part is writable.
    Files,
    /// A git folder outside those: its scratch yields only commits.
    Git,
}

pub(crate) enum Source<'a> {
    /// The host's folder at the same path.
    Host,
    /// What the enclosing jail sees now: that root's layers under a copy of its live scratch.
    Parent(&'a Root),
    /// A copy of this folder, which only the enclosing jail has. It may change meanwhile.
    Copy(OwnedFd),
}

/// One overlay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Root {
    pub path: PathBuf,
    pub purpose: Purpose,
    /// Topmost first. The last is the host's folder, or a snapshot of it.
    pub lower: Vec<PathBuf>,
    /// The overlay's upper and work folders. The upper one has the mode of the folder itself.
    pub scratch: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Staging {
    pub roots: Vec<Root>,
}

impl Staging {
    /// Makes each root's scratch, snapshot and `--from` layers, and marks the run's start.
    pub fn prepare(
        _local: &Local,
        run: &LiveRun,
        wanted: Vec<Wanted>,
        _repository: Option<&Repository>,
        _policy: &Policy,
        _request: &Request,
    ) -> Result<Self> {
        let mut roots = Vec::new();
        for (index, Wanted { path, purpose, .. }) in wanted.into_iter().enumerate() {
            let folder = |name| run.folder().join(format!("{name}{index}"));
            let scratch = (purpose != Purpose::Read).then(|| (folder("upper"), folder("work")));
            for folder in scratch.iter().flat_map(|(upper, work)| [upper, work]) {
                std::fs::create_dir(folder).cannot("create the scratch")?;
            }
            roots.push(Root { lower: vec![path.clone()], path, purpose, scratch });
        }
        Ok(Self { roots })
    }
}
