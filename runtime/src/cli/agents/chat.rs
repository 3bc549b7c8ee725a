//! `subjail agent chat`: an agent's own terminal interface, in a jail.

use std::io::{IsTerminal, stdin, stdout};

use clap::Args as _;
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
const FOR_ONE_START: [&str; 5] = ["prompt", "session", "name", "from", "image"];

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
    run::summarize(&report);
    tell_how_to_resume(&launcher, &report, &repeated_words());
    Ok(report.exit_status())
}

/// An agent's own advice on exit does not work, since its conversation is in the store.
fn tell_how_to_resume(launcher: &Launcher, report: &Report, words: &[String]) {
    // An agent saves nothing of a chat without a message.
    let Ok(session) = Session::find(launcher, &report.id) else { return };
    let words =
        words.iter().map(String::as_str).chain(["-s", report.name.as_ref().unwrap_or(&session.id)]);
    let command = shlex::try_join(words).unwrap_or_default();
    output::note(&format!("to go on in a jail, with these edits: {command}"));
}

/// This command line, less what is for one start only.
fn repeated_words() -> Vec<String> {
    let line: Vec<_> = std::env::args_os().collect();
    let parent = line.get(1).map(|word| word.to_string_lossy().into_owned());
    let mut words = vec!["subjail".into(), parent.unwrap_or_default(), "chat".into()];
    let command = Args::augment_args(clap::Command::new("chat"));
    let Ok(matches) = command.clone().try_get_matches_from(line.iter().skip(2)) else {
        return words;
    };
    for flag in command.get_arguments() {
        let id = flag.get_id().as_str();
        let is_given = matches.value_source(id) == Some(ValueSource::CommandLine);
        let Some(long) = flag.get_long().filter(|_| is_given && !FOR_ONE_START.contains(&id))
        else {
            continue;
        };
        if !flag.get_action().takes_values() {
            words.push(flag.get_short().map_or(format!("--{long}"), |short| format!("-{short}")));
            continue;
        }
        for value in matches.get_raw(id).into_iter().flatten() {
            words.extend([format!("--{long}"), value.to_string_lossy().into_owned()]);
        }
    }
    words
}
