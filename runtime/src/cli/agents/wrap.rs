//! `subjail wrap`.

use std::ffi::OsString;

use subjail_base::{Error, ErrorKind, Report, Result};
use subjail_launcher::Options;
use subjail_launcher::review::State;

use crate::Launcher;
use crate::cli::foreground;
use crate::cli::run::Launch;

pub(super) const ABOUT: &str =
    "Jail a program that starts Codex, and turn each Codex that it starts into a jailed child";

const EXAMPLES: &str = "\
Examples:
  subjail wrap -w -- ./fan-out.sh
  subjail wrap -w --env GITHUB_TOKEN --allow-host api.github.com -- python triage.py";

#[derive(clap::Args)]
#[command(about = ABOUT, after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// The launcher and its arguments
    #[arg(value_name = "LAUNCHER", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    launch: Launch,
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let report_file = args.launch.report_file()?;
    let mut request = args.launch.request(args.command, args.options)?;
    request.wrap = true;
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
