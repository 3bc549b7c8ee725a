//! `subjail apply`, and `run --apply`.

use std::io::{self, Write};
use std::path::PathBuf;

use subjail_base::{ErrorKind, Report, Result};
use subjail_launcher::review::{Applied, Apply, Side, Verify};

use super::pager::PagedOutput;
use super::summary;
use crate::Launcher;
use crate::cli::output;

const EXAMPLES: &str = "\
Examples:
  subjail apply fix --verify 'cargo test'    only if the tests pass on the result
  subjail apply api ui                       two runs, merged
  subjail apply fix -- src/parser            a part; the rest stays pending";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// Names, ids or the starts of ids [default: the one run of this folder that has changes]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
    /// Print the merged patch, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// First run this shell command on the result, in a throwaway jail
    #[arg(long, value_name = "CMD")]
    verify: Option<String>,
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
    /// Only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub(super) fn run(launcher: &Launcher, args: Args) -> Result<u8> {
    let mut out = PagedOutput::for_patch();
    let apply = Apply {
        runs: args.runs,
        paths: args.paths,
        ignored: args.ignored,
        dry_run: args.dry_run,
        readable: out.is_terminal(),
        markers: args.markers,
        prefer: args.ours.then_some(Side::Ours).or(args.theirs.then_some(Side::Theirs)),
        allow_sensitive: args.allow_sensitive,
        allow_torn: args.allow_torn,
        ceiling: None,
        verify: args.verify.map(|command| Verify {
            command,
            echo: Some(|output| drop(io::stderr().write_all(output))),
            ..Verify::default()
        }),
    };
    let applied = launcher.apply(&apply, &mut out)?.applied()?;
    if !apply.dry_run {
        tell(&applied);
    }
    Ok(u8::from(!applied.marked.is_empty()))
}

/// `run --apply`: applies the finished run, and says so on stderr.
pub(in crate::cli) fn apply_finished(launcher: &Launcher, report: &Report) -> Result<()> {
    summary::omissions(&report.work).for_each(|line| output::note(&line));
    if !report.work.has_changes() {
        return Ok(());
    }
    let apply = Apply { runs: vec![report.id.clone()], ..Apply::default() };
    let verdict = launcher.apply(&apply, &mut io::sink())?;
    // The status 1 could be the command's own.
    tell(&verdict.applied().map_err(|mut error| {
        error.kind = ErrorKind::Failed;
        error
    })?);
    Ok(())
}

fn tell(applied: &Applied) {
    let runs = applied.labels.join(", ");
    if applied.changes.is_empty() && applied.commits.is_empty() {
        return output::note(&format!("subjail: nothing was left to apply from {runs}"));
    }
    let totals = summary::totals(&applied.changes, &applied.commits);
    output::note(&format!("subjail: applied {totals} from {runs}; `subjail undo` takes that back"));
    summary::commit_lines(&applied.commits).for_each(|line| output::note(&line));
    for path in &applied.marked {
        output::note(&format!("  conflict: resolve the markers in {path}"));
    }
}
