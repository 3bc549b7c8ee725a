//! `why` and `doctor`. Both try a real jail, so that what they say is what a run gets.

mod apparmor;
mod doctor;
mod trial;
mod watch;
mod why;

use std::io::{IsTerminal, Write};

use subjail_base::Result;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    #[command(about = why::ABOUT)]
    Why(Box<why::Args>),
    /// Check this host, and print the fix for whatever is missing
    Doctor(doctor::Args),
    #[command(name = trial::SUBCOMMAND, hide = true)]
    Inspect(trial::Args),
    #[command(name = subjail_launcher::own_folder::TRACER, hide = true)]
    Trace(watch::tracer::Args),
}

pub(super) fn run(command: Command) -> Result<u8> {
    match command {
        Command::Why(args) => why::run(*args),
        Command::Doctor(args) => doctor::run(args),
        Command::Inspect(args) => trial::inspect(&args),
        Command::Trace(args) => watch::tracer::run(args),
    }
}

/// Asks the person at the terminal. With nobody there, the answer is no.
fn confirm(question: &str) -> bool {
    if !std::io::stdin().is_terminal() || !std::io::stderr().is_terminal() {
        return false;
    }
    ask(question)
}

/// Reads the answer from stdin, whatever that is.
fn ask(question: &str) -> bool {
    // What was typed before the question is no answer to it.
    let _ = rustix::termios::tcflush(std::io::stdin(), rustix::termios::QueueSelector::IFlush);
    let _ = write!(std::io::stderr(), "{question} [y/N] ");
    let answer = std::io::stdin().lines().next().and_then(std::io::Result::ok).unwrap_or_default();
    ["y", "yes"].contains(&answer.trim().to_lowercase().as_str())
}
