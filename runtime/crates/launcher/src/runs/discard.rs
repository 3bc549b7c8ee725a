//! `discard`: whole runs, by name or in bulk, or some of one run's changes.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::{Change, State};
use subjail_base::{Error, Result};
use subjail_changes::entry::{self, Entry};
use subjail_changes::name::Name;
use subjail_changes::scope::Scope;
use subjail_changes::set::ChangeSet;

use super::{Filter, current_folder};
use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::selection::{SelectedRun, remainder};
use crate::store::{Catalog, Claim, Listing, Run, Store};

/// What came of discarding some of a run's changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Discarded {
    /// The changes that are gone. Ignored paths are not among them.
    pub changes: Vec<Change>,
    /// The run afterwards. It is `discarded` if nothing was left of it.
    pub run: Listing,
    /// The run has commits to apply, which are as they were.
    pub has_commits: bool,
}

impl Launcher {
    /// Deletes runs that have ended, with their changes.
    pub fn discard(&self, runs: &[String]) -> Result<Vec<Listing>> {
        self.perform(Discard::Named(runs.to_vec()), &mut io::sink())
    }

    /// Deletes every run that has ended and passes `filter`, with its changes.
    pub fn discard_where(&self, filter: &Filter) -> Result<Vec<Listing>> {
        self.perform(Discard::Matching(filter.clone()), &mut io::sink())
    }

    /// Drops the run's unapplied changes in these files and folders, for good. A relative path
    /// starts from the current directory, and either name of a rename stands for both.
    pub fn discard_paths(&self, run: &str, paths: &[PathBuf]) -> Result<Discarded> {
        let paths = Scope::new(&current_folder()?, paths, false).paths;
        self.perform(DiscardPaths { run: run.into(), paths }, &mut io::sink())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Discard {
    Named(Vec<String>),
    Matching(Filter),
}

impl Discard {
    fn runs<'a>(&self, caller: &Caller, catalog: &'a Catalog) -> Result<Vec<&'a Run>> {
        match self {
            Self::Named(names) => catalog.find_all(names),
            Self::Matching(filter) => {
                let runs = filter.select(caller, catalog).into_iter();
                Ok(runs.filter(|run| run.listing.state != State::Running).collect())
            }
        }
    }
}

impl Operation for Discard {
    const NAME: &'static str = "discard";
    type Reply = Vec<Listing>;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Self::Reply> {
        let (_lock, catalog) = caller.lock(|catalog| {
            let runs = self.runs(caller, catalog)?.into_iter();
            let mut claims: Vec<_> = runs.map(|run| Claim::of_run(&run.listing)).collect();
            claims.dedup();
            Ok(claims)
        })?;
        let mut runs = Vec::new();
        for run in self.runs(caller, &catalog)? {
            run.check_ended()?;
            runs.push(run.with_state(State::Discarded));
        }
        erase(&caller.host.store, &runs)?;
        Ok(runs.into_iter().map(|run| run.listing).collect())
    }
}

fn erase(store: &Store, runs: &[Run]) -> Result<()> {
    store.with_reserve(|| {
        let recorded = store.record(runs);
        // On a full disk, deleting is what makes room for the record.
        runs.iter().for_each(|run| store.erase(&run.listing.id));
        recorded.or_else(|_| store.record(runs)).cannot("discard the runs")
    })
}

#[derive(Serialize, Deserialize)]
pub(super) struct DiscardPaths {
    run: String,
    paths: Vec<Name>,
}

impl Operation for DiscardPaths {
    const NAME: &'static str = "discard-paths";
    type Reply = Discarded;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Discarded> {
        if self.paths.is_empty() {
            return Err(Error::bad_input("no path was given", "name a file or a folder"));
        }
        let claims = |catalog: &Catalog| Ok(vec![Claim::of_run(&catalog.find(&self.run)?.listing)]);
        let ((_lock, catalog), store) = (caller.lock(claims)?, &caller.host.store);
        let old = catalog.find(&self.run)?;
        let scope = Scope { paths: self.paths.clone(), ..Scope::default() };
        let part = SelectedRun::load(&catalog, old, &scope, true)?;
        let mut changes = entry::describe(&part.entries, &old.listing.workspace);
        let mut run = old.with_state(old.listing.state);
        run.dropped.extend(self.paths_to_drop(&part)?);
        // What a check said of the whole says nothing of the rest.
        run.listing.check.take_if(|check| check.passed);

        let left = remainder::report(&catalog, &run)?.work;
        // A folder that holds other changes stays.
        changes.retain(|it| self.paths.iter().any(|path| names(it, &run, path.as_path())));
        if run.listing.state == State::Pending && !left.needs_review() {
            run.listing.state =
                if run.applies.is_empty() { State::Discarded } else { State::Applied };
        }
        let listing = remainder::listing(&catalog, &run);
        match run.listing.state {
            State::Discarded => erase(store, &[run])?,
            _ => store.with_reserve(|| store.record(&[run])).cannot("discard the changes")?,
        }
        Ok(Discarded { changes, run: listing, has_commits: !left.commits.is_empty() })
    }
}

fn names(change: &Change, run: &Run, path: &Path) -> bool {
    let mut both = [&change.path].into_iter().chain(&change.from);
    let lossy = path.to_string_lossy();
    both.any(|name| run.listing.workspace.join(name).starts_with(&*lossy))
}

impl DiscardPaths {
    /// `part` has the unapplied changes at the paths. What is applied must not be dropped, as an
    /// `undo` makes it pending again.
    fn paths_to_drop(&self, part: &SelectedRun) -> Result<Vec<Name>> {
        let all = ChangeSet::load(&part.folder).cannot("read the changes")?.entries;
        let is_due = |it: &&Entry| !it.reverted;
        let mut dropped = Vec::new();
        for path in self.paths.iter().map(Name::as_path) {
            let is_inside = |it: &&Entry| it.path.starts_with(path);
            let own: Vec<_> = part.entries.iter().filter(is_inside).filter(is_due).collect();
            let files = all.iter().filter(|it| it.ignored && !part.run.has_applied(it));
            let ignored =
                files.map(|it| &*it.path).chain(part.header.ignored.iter().map(Name::as_path));
            let ignored: Vec<_> = ignored.filter(|it| it.starts_with(path)).collect();
            if own.is_empty() && ignored.is_empty() {
                let label = part.run.listing.label();
                return Err(Error::bad_input(
                    format!("`{label}` has no change to discard at `{}`", path.display()),
                    format!(
                        "`subjail show {label}` lists the changes; an ignored folder goes whole"
                    ),
                ));
            }
            if all.iter().filter(is_inside).any(|it| part.run.has_applied(it)) {
                let leaves = own.iter().filter(|it| it.before.is_leaf() || it.after.is_leaf());
                dropped.extend(leaves.map(|it| &*it.path).chain(ignored).map(Name::new));
            } else {
                dropped.push(Name::new(path));
            }
        }
        let halves = part.entries.iter().filter_map(|it| Some([it.from.as_ref()?, &it.path]));
        let is_named = |half: &&PathBuf| self.paths.iter().any(|it| half.starts_with(it.as_path()));
        dropped.extend(halves.flatten().filter(|half| !is_named(half)).map(Name::new));
        Ok(dropped)
    }
}
