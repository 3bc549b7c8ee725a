//! A run's report in words.

use std::path::Path;

use subjail_base::Report;
use subjail_base::report::{Change, Check, GitItemKind, NewCommits, State, Work};
use subjail_base::text::{count, inert, readable};
use subjail_launcher::review::{Applied, Undone};

use super::words::{age, ending, state};

/// How many changes the lines after a run list.
const MAX_LISTED: usize = 10;

/// The lines that tell what a run changed and what to do next. None if it changed nothing.
pub(in crate::cli) fn summary(report: &Report) -> Vec<String> {
    let (work, label) = (&report.work, report.label());
    let mut lines = Vec::new();
    if work.has_changes() {
        lines.push(format!("subjail: run {label} made {}", totals(&work.changes, &work.commits)));
        let mut first: Vec<_> = work.changes.iter().collect();
        first.sort_by_key(|change| (!change.sensitive, change.category.is_none()));
        lines.extend(first.into_iter().take(MAX_LISTED).map(change_line));
        if work.changes.len() > MAX_LISTED {
            lines.push(format!("  and {} more", work.changes.len() - MAX_LISTED));
        }
        lines.extend(commit_lines(&work.commits));
    }
    lines.extend(omissions(work));
    if work.state == State::Pending && work.has_failed_check() {
        lines.push(format!("it failed its check; `subjail show {label}` has the output"));
    } else if work.state == State::Pending && work.has_changes() {
        lines.push(format!("review with `subjail diff {label}`, then `subjail apply {label}`"));
    } else if work.ignored > 0 {
        lines.push(format!("`subjail apply --ignored {}` would bring those over", report.id));
    }
    lines
}

/// What `show` prints.
pub(super) fn page(report: &Report) -> String {
    let Report { work, usage, policy, .. } = report;
    let words = report.command.iter().map(|it| shlex::try_quote(it).unwrap_or(it.into()));
    let memory = bytesize::ByteSize(usage.peak_memory_bytes);
    let task = report.task.clone().unwrap_or_default();
    let tokens = usage.tokens.total().max(task.tokens);
    let fields = [
        ("run", Some(report.id.clone())),
        ("name", report.name.clone()),
        ("parent", report.parent.clone()),
        ("command", Some(words.collect::<Vec<_>>().join(" "))),
        ("role", task.role),
        ("group", task.group),
        ("session", task.session),
        ("folder", Some(policy.workspace.display().to_string())),
        ("base", report.head.as_ref().map(ToString::to_string)),
        ("mode", Some(policy.mode.to_string())),
        ("writes", report.direct_writes.then(|| "outside the workspace, direct".into())),
        ("started", Some(age(report.started_ms))),
        ("outcome", report.outcome.map(|_| ending(report.outcome, report.exit_code))),
        ("error", task.error.or(report.error.clone())),
        (
            "usage",
            report
                .outcome
                .map(|_| format!("{} ms, {} ms of CPU, {memory}", usage.wall_ms, usage.cpu_ms)),
        ),
        ("tokens", (usage.model_requests > 0).then(|| tokens.to_string())),
        ("check", work.check.as_ref().map(check_line)),
        ("state", Some(state(work.state, report.task.as_ref()))),
        ("branch", work.branch.as_ref().map(|name| format!("`{name}` was made from it"))),
        ("changes", work.has_changes().then(|| totals(&work.changes, &work.commits))),
    ];
    let fields = fields.into_iter().filter_map(|(name, value)| Some(format!("{name:9}{}", value?)));
    let lines = fields
        .chain(work.changes.iter().map(change_line))
        .chain(commit_lines(&work.commits))
        .chain(report.denials.iter().map(|denial| format!("denied   {}", denial.target)))
        .chain(omissions(work))
        .chain(check_output(work));
    let answer = task.answer.lines().map(|line| format!("  {}\n", readable(line.as_bytes())));
    let heading = (!task.answer.is_empty()).then(|| "answer\n".to_owned());
    lines.map(|line| format!("{}\n", inert(&line))).chain(heading).chain(answer).collect()
}

pub(super) fn totals(changes: &[Change], commits: &[NewCommits]) -> String {
    let changes = count(changes.len() as u64, "change");
    match commits.iter().map(|commits| commits.count as u64).sum() {
        0 => changes,
        commits => format!("{changes} and {}", count(commits, "commit")),
    }
}

/// " in `FOLDER`" if `workspace` does not hold the current directory, and else nothing.
pub(super) fn place(workspace: &Path) -> String {
    let is_here = std::env::current_dir().is_ok_and(|cwd| cwd.starts_with(workspace));
    if is_here { String::new() } else { format!(" in `{}`", workspace.display()) }
}

/// What an apply wrote, such as "applied 2 changes from fix".
pub(super) fn applied(applied: &Applied) -> String {
    let runs = applied.labels.join(", ") + &place(applied.workspace.as_path());
    match (&applied.branch, applied.commits.first()) {
        (Some(name), Some(branch)) => {
            let commits = count(branch.count as u64, "commit");
            format!("made the branch `{name}` with {commits} from {runs}")
        }
        _ => format!("applied {} from {runs}", totals(&applied.changes, &applied.commits)),
    }
}

