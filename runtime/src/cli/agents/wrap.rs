//! `subjail wrap`.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::Path;

use subjail_agents::wrap::Delegated;
use subjail_agents::{Kind, Session};
use subjail_base::{Error, ErrorKind, Report, Result};
use subjail_launcher::Options;
use subjail_launcher::review::State;

use super::chat;
use crate::Launcher;
use crate::cli::foreground;
use crate::cli::run::Launch;

pub(super) const ABOUT: &str =
    "Jail a program that starts agents, and turn each agent that it starts into a jailed child";

const EXAMPLES: &str = "\
Examples:
  subjail wrap -w -- ./fan-out.sh
  subjail wrap -w --allow-agent claude -- node agent-sdk-app.mjs
  subjail wrap -w --env GITHUB_TOKEN --allow-host api.github.com -- python triage.py";

#[derive(clap::Args)]
#[command(about = ABOUT, after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// The orchestrator and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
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
    // A program that is an agent itself is what this `wrap` is for.
    let program = request.command.first().and_then(|it| Path::new(it).file_name()?.to_str());
    let named = Kind::ALL.into_iter().find(|kind| program == Some(kind.name()));
    request.options.allow_agent.extend(named.map(|kind| kind.name().to_owned()));
    let launcher = Launcher::new()?;
    let report = foreground::run(&launcher, request)?;
    match named.filter(|_| std::io::stdin().is_terminal()) {
        Some(agent) => {
            chat::summarize(agent, &report);
            tell_how_to_resume(&launcher, &report)?;
        }
        None => crate::cli::run::summarize(&report),
    }
    report_file.map(|file| file.write(&report)).transpose()?;
    let kept = kept_children(&launcher, &report)?;
    if kept.is_empty() {
        return Ok(report.exit_status());
    }
    let runs = kept.join(" ");
    let error = Error::new(
        ErrorKind::HeldBack,
        format!("the changes of these agents did not reach the orchestrator's workspace: {runs}"),
    )
    .hint(format!("they conflicted, or were cut short; see `subjail diff {runs}`"));
    if report.succeeded() {
        return Err(error);
    }
    crate::cli::output::error(&error);
    Ok(report.exit_status())
}

/// The wrapped agent's edits are now those of `wrapped`, so a chat has to start from that.
fn tell_how_to_resume(launcher: &Launcher, wrapped: &Report) -> Result<()> {
    let runs = launcher.list()?;
    let child = runs.iter().find(|run| run.parent.as_ref() == Some(&wrapped.id));
    if let Some(Ok(session)) = child.map(|child| Session::find(launcher, &child.id)) {
        let mut flags = chat::given_flags::<Args>(1);
        if wrapped.work.state == State::Pending {
            flags.extend(["--from".into(), wrapped.label().into()]);
        }
        chat::tell_how_to_resume(&session, None, flags);
    }
    Ok(())
}

/// The runs that a stand-in started below `wrapped`, at any depth, whose changes never landed.
fn kept_children(launcher: &Launcher, wrapped: &Report) -> Result<Vec<String>> {
    let runs = launcher.list()?;
    let parent_of = |id: &&String| runs.iter().find(|run| run.id == **id)?.parent.as_ref();
    let is_below = |parent| std::iter::successors(parent, parent_of).any(|id| *id == wrapped.id);
    let pending = runs
        .iter()
        .filter(|run| run.state == State::Pending)
        .filter(|run| is_below(run.parent.as_ref()));
    Delegated::among(launcher, pending.map(|run| run.id.clone()).collect())
}
