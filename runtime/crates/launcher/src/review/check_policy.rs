//! The jail of a `--verify` check. It runs what its runs wrote, so it never has more than they had.

use std::path::PathBuf;

use subjail_base::Report;
use subjail_policy::{Mode, PathSet, Patterns, Policy};

use crate::patterns::hide_entries;
use crate::{Options, Request};

impl Request {
    /// Makes this a throwaway jail on top of the changes of `runs`.
    ///
    /// It has their folders, restrictions and limits. It keeps the other grants that it asks for,
    /// and is refused if one of the runs lacked any of them.
    #[doc(hidden)]
    #[must_use]
    pub fn checking(mut self, runs: &[Report]) -> Self {
        let policies = || runs.iter().map(|run| &run.policy);
        let workspace =
            policies().map(|policy| &policy.workspace).min_by_key(|it| it.as_os_str().len());
        let workspace = workspace.cloned().unwrap_or_default();
        let writers = || policies().filter(|policy| policy.mode.is_writable());
        // Its writes are thrown away, so `--only` does not keep it from building.
        let write: PathSet =
            writers().flat_map(|it| it.write.iter().chain([&*it.workspace])).collect();
        let read: PathSet =
            policies().flat_map(|it| it.read.iter()).filter(|it| it.exists()).collect();

        let options = &mut self.options;
        let lowest = if write.is_empty() { Mode::ReadOnly } else { Mode::WorkspaceWrite };
        (options.sandbox, options.writable) = (options.mode().max(Some(lowest)), false);
        options.only.clear();
        options
            .write
            .extend(write.iter().filter(|it| !it.starts_with(&workspace)).map(PathBuf::from));
        options.read.extend(read.iter().map(PathBuf::from));
        options.hide.extend(policies().flat_map(hide_entries));
        options.cd = Some(workspace.clone());

        let bound = |run: &Report| Policy {
            mode: run.policy.mode.max(lowest),
            workspace: workspace.clone(),
            read: read.clone(),
            write: write.clone(),
            only: None,
            hide: PathSet::default(),
            patterns: Patterns {
                protect: run.policy.patterns.protect.clone(),
                ..Patterns::default()
            },
            ..run.policy.clone()
        };
        self.checked =
            runs.iter().map(|run| (format!("the run `{}`", run.label()), bound(run))).collect();
        self.from = runs.iter().map(|run| run.id.clone()).collect();
        (self.name, self.throwaway) = (None, true);
        self
    }
}

impl Options {
    /// Of a task's options, those that the check of its work shares: its variables and its hosts.
    #[doc(hidden)]
    #[must_use]
    pub fn for_check(&self) -> Self {
        let Self { profile, parent, env, net, allow_host, host_port, secret, .. } = self.clone();
        Self { profile, parent, env, net, allow_host, host_port, secret, ..Self::default() }
    }
}
