//! `list`, and the filter that it shares with `discard`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subjail_base::Result;
use subjail_base::report::State;
use subjail_changes::repository::Repository;

use super::current_folder;
use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::selection::remainder;
use crate::store::{Catalog, Listing, Run, now_ms};

/// Which runs are meant. The default is all of them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// Only those that worked in this folder, beneath it or above it, and their descendants. It has
    /// no effect inside a jail, which sees only its own descendants anyway.
    pub folder: Option<PathBuf>,
    /// Only those in one of these states, unless it is empty.
    pub states: Vec<State>,
    /// Only those that started at least this long ago.
    pub older_than: Option<Duration>,
    /// Only those that started less than this long ago.
    pub newer_than: Option<Duration>,
    /// Only this many, those that started last.
    pub last: Option<usize>,
}

impl Filter {
    /// The runs of the repository around the current directory, or else of that directory.
    pub fn project() -> Result<Self> {
        let cwd = current_folder()?;
        let top = Repository::discover(&cwd).map_or(cwd, |repository| repository.top);
        Ok(Self { folder: Some(top), ..Self::default() })
    }

    /// Oldest first.
    pub(super) fn select<'a>(&self, caller: &Caller, catalog: &'a Catalog) -> Vec<&'a Run> {
        let mut runs = match self.folder.as_deref().filter(|_| caller.viewer().is_none()) {
            Some(folder) => runs_of(catalog, folder),
            None => catalog.runs().collect(),
        };
        let now = now_ms();
        runs.retain(|Run { listing, .. }| {
            let age = Duration::from_millis(now.saturating_sub(listing.started_ms));
            (self.states.is_empty() || self.states.contains(&listing.state))
                && self.older_than.is_none_or(|least| age >= least)
                && self.newer_than.is_none_or(|most| age < most)
        });
        runs.sort_by_key(|run| run.listing.started_ms);
        runs.drain(..runs.len().saturating_sub(self.last.unwrap_or(usize::MAX)));
        runs
    }
}

fn runs_of<'a>(catalog: &'a Catalog, folder: &Path) -> Vec<&'a Run> {
    let is_near = |workspace: &Path| workspace.starts_with(folder) || folder.starts_with(workspace);
    let mut runs: Vec<_> = catalog.runs_in(is_near).collect();
    let ids: HashSet<_> = runs.iter().map(|run| &run.listing.id).collect();
    let is_descendant = |run: &&Run| run.ancestors.iter().any(|id| ids.contains(id));
    let nested = catalog.nested_runs().filter(|run| !ids.contains(&run.listing.id));
    runs.extend(nested.filter(is_descendant).collect::<Vec<_>>());
    runs
}

impl Launcher {
    /// Every run, oldest first.
    pub fn list(&self) -> Result<Vec<Listing>> {
        self.list_where(&Filter::default())
    }

    /// The runs that pass `filter`, oldest first.
    pub fn list_where(&self, filter: &Filter) -> Result<Vec<Listing>> {
        self.perform(filter.clone(), &mut io::sink())
    }
}

impl Operation for Filter {
    const NAME: &'static str = "list";
    type Reply = Vec<Listing>;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Self::Reply> {
        let catalog = caller.catalog()?;
        let selected = self.select(caller, &catalog).into_iter();
        let mut runs: Vec<_> = selected.map(|run| remainder::listing(&catalog, run)).collect();
        caller.host.store.add_tasks(&mut runs);
        Ok(runs)
    }
}
