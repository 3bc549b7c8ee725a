//! `diff`: the runs' changes as one patch.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::{Error, Result};
use subjail_changes::entry::{Entry, shown};
use subjail_changes::merge::{Merger, Strategy};
use subjail_changes::name::Name;
use subjail_changes::patch::FilePatch;
use subjail_changes::scope::Scope;

use super::Diff;
use super::print::{self, CommitLine, Page};
use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::runs::{current_folder, latest};
use crate::selection::{self, SelectedRun};
use crate::store::{Catalog, Run};

/// What a diff was about.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Printed {
    /// The ids of its runs.
    pub runs: Vec<String>,
    /// Whether it had a change or a commit.
    pub has_changes: bool,
}

/// A run's changes in pieces, for a view that lets its reader choose among them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Patches {
    /// Its commits and their files, as lines that are escaped already.
    pub commits: Vec<CommitLine>,
    pub files: Vec<FilePatch>,
}

impl Launcher {
    /// Writes the runs' changes to `out` as one git patch, as they were when each run ended. Of a
    /// run that is applied in part, it writes what is left.
    pub fn diff(&self, diff: &Diff, out: &mut dyn Write) -> Result<Printed> {
        let cwd = current_folder()?;
        let scope = Scope::new(&cwd, &diff.paths, diff.ignored);
        self.perform(Print { diff: diff.clone(), scope, cwd: Name::new(cwd) }, out)
    }

    /// What [`diff`](Self::diff) prints for `run`, file by file.
    pub fn patches(&self, run: &str, paths: &[PathBuf], ignored: bool) -> Result<Patches> {
        let (scope, mut json) = (Scope::new(&current_folder()?, paths, ignored), Vec::new());
        self.perform(Split { run: run.into(), scope }, &mut json)?;
        serde_json::from_slice(&json).cannot("read the changes")
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Print {
    diff: Diff,
    scope: Scope,
    cwd: Name,
}

impl Operation for Print {
    const NAME: &'static str = "diff";
    type Reply = Printed;

    fn perform(self, caller: &Caller, out: &mut dyn Write) -> Result<Printed> {
        let catalog = caller.catalog()?;
        if let Some(range) = self.diff.runs.iter().find_map(|it| it.split_once("..")) {
            return self.compare(&catalog, range, out);
        }
        let mut runs = catalog.find_all(&self.diff.runs)?;
        if runs.is_empty() {
            let run = latest(&catalog, self.cwd.as_path())?;
            if run.listing.state == State::Applied && !self.diff.ignored {
                return Ok(Printed::default());
            }
            runs.push(run);
        }
        let load = |run| load_for_reader(&catalog, run, &self.scope);
        let chosen = selection::distinct(runs).into_iter().map(load).collect::<Result<Vec<_>>>()?;
        let commits = print::commit_lines(&chosen, &self.scope);
        let entries = combined(&chosen).cannot("merge the changes")?;
        let has_files = entries.as_ref().is_none_or(|entries| !shown(entries).is_empty());
        print::print(out, &chosen, &self.diff, |page| {
            page.commits(&commits)?;
            match &entries {
                Some(entries) => page.changes(entries),
                None => print_one_by_one(page, &chosen),
            }
        })?;
        let runs = chosen.iter().map(|part| part.run.listing.id.clone()).collect();
        Ok(Printed { runs, has_changes: has_files || !commits.is_empty() })
    }
}

impl Print {
    fn compare(
        &self,
        catalog: &Catalog,
        (old, new): (&str, &str),
        out: &mut dyn Write,
    ) -> Result<Printed> {
        if self.diff.runs.len() > 1 || old.is_empty() || new.is_empty() {
            let fix = "name two runs and no others, as in `subjail diff first..second`";
            return Err(Error::bad_input(
                format!("cannot compare `{}`", self.diff.runs.join(" ")),
                fix,
            ));
        }
        let load = |name| {
            SelectedRun::load_so_far(catalog, catalog.find(name)?, &self.scope, false, false)
        };
        let both = [load(old)?, load(new)?];
        let entries = between(&both[0].entries, &both[1].entries).cannot("compare the runs")?;
        print::print(out, &both, &self.diff, |page| page.changes(&entries))?;
        Ok(Printed { runs: Vec::new(), has_changes: !entries.is_empty() })
    }
}

/// What is left of a pending run, and the whole of any other.
fn load_for_reader<'a>(catalog: &Catalog, run: &'a Run, scope: &Scope) -> Result<SelectedRun<'a>> {
    let is_pending = run.listing.state == State::Pending;
    let mut part = SelectedRun::load_so_far(catalog, run, scope, is_pending, false)?;
    if is_pending && run.has_applied_commits() {
        part.header.commits.clear();
    }
    Ok(part)
}

/// The changes of all the runs as one set, unless they conflict.
pub(super) fn combined<'a>(chosen: &'a [SelectedRun]) -> io::Result<Option<Cow<'a, [Entry]>>> {
    if let [part] = chosen {
        return Ok(Some(part.entries[..].into()));
    }
    let mut merger = Merger::new(None, Strategy::default());
    for (index, part) in chosen.iter().enumerate() {
        merger.add(index, &part.entries)?;
    }
    let plan = merger.finish()?;
    Ok(plan.conflicts.is_empty().then(|| plan.steps.into()))
}

fn print_one_by_one(page: &mut Page, chosen: &[SelectedRun]) -> io::Result<()> {
    page.comment("these runs conflict, so each has a patch of its own")?;
    chosen.iter().try_for_each(|part| {
        page.comment(&format!("run {}", part.run.listing.label()))?;
        page.changes(&part.entries)
    })
}

/// The changes that lead from the result of `old` to that of `new`. Where only one of the two
/// changed a path, the other is taken to have left it as that one found it.
fn between(old: &[Entry], new: &[Entry]) -> io::Result<Vec<Entry>> {
    let mut pairs = BTreeMap::<&Path, Entry>::new();
    for it in old {
        pairs.insert(&it.path, Entry::new(it.path.clone(), it.after.clone(), it.before.clone()));
    }
    for it in new {
        let before = pairs.remove(&*it.path).map_or_else(|| it.before.clone(), |old| old.before);
        let entry = Entry::new(it.path.clone(), before, it.after.clone());
        pairs.insert(&it.path, Entry { from: it.from.clone(), sensitive: it.sensitive, ..entry });
    }
    let mut differing = Vec::new();
    for entry in pairs.into_values() {
        if !entry.before.same(&entry.after)? {
            differing.push(entry);
        }
    }
    Ok(differing)
}

#[derive(Serialize, Deserialize)]
pub(super) struct Split {
    run: String,
    scope: Scope,
}

impl Operation for Split {
    const NAME: &'static str = "patches";
    type Reply = ();

    /// The patches go to `out`, since they can be longer than a reply may be.
    fn perform(self, caller: &Caller, out: &mut dyn Write) -> Result<()> {
        let catalog = caller.catalog()?;
        let chosen = [load_for_reader(&catalog, catalog.find(&self.run)?, &self.scope)?];
        let files = print::printer(&mut io::sink(), &chosen, true).split(&chosen[0].entries);
        let (files, commits) =
            (files.cannot("read the changes")?, print::commit_lines(&chosen, &self.scope));
        serde_json::to_writer(&mut *out, &Patches { commits, files }).cannot("send the changes")?;
        out.flush().cannot("send the changes")
    }
}
