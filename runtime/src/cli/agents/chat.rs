//! `subjail agent chat`: an agent's own terminal interface, in a jail.

use std::io::{IsTerminal, stdin, stdout};

use clap::parser::ValueSource;
use subjail_agents::{Kind, Session};
use subjail_base::{Error, Report, Result};

use super::flags::{Shared, choose_agent};
use crate::Launcher;
use crate::cli::{foreground, output, run};
use crate::fanout::Member;

pub(super) const ABOUT: &str = "Talk to an agent in its own terminal interface, in a jail";

const EXAMPLES: &str = "\
Examples:
  subjail agent chat -w                        its edits are staged for `diff` and `apply`
  subjail agent chat -w --name parser 'why does the parser test fail?'
  subjail agent chat -w -s parser              go on, on top of its unapplied edits";

/// These describe how a session began, so the command that resumes it leaves them out.
const FOR_ONE_START: [&str; 5] = ["session", "name", "from", "report", "with"];

#[derive(clap::Args)]
#[command(about = ABOUT, mut_arg("sandbox", |arg| arg.short(None)), after_help = EXAMPLES)]
pub(super) struct Args {
    /// A first message
    prompt: Option<String>,
    /// The session to go on with: its id, or the name or id of its run
    #[arg(short, long, value_name = "SESSION")]
    session: Option<String>,
    /// The agent: codex or claude [default: the session's, or codex]
    #[arg(long, value_name = "AGENT")]
    with: Option<Kind>,
    /// The role: default, worker, explorer, or one from a role file
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// A name for the run, to use in place of its id
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    shared: Shared,
}

pub(super) fn run(args: &Args, only: Option<Kind>) -> Result<u8> {
    if !stdin().is_terminal() || !stdout().is_terminal() {
        let fix = "without one, use `subjail agent run -t TASK`";
        return Err(Error::bad_input("a chat needs a terminal", fix));
    }
    let launcher = Launcher::new()?;
    let mut task = args.shared.task()?;
    task.prompt = args.prompt.clone().unwrap_or_default();
    task.agent.kind = choose_agent(args.with, only)?;
    (task.agent.session, task.agent.role) = (args.session.clone(), args.agent.clone());
    task.request.name.clone_from(&args.name);
    let (request, outline) = task.chat(&launcher)?;
    let member = Member { task, outline, label: "subjail".into() };
    member.lower_mode_note("--sandbox").iter().for_each(|note| output::note(note));

    let report = foreground::run(&launcher, request)?;
    summarize(member.outline.kind, &report);
    // An agent saves nothing of a chat without a message.
    if let Ok(session) = Session::find(&launcher, &report.id) {
        let name = report
            .name
            .clone()
            .or(args.session.clone())
            .filter(|name| leads_to(&launcher, name, &session));
        tell_how_to_resume(&session, name, given_flags::<Args>(2));
    }
    Ok(report.exit_status())
}

/// As for any run, but without the denial that every chat with `agent` gets.
pub(super) fn summarize(agent: Kind, report: &Report) {
    let mut report = report.clone();
    report.denials.retain(|denial| Some(&*denial.target) != agent.announcement_host());
    run::summarize(&report);
}

fn leads_to(launcher: &Launcher, name: &str, session: &Session) -> bool {
    Session::find(launcher, name).is_ok_and(|found| found.id == session.newest_id)
}

/// The agent's own advice on exit does not work, since its conversation is in the store.
pub(super) fn tell_how_to_resume(session: &Session, name: Option<String>, flags: Vec<String>) {
    let subcommand = if session.kind == Kind::Codex { "codex" } else { "agent" };
    let session_flag = ["-s".into(), name.unwrap_or(session.newest_id.clone())];
    let words = ["subjail", subcommand, "chat"].map(String::from).into_iter().chain(flags);
    let words: Vec<_> = words.chain(session_flag).collect();
    let command = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    output::note(&format!("only subjail can resume this session: {command}"));
}

/// The flags of `A` on this command line, whose word number `subcommand` they follow, less those
/// that are for one start only.
pub(super) fn given_flags<A: clap::Args>(subcommand: usize) -> Vec<String> {
    let mut command = A::augment_args(clap::Command::new("subjail"));
    command.build();
    let line = std::env::args_os().skip(subcommand);
    let Ok(matches) = command.clone().try_get_matches_from(line) else { return Vec::new() };
    let mut words = Vec::new();
    for flag in command.get_arguments() {
        let id = flag.get_id().as_str();
        let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
        if !is_given || FOR_ONE_START.contains(&id) {
            continue;
        }
        let long = flag.get_long().map(|long| format!("--{long}"));
        let Some(name) = long.or(flag.get_short().map(|short| format!("-{short}"))) else {
            continue;
        };
        if !flag.get_action().takes_values() {
            words.push(name);
            continue;
        }
        for value in matches.get_raw(id).into_iter().flatten() {
            words.extend([name.clone(), value.to_string_lossy().into_owned()]);
        }
    }
    words
}
