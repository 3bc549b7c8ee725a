//! A policy, and the order among policies.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::network::check_subset;
use crate::{Excess, Field, Limits, Mode, Network, PathSet, Patterns};

/// All that one jail may do. Every path is absolute, with symlinks resolved.
///
/// [`Mode::Full`] stands for every path, variable, agent and host, whatever those fields list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Policy {
    pub mode: Mode,
    /// In `read-only`, writes to the workspace and its repository succeed and are thrown away. They
    /// reach nobody, so this is no grant, and the order among policies leaves it out.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub scratch: bool,
    /// The folder that the command starts in.
    pub workspace: PathBuf,
    /// Readable besides the workspace.
    pub read: PathSet,
    /// Staged besides the workspace.
    pub write: PathSet,
    /// If set, the only writable parts of the workspace.
    pub only: Option<PathSet>,
    /// Never writable.
    pub protect: PathSet,
    /// Neither readable nor writable.
    pub hide: PathSet,
    /// Further restrictions of these three kinds. What they match at the launch is also in `hide`
    /// and `protect`.
    #[serde(default, skip_serializing_if = "Patterns::is_empty")]
    pub patterns: Patterns,
    /// The caller's variables that pass besides the allowlist.
    pub env: BTreeSet<String>,
    /// The agents that it may run or start, and whose model providers it can therefore reach.
    #[serde(default)]
    pub agents: BTreeSet<String>,
    pub network: Network,
    pub limits: Limits,
}

impl Policy {
    pub fn can_read(&self, path: &Path) -> bool {
        !self.hides(path, false) && (self.mode == Mode::Full || self.readable().covers(path))
    }

    pub fn can_write(&self, path: &Path) -> bool {
        self.can_write_as(path, false)
    }

    /// [`Self::can_write`], for a caller that knows whether `path` is a folder.
    pub fn can_write_as(&self, path: &Path, is_folder: bool) -> bool {
        let is_staged = || self.writable().covers(path) && self.patterns.selects(path, is_folder);
        !self.guards(path, is_folder) && (self.mode == Mode::Full || is_staged())
    }

    pub fn hides(&self, path: &Path, is_folder: bool) -> bool {
        self.hide.covers(path) || self.patterns.hides(path, is_folder)
    }

    pub fn protects(&self, path: &Path, is_folder: bool) -> bool {
        self.protect.covers(path) || self.patterns.protects(path, is_folder)
    }

    /// Whether the restrictions let `path` change, given that it lies in [`Self::writable`].
    pub fn may_change(&self, path: &Path, is_folder: bool) -> bool {
        !self.guards(path, is_folder) && self.patterns.selects(path, is_folder)
    }

    fn guards(&self, path: &Path, is_folder: bool) -> bool {
        self.hides(path, is_folder) || self.protects(path, is_folder)
    }

    /// The granted folders, before `hide` is taken out.
    pub fn readable(&self) -> PathSet {
        self.read.iter().chain(self.write.iter()).chain([self.workspace.as_path()]).collect()
    }

    /// The folders whose writes are staged, before `hide` and `protect` are taken out.
    pub fn writable(&self) -> PathSet {
        if !self.mode.is_writable() {
            return PathSet::default();
        }
        let mut writable =
            self.only.clone().unwrap_or_else(|| [&self.workspace].into_iter().collect());
        writable.extend(self.write.iter());
        writable
    }

    /// `Ok` if a jail with this policy may start `agent`.
    pub fn check_agent(&self, agent: &str) -> Result<(), Excess> {
        if self.mode == Mode::Full {
            return Ok(());
        }
        check_subset(Field::Agent, &[agent.to_owned()].into(), &self.agents)
    }

    /// The order of the lattice: `Ok` if no field of this policy is above `parent`'s.
    pub fn check_within(&self, parent: &Self) -> Result<(), Excess> {
        if self.mode > parent.mode {
            return Err(Excess::new(Field::Mode, self.mode, parent.mode));
        }
        if parent.mode < Mode::Full {
            self.check_paths_within(parent)?;
            check_subset(Field::Env, &self.env, &parent.env)?;
            check_subset(Field::Agent, &self.agents, &parent.agents)?;
            self.network.check_within(&parent.network)?;
        }
        if let Some(shown) = parent.hide.first_outside(&self.hide) {
            return Err(Excess::new(Field::Hide, shown.display(), &self.hide));
        }
        if let Some(exposed) = parent.protect.first_outside(&self.protect) {
            return Err(Excess::new(Field::Protect, exposed.display(), &self.protect));
        }
        let with_only = self.mode.is_writable() && parent.mode < Mode::Full;
        self.patterns.check_within(&parent.patterns, with_only)?;
        self.limits.first_above(parent.limits).map_or(Ok(()), |limit| {
            let [ours, theirs] = [self, parent].map(|it| limit.describe(it.limits.get(limit)));
            Err(Excess::new(Field::Limit(limit), ours, theirs))
        })
    }

    fn check_paths_within(&self, parent: &Self) -> Result<(), Excess> {
        if self.mode.is_writable() && !self.workspace.starts_with(&parent.workspace) {
            let (ours, theirs) = (self.workspace.display(), parent.workspace.display());
            return Err(Excess::new(Field::Workspace, ours, theirs));
        }
        let within = |field, ours: PathSet, theirs: PathSet| match ours.first_outside(&theirs) {
            Some(path) => Err(Excess::new(field, path.display(), theirs)),
            None => Ok(()),
        };
        within(Field::Write, self.writable(), parent.writable())?;
        within(Field::Read, self.readable(), parent.readable())
    }
}
