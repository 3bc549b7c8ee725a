//! Lays out what `diff` and a dry run print: the commits as comments, then the changes.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::text::{count, inert};
use subjail_changes::commits::CommitFile;
use subjail_changes::entry::Entry;
use subjail_changes::patch::{Printer, for_git_apply};
use subjail_changes::scope::Scope;

use super::Diff;
use crate::selection::SelectedRun;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommitLine {
    pub text: String,
    /// It tells of content that only a commit holds.
    pub stands_out: bool,
}

pub(super) struct Page<'a> {
    printer: Printer<'a>,
    format: &'a Diff,
    is_on_host: bool,
}

impl Page<'_> {
    pub fn comment(&mut self, line: &str) -> io::Result<()> {
        if self.format.name_only { Ok(()) } else { self.printer.comment(line) }
    }

    pub fn commits(&mut self, lines: &[CommitLine]) -> io::Result<()> {
        lines.iter().try_for_each(|line| self.comment(&line.text))
    }

    pub fn changes(&mut self, entries: &[Entry]) -> io::Result<()> {
        let printer = &mut self.printer;
        match self.format {
            Diff { name_only: true, .. } => printer.names(entries),
            Diff { stat: true, .. } => printer.stat(entries),
            Diff { readable: false, .. } if self.is_on_host => {
                let converted = for_git_apply(entries, printer.top).unwrap_or_else(|error| {
                    log::debug!("the patch is not converted for git: {error}");
                    entries.into()
                });
                printer.patch(&converted)
            }
            _ => printer.patch(entries),
        }
    }
}

/// Has `body` fill a page about `chosen`. The reader may leave early.
pub(super) fn print(
    out: &mut dyn Write,
    chosen: &[SelectedRun],
    format: &Diff,
    body: impl FnOnce(&mut Page) -> io::Result<()>,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, out);
    let printer = printer(&mut out, chosen, format.readable);
    let is_on_host = chosen.iter().all(|part| part.header.context.is_on_host(printer.top));
    match body(&mut Page { printer, format, is_on_host }).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        printed => printed.cannot("print the changes"),
    }
}

pub(super) fn printer<'a>(
    out: &'a mut dyn Write,
    chosen: &'a [SelectedRun],
    is_readable: bool,
) -> Printer<'a> {
    let is_sha256 = chosen.iter().any(|part| part.header.is_sha256);
    Printer { out, top: top_of(chosen), is_readable, is_sha256 }
}

/// Each commit of `chosen` with its files. Commits go only with a whole run, so a scope of some
/// paths has none.
pub(super) fn commit_lines(chosen: &[SelectedRun], scope: &Scope) -> Vec<CommitLine> {
    let mut lines = Vec::new();
    let mut add =
        |text: String, stands_out| lines.push(CommitLine { text: inert(&text).into(), stands_out });
    for part in chosen.iter().filter(|_| scope.paths.is_empty()) {
        for commits in &part.header.commits {
            let refs: Vec<_> =
                commits.refs(part.run.listing.label()).map(|(name, _)| name).collect();
            let (number, repository) =
                (count(commits.count as u64, "commit"), commits.repository.display());
            add(format!("{number} for {} in {repository}", refs.join(", ")), false);
            for (index, line) in commits.log.iter().enumerate() {
                add(format!("  {line}"), false);
                for CommitFile { path, kind, only_here, is_earlier_edit } in
                    commits.files.get(index).into_iter().flatten()
                {
                    let kind = kind.to_string();
                    let Some(held) = only_here else {
                        let note = if *is_earlier_edit {
                            "  (your own edit, from before the run)"
                        } else {
                            ""
                        };
                        add(format!("    {kind:9}{path}{note}"), false);
                        continue;
                    };
                    add(
                        format!("!   {kind:9}{path}  (holds content that the final files do not)"),
                        true,
                    );
                    held.iter().for_each(|line| add(format!("!     +{line}"), true));
                }
            }
            if commits.count > commits.log.len() {
                add(format!("  and {} more", commits.count - commits.log.len()), false);
            }
        }
    }
    lines
}

/// Where a patch's names start: `git apply` reads them from the top of the repository.
fn top_of<'a>(chosen: &'a [SelectedRun]) -> &'a Path {
    let stored = chosen.iter().map(|part| part.header.context.top());
    let tops = stored.filter(|top| top.is_absolute());
    tops.reduce(|top, other| if top.starts_with(other) { other } else { top })
        .unwrap_or("/".as_ref())
}
