//! `apply --branch`: which of the runs' work goes onto a branch, and what may hold it back.

use std::io::{self, Write};
use std::path::Path;

use subjail_base::error::Context;
use subjail_base::text::readable;
use subjail_base::{Error, Result};
use subjail_changes::commits::{Branch, BranchError, Commits, Part, Target};
use subjail_changes::entry::{Entry, name_in};
use subjail_changes::repository::Repository;
use subjail_changes::view::MergedFs;

use super::terms::ApplyRequest;
use super::{Apply, diff};
use crate::caller::Caller;
use crate::selection::SelectedRun;
use crate::store::Catalog;

/// What git's own tools advise for the first line of a message.
const MAX_SUBJECT_CHARS: usize = 72;

pub(super) struct PlannedBranch {
    pub branch: Branch,
    /// For each run, the files that its commits touch and that are not among its changes.
    pub committed: Vec<Vec<Entry>>,
    /// The changes of all the runs, for a reader.
    pub entries: Vec<Entry>,
}

/// The repository that all of `chosen` ran in.
pub(super) fn repository_of<'a>(chosen: &'a [SelectedRun]) -> Result<&'a Repository> {
    let mut found: Option<&Repository> = None;
    for part in chosen.iter().filter(|it| !it.entries.is_empty() || !it.header.commits.is_empty()) {
        let own = part.header.context.repository();
        let is_shared = |own: &&Repository| found.is_none_or(|it| it.top == own.top);
        let run = part.run.listing.label().into();
        found = Some(own.filter(is_shared).ok_or(BranchError::NoRepository { run })?);
    }
    Ok(found.ok_or(BranchError::Empty)?)
}

impl PlannedBranch {
    /// `disk` shows the repository's git folder as the caller sees it.
    pub fn new(
        caller: &Caller,
        catalog: &Catalog,
        chosen: &[SelectedRun],
        disk: &MergedFs,
        ApplyRequest { apply, scope, .. }: &ApplyRequest,
    ) -> Result<Self> {
        check_terms(apply)?;
        let keeps_commits = scope.paths.is_empty();
        let repository = repository_of(chosen)?;
        let commits_of = |part| own_commits(part, &repository.common_dir).filter(|_| keeps_commits);
        let load = |part| match commits_of(part) {
            Some(_) => Commits::other_files(&part.folder).cannot("read the run's commits"),
            None => Ok(Vec::new()),
        };
        let committed = chosen.iter().map(load).collect::<Result<Vec<_>>>()?;
        let mut parts = Vec::new();
        for (part, committed) in chosen.iter().zip(&committed) {
            // A restriction keeps a file out of a run's changes, but not out of its commits.
            let policy = &part.header.context.policy;
            if let Some(file) = committed.iter().find(|it| !policy.may_change(&it.path, false)) {
                let (run, path) =
                    (part.run.listing.label().into(), name_in(&policy.workspace, &file.path));
                return Err(BranchError::Restricted { run, path }.into());
            }
            if !part.entries.is_empty() || commits_of(part).is_some() {
                if caller.viewer().is_none()
                    && let Err(error) = part.header.context.restore_base_commit(&part.folder)
                {
                    log::debug!("the run's base commit is gone for good: {error}");
                }
                parts.push(Part {
                    label: part.run.listing.label(),
                    folder: &part.folder,
                    base: part.header.context.base_commit(),
                    commits: commits_of(part),
                    entries: &part.entries,
                    committed,
                    message: message_of(catalog, part),
                });
            }
        }
        let is_on_host =
            chosen.iter().all(|it| it.header.context.is_on_host(&repository.common_dir));
        let target = Target { repository, disk, is_in_jail: caller.viewer().is_some(), is_on_host };
        let name = apply.branch.as_deref().unwrap_or_default();
        let branch = Branch::build(name, &target, parts, apply.message.as_deref())?;
        let one_by_one = || chosen.iter().flat_map(|part| part.entries.clone()).collect();
        let entries = diff::combined(chosen).cannot("merge the changes")?;
        Ok(Self { branch, committed, entries: entries.map_or_else(one_by_one, Into::into) })
    }

    /// Whether the branch leaves none of a run's `commits` behind.
    pub fn holds_all(&self, commits: &Commits) -> bool {
        commits.repository == self.branch.commits.repository && commits.are_all_on_head()
    }

    /// Writes the branch's objects to `out` as a pack, for a check to make its files from.
    pub fn send_objects(&self, is_on_host: bool, out: &mut dyn Write) -> io::Result<()> {
        let (commits, folder) = (&self.branch.commits, self.branch.folder());
        if is_on_host {
            commits.deliver_lfs_objects(folder)?;
        }
        io::copy(&mut commits.open_pack(folder)?, out)?;
        out.flush()
    }
}

fn check_terms(apply: &Apply) -> Result<()> {
    if apply.markers || apply.prefer.is_some() {
        let fix = "give each run a branch of its own, and settle their conflicts with git";
        return Err(Error::bad_input("a branch is made only from changes that merge cleanly", fix));
    }
    if apply.message.as_ref().is_some_and(|it| it.trim().is_empty()) {
        return Err(Error::bad_input("the commit message is empty", "write one, or leave it out"));
    }
    Ok(())
}

fn own_commits<'a>(part: &'a SelectedRun, repository: &Path) -> Option<&'a Commits> {
    part.header.commits.iter().find(|commits| commits.repository == repository)
}

/// An agent's answer, or else the run's command.
fn message_of(catalog: &Catalog, part: &SelectedRun) -> String {
    let report = catalog.report(part.run).ok();
    let answer = report.as_ref().and_then(|it| Some(&*it.task.as_ref()?.answer));
    let answer = answer.map(str::trim).filter(|answer| !answer.is_empty());
    let words = report.iter().flat_map(|it| &it.command);
    let words: Vec<_> = words.map(|it| shlex::try_quote(it).unwrap_or(it.into())).collect();
    let mut command = format!("Run `{}`", words.join(" ").replace('\n', " "));
    if command.chars().count() > MAX_SUBJECT_CHARS {
        command = format!("Add the changes of {}\n\n{command}", part.run.listing.label());
    }
    as_message(&readable(answer.unwrap_or(&command).replace("\r\n", "\n").as_bytes()))
}

/// `text` with a short first line and a blank line after that.
fn as_message(text: &str) -> String {
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    let first = first.trim_start_matches(['#', ' ']);
    let Some((end, _)) = first.char_indices().nth(MAX_SUBJECT_CHARS) else {
        return format!("{first}\n\n{}", rest.trim_start_matches('\n'));
    };
    let start = &first[..end];
    match start.split_once(". ") {
        Some((sentence, _)) => format!("{sentence}\n\n{}\n{rest}", &first[sentence.len() + 2..]),
        None => format!("{}…\n\n{text}", start.rsplit_once(' ').map_or(start, |(words, _)| words)),
    }
}
