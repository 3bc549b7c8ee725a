//! `diff`: the runs' changes as one patch.

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::text::count;
use subjail_changes::entry::Entry;
use subjail_changes::merge::{Merger, Strategy};
use subjail_changes::name::Name;
use subjail_changes::patch::Printer;
use subjail_changes::scope::Scope;

use super::{current_folder, latest};
use crate::Launcher;
use crate::caller::Caller;
use crate::operation::Operation;
use crate::selection::{self, SelectedRun};

/// Which changes to print, and how.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diff {
    /// If there are none, this folder's latest run with changes.
    pub runs: Vec<String>,
    /// Only these files and folders. A relative one starts from the current directory.
    #[serde(skip)]
    pub paths: Vec<PathBuf>,
    /// Also the paths that ignore rules match.
    pub ignored: bool,
    /// A line for each file, in place of the patch.
    pub stat: bool,
    /// For a reader and not for `git apply`: control characters are escaped, and a binary file
    /// takes one line.
    pub readable: bool,
}

impl Launcher {
    /// Writes the runs' changes to `out` as one git patch, as they were when each run ended.
    pub fn diff(&self, diff: &Diff, out: &mut dyn Write) -> Result<()> {
        let cwd = current_folder()?;
        let scope = Scope::new(&cwd, &diff.paths, diff.ignored);
        self.perform(Print { diff: diff.clone(), scope, cwd: Name::new(cwd) }, out)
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
    type Reply = ();

    fn perform(self, caller: &Caller, out: &mut dyn Write) -> Result<()> {
        let catalog = caller.catalog()?;
        let mut runs = catalog.find_all(&self.diff.runs)?;
        if runs.is_empty() {
            let run = latest(&catalog, self.cwd.as_path())?;
            if run.listing.state == super::State::Applied && !self.diff.ignored {
                return Ok(());
            }
            runs.push(run);
        }
        let load = |run| SelectedRun::load(&catalog, run, &self.scope, false);
        let chosen = selection::distinct(runs).into_iter().map(load).collect::<Result<Vec<_>>>()?;
        print(out, &chosen, &self.scope, self.diff.readable, |printer| self.body(printer, &chosen))
    }
}

impl Print {
    fn body(&self, printer: &mut Printer, chosen: &[SelectedRun]) -> io::Result<()> {
        let body = |printer: &mut Printer, entries: &[Entry]| match self.diff.stat {
            true => printer.stat(entries),
            false => printer.patch(entries),
        };
        if let [part] = chosen {
            return body(printer, &part.entries);
        }
        let mut merger = Merger::new(None, Strategy::default());
        for (index, part) in chosen.iter().enumerate() {
            merger.add(index, &part.entries, false)?;
        }
        let plan = merger.finish()?;
        if plan.conflicts.is_empty() {
            return body(printer, &plan.steps);
        }
        printer.comment("these runs conflict, so each has a patch of its own")?;
        chosen.iter().try_for_each(|part| {
            printer.comment(&format!("run {}", part.run.listing.label()))?;
            body(printer, &part.entries)
        })
    }
}

/// Prints the commits of `chosen` that are in `scope`, then `body`. The reader may leave early.
pub(super) fn print(
    out: &mut dyn Write,
    chosen: &[SelectedRun],
    scope: &Scope,
    is_readable: bool,
    body: impl FnOnce(&mut Printer) -> io::Result<()>,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    let is_sha256 = chosen.iter().any(|part| part.header.is_sha256);
    let mut printer = Printer { out: &mut out, top: top_of(chosen), is_readable, is_sha256 };
    let mut with_commits = chosen.iter().filter(|_| scope.paths.is_empty());
    let printed = with_commits.try_for_each(|part| print_commits(&mut printer, part));
    match printed.and_then(|()| body(&mut printer)).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.cannot("print the changes"),
    }
}

fn print_commits(printer: &mut Printer, part: &SelectedRun) -> io::Result<()> {
    for commits in &part.header.commits {
        let refs: Vec<_> = commits.refs(part.run.listing.label()).map(|(name, _)| name).collect();
        let (number, repository) =
            (count(commits.count as u64, "commit"), commits.repository.display());
        printer.comment(&format!("{number} for {} in {repository}", refs.join(", ")))?;
        commits.log.iter().try_for_each(|line| printer.comment(&format!("  {line}")))?;
    }
    Ok(())
}

/// Where a patch's names start: `git apply` reads them from the top of the repository.
fn top_of<'a>(chosen: &'a [SelectedRun]) -> &'a Path {
    let stored = chosen.iter().map(|part| part.header.context.top());
    let tops = stored.filter(|top| top.is_absolute());
    tops.reduce(|top, other| if top.starts_with(other) { other } else { top })
        .unwrap_or("/".as_ref())
}