pub(super) fn undone(undone: &Undone) -> String {
    let runs = undone.labels.join(", ") + &place(undone.workspace.as_path());
    match &undone.branch {
        Some(name) => format!("deleted the branch `{name}`, which was made from {runs}"),
        None => format!("took back {} from {runs}", count(undone.changes.len() as u64, "change")),
    }
}

pub(super) fn check_line(check: &Check) -> String {
    match check.passed {
        true => format!("`{}` passed", check.command),
        false => format!("`{}` failed with status {}", check.command, check.exit_code),
    }
}

fn check_output(work: &Work) -> impl Iterator<Item = String> {
    let lines = work.check.iter().flat_map(|check| check.output.lines());
    lines.map(|line| format!("check    | {}", line.replace('\t', "    ")))
}

fn change_line(change: &Change) -> String {
    let from = change.from.as_ref().map(|from| format!("{from} -> ")).unwrap_or_default();
    let sensitive = if change.sensitive { "  (SENSITIVE)" } else { "" };
    let category = change.category.map(|it| format!("  ({it})")).unwrap_or_default();
    let unknown =
        if change.base_unknown { "  (also changed on the host during the run)" } else { "" };
    format!("  {:9}{from}{}{sensitive}{category}{unknown}", change.kind.to_string(), change.path)
}

pub(super) fn commit_lines(commits: &[NewCommits]) -> impl Iterator<Item = String> {
    commits.iter().flat_map(|it| {
        let names = [&it.reference].into_iter().chain(&it.others).take(MAX_LISTED);
        let names = names.map(String::as_str).collect::<Vec<_>>().join(", ");
        let line =
            format!("  {} as {names} in {}", count(it.count as u64, "commit"), it.repository);
        [line].into_iter().chain(only_in_commits(it))
    })
}

fn only_in_commits(commits: &NewCommits) -> Option<String> {
    let paths = &commits.only_in_commits;
    let named = some_of(paths.iter().cloned(), paths.len());
    (!paths.is_empty())
        .then(|| format!("  the commits hold content that the final files do not: {named}"))
}

/// What to know of the commits that an apply brought, before they are pushed.
pub(super) fn applied_commits(applied: &Applied) -> impl Iterator<Item = String> {
    let (branch, others) =
        applied.commits.split_at(applied.commits.len().min(applied.branch.iter().count()));
    branch.iter().flat_map(only_in_commits).chain(commit_lines(others))
}

/// What a plain `apply` leaves out.
pub(super) fn omissions(work: &Work) -> impl Iterator<Item = String> {
    let left_out = &work.left_out;
    let counted = [
        (left_out.special, "special file", " (FIFOs and sockets)"),
        (left_out.forbidden, "hidden or read-only path", ""),
        (left_out.too_long, "path", " of more than 16,384 bytes"),
    ];
    let counted = counted.into_iter().filter(|(number, ..)| *number > 0);
    let counted = counted.map(|(number, noun, more)| count(number as u64, noun) + more);
    let commits = left_out.commits.iter().map(|cause| format!("the commits in {cause}"));
    let moved = left_out.moves.iter().flat_map(|moves| &moves.moved).take(MAX_LISTED);
    let moved = moved.map(|it| format!("the move of `{}`, which has no new commit", it.name));
    let torn = work.torn.then(|| "subjail: a crash may have left files half written".to_owned());
    let all = ignored_paths(work).into_iter().chain(counted).chain(commits).chain(moved);
    all.chain(git_items(work)).map(|what| format!("subjail: left out {what}")).chain(torn)
}

fn ignored_paths(work: &Work) -> Option<String> {
    let named = work.ignored_paths.iter().map(|it| {
        let kind = if it.has_dependencies { ", changed dependencies" } else { "" };
        format!("{} ({}{kind})", it.path, bytesize::ByteSize(it.bytes))
    });
    let (number, named) =
        (count(work.ignored as u64, "ignored path"), some_of(named, work.ignored));
    (work.ignored > 0).then(|| format!("{number} (`--ignored` includes them): {named}"))
}

fn git_items(work: &Work) -> impl Iterator<Item = String> {
    let kinds = [
        (GitItemKind::Staged, "content that was only staged, in"),
        (GitItemKind::Ref, "the change to"),
        (GitItemKind::Setting, "the git settings"),
        (GitItemKind::File, "the git folder's"),
    ];
    kinds.into_iter().filter_map(|(kind, phrase)| {
        let items = || work.left_out.git.iter().filter(|item| item.kind == kind);
        let names = some_of(items().map(|item| format!("`{}`", item.name)), items().count());
        items().next().map(|_| format!("{phrase} {names}"))
    })
}

/// The first of `names`, of which there are `total`.
fn some_of(names: impl Iterator<Item = String>, total: usize) -> String {
    let mut names: Vec<_> = names.take(MAX_LISTED).collect();
    names.extend((total > names.len()).then(|| format!("and {} more", total - names.len())));
    names.join(", ")
}
