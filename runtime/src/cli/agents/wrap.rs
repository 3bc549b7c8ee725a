//! `subjail wrap`.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::cli::foreground;
use crate::cli::run::ReportFile;
use crate::review::State;
use crate::{Error, ErrorKind, Launcher, Options, Report, Request, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// The launcher and its arguments
    #[arg(value_name = "LAUNCHER", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    /// A name for the run
    #[arg(long)]
    name: Option<String>,
    /// Start on top of this run's unapplied changes
    #[arg(long, value_name = "RUN")]
    from: Vec<String>,
    /// Work on a private copy, so that your edits meanwhile do not show through
    #[arg(long)]
    snapshot: bool,
    /// Write the launcher's report, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let Args { command, name, from, snapshot, report, options } = args;
    let report_file = report.as_deref().map(ReportFile::check).transpose()?;
    let request = Request { options, name, from, snapshot, wrap: true, ..Request::new(command)? };
    let launcher = Launcher::new()?;
    let report = foreground::run(&launcher, request)?;
    crate::cli::run::summarize(&report);
    report_file.map(|file| file.write(&report)).transpose()?;
    let kept = kept_children(&launcher, &report)?;
    if kept.is_empty() {
        return Ok(report.exit_status());
    }
    let runs = kept.join(" ");
    let error = Error::new(
        ErrorKind::HeldBack,
        format!("the changes of these Codex runs did not reach the launcher's workspace: {runs}"),
    )
    .hint(format!("they conflicted, or were cut short; see `subjail diff {runs}`"));
    if report.succeeded() {
        return Err(error);
    }
    crate::cli::output::error(&error);
    Ok(report.exit_status())
}

/// The runs that a stand-in started below `wrapped`, at any depth, whose changes never landed.
fn kept_children(launcher: &Launcher, wrapped: &Report) -> Result<Vec<String>> {
    let runs = launcher.list()?;
    let parent_of = |id: &&String| runs.iter().find(|run| run.id == **id)?.parent.as_ref();
    let mut kept = Vec::new();
    for run in runs.iter().filter(|run| run.state == State::Pending) {
        if std::iter::successors(run.parent.as_ref(), parent_of).any(|id| *id == wrapped.id)
            && is_stand_ins(&launcher.show(Some(&run.id))?)
        {
            kept.push(run.id.clone());
        }
    }
    Ok(kept)
}

/// The run of a `subjail codex run` is titled `codex:`, and is left for the launcher to apply.
fn is_stand_ins(report: &Report) -> bool {
    report.command.first().is_some_and(|program| program == "codex")
}
