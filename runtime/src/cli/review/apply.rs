//! `subjail apply`, and `run --apply`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use subjail_base::text::{count, readable};
use subjail_base::{ErrorKind, Report, Result};
use subjail_launcher::review::{Applied, Apply, HeldBack, PartlyApplied, Side, Verdict, Verify};

use super::pager::PagedOutput;
use super::{apply_json, diff, summary, view};
use crate::Launcher;
use crate::cli::output;

const EXAMPLES: &str = "\
Examples:
  subjail apply fix --verify 'cargo test'    only if the tests pass on the result
  subjail apply fix --branch fix-parser      onto a new branch; your files stay as they are
  subjail apply api ui                       two runs, merged
  subjail apply --keep-going                 every pending run that merges
  subjail apply fix -- src/parser            a part; the rest stays pending";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// Names, ids or the starts of ids [default: the one run of this folder that has changes]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
    /// Make this branch from the runs, and leave the files, the index and HEAD alone
    #[arg(long, value_name = "NAME", conflicts_with_all = ["markers", "ours", "theirs"])]
    branch: Option<String>,
    /// The message of the branch's last commit [default: the agent's answer, or the command]
    #[arg(short, long, requires = "branch")]
    message: Option<String>,
    /// Choose the hunks to apply, on the terminal
    #[arg(short, long, conflicts_with_all = ["keep_going", "json"])]
    patch: bool,
    /// Print the merged patch, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// First run this shell command on the result, in a throwaway jail [default: the saved one]
    #[arg(long, value_name = "CMD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    verify: Option<String>,
    /// Skip the check of your saved settings
    #[arg(long, conflicts_with = "verify")]
    no_verify: bool,
    /// Write conflicts between lines into the files, as git does
    #[arg(long)]
    markers: bool,
    /// Where lines conflict, keep the workspace's; in other conflicts, its whole version
    #[arg(long, conflicts_with = "theirs")]
    ours: bool,
    /// Where lines conflict, take the run's; in other conflicts, its whole version
    #[arg(long)]
    theirs: bool,
    /// Include paths that ignore rules match
    #[arg(long)]
    ignored: bool,
    /// Also write changes that the host might run unasked
    #[arg(long)]
    allow_sensitive: bool,
    /// Apply a run although a crash may have left its files half written
    #[arg(long)]
    allow_torn: bool,
    /// Apply a run although it failed a check
    #[arg(long)]
    allow_failed: bool,
    /// Apply the runs that merge and list the rest [default RUN: all of this folder's]
    #[arg(short, long, conflicts_with = "paths")]
    keep_going: bool,
    /// Print what was applied and what was held back as JSON, in place of any patch
    #[arg(long)]
    json: bool,
    /// Only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub(super) fn run(launcher: &Launcher, args: Args) -> Result<u8> {
    let mut out = PagedOutput::for_patch();
    let mut apply = Apply {
        runs: args.runs,
        paths: args.paths,
        ignored: args.ignored,
        dry_run: args.dry_run,
        readable: out.is_terminal(),
        markers: args.markers,
        prefer: args.ours.then_some(Side::Ours).or(args.theirs.then_some(Side::Theirs)),
        allow_sensitive: args.allow_sensitive,
        allow_torn: args.allow_torn,
        allow_failed: args.allow_failed,
        branch: args.branch,
        message: args.message,
        // A dry run is for looking, so it runs only a check that is asked for.
        verify: args.verify.or((!args.no_verify && !args.dry_run).then(String::new)).map(verify),
        ..Apply::default()
    };
    if args.patch && !view::pick(launcher, &mut apply)? {
        output::note("subjail: nothing was taken, so nothing was applied");
        return Ok(1);
    }
    let out: &mut dyn Write = if args.json { &mut io::sink() } else { &mut out };
    let (applied, held_back) = match args.keep_going {
        true => {
            let PartlyApplied { applied, held_back, .. } =
                launcher.apply_what_merges(&apply, out)?;
            (applied, held_back.into_iter().map(|(id, held)| (vec![id], held)).collect())
        }
        false => match launcher.apply(&apply, out)? {
            Verdict::HeldBack(held) if args.json => {
                (None, vec![(blamed(launcher, &apply, &held)?, held)])
            }
            verdict => (Some(verdict.applied()?), Vec::new()),
        },
    };
    if args.json {
        apply_json::print(applied.as_ref(), &held_back, apply.dry_run)?;
    } else {
        if let Some(applied) = applied.as_ref().filter(|_| !apply.dry_run) {
            if apply.paths.is_empty() {
                diff::note_omissions(launcher, &applied.runs, apply.ignored)?;
            }
            tell(applied);
        }
        tell_of_the_rest(launcher, &held_back)?;
    }
    Ok(u8::from(!held_back.is_empty() || applied.is_some_and(|it| !it.marked.is_empty())))
}

/// The id of the run that holds `apply` back, or else those of all its runs.
fn blamed(launcher: &Launcher, apply: &Apply, held: &HeldBack) -> Result<Vec<String>> {
    let mut names: Vec<_> = apply.runs.iter().map(|name| Some(&**name)).collect();
    if held.culprit().is_some() || names.is_empty() {
        names = vec![held.culprit()];
    }
    names.into_iter().map(|name| Ok(launcher.show(name)?.id)).collect()
}

fn tell_of_the_rest(launcher: &Launcher, held_back: &[(Vec<String>, HeldBack)]) -> Result<()> {
    let mut labels = Vec::new();
    for (ids, held) in held_back {
        let label = launcher.show(ids.first().map(String::as_str))?.label().to_owned();
        output::note(&format!("subjail: left out {label}: {held}"));
        held.details().iter().for_each(|line| output::note(&format!("  {line}")));
        labels.push(label);
    }
    if let [first, rest @ ..] = &labels[..] {
        let (runs, verb) =
            (count(labels.len() as u64, "run"), if rest.is_empty() { "stays" } else { "stay" });
        output::note(&format!("subjail: {runs} {verb} pending: {}", labels.join(", ")));
        output::note(&format!("`subjail apply {first}` tells the ways on"));
    }
    Ok(())
}

/// A check that prints to stderr. An empty `command` stands for the saved one, if there is any.
fn verify(command: String) -> Verify {
    let echo = |output: &[u8]| {
        let text = readable(output);
        drop(io::stderr().write_all(if io::stderr().is_terminal() {
            text.as_bytes()
        } else {
            output
        }));
    };
    Verify { command, echo: Some(echo), ..Verify::default() }
}

/// `run --apply`: applies the finished run, and says so on stderr.
pub(in crate::cli) fn apply_finished(launcher: &Launcher, report: &Report) -> Result<()> {
    summary::omissions(&report.work).for_each(|line| output::note(&line));
    if !report.work.has_changes() {
        return Ok(());
    }
    let apply = Apply {
        runs: vec![report.id.clone()],
        verify: Some(verify(String::new())),
        ..Apply::default()
    };
    let verdict = launcher.apply(&apply, &mut io::sink())?;
    // The status 1 could be the command's own.
    tell(&verdict.applied().map_err(|mut error| {
        error.kind = ErrorKind::Failed;
        error
    })?);
    Ok(())
}

fn tell(applied: &Applied) {
    if applied.changes.is_empty() && applied.commits.is_empty() {
        let runs = applied.labels.join(", ");
        return output::note(&format!("subjail: nothing was left to apply from {runs}"));
    }
    // A bare `undo` looks only in the current directory, and an apply frees a name for other runs.
    let is_here = summary::place(applied.workspace.as_path()).is_empty();
    let run =
        applied.runs.first().filter(|_| !is_here).map_or(String::new(), |id| format!(" {id}"));
    let done = summary::applied(applied);
    output::note(&format!("subjail: {done}; `subjail undo{run}` takes that back"));
    summary::applied_commits(applied).for_each(|line| output::note(&line));
    applied.switches.iter().for_each(|switch| output::note(&format!("subjail: {switch}")));
    for path in &applied.marked {
        output::note(&format!("  conflict: resolve the markers in {path}"));
    }
}
