//! The `agent`, `codex`, `batch` and `wrap` subcommands, and the stand-in for an agent.

mod agent;
mod batch;
mod chat;
mod flags;
mod json;
mod results;
mod send;
mod stand_in;
mod task_file;
mod task_list;
mod view;
mod wrap;

pub(super) use json::{event_schema, results_schema};
pub(super) use stand_in::stand_in;

use nix::sys::signal::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use subjail_agents::Kind;
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::threads::spawn;

use super::foreground::is_ignored;
use crate::fanout::Halt;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    /// Run Codex or Claude Code agents, each in a jail of its own
    Agent(Box<agent::Args>),
    /// The same as `agent`, with Codex
    Codex(Box<agent::Args>),
    /// Steer a task's running turn, or give its agent a follow-up
    Send(send::Args),
    #[command(about = batch::ABOUT)]
    Batch(Box<batch::Args>),
    #[command(about = wrap::ABOUT)]
    Wrap(Box<wrap::Args>),
}

pub(super) fn run(command: Command) -> Result<u8> {
    match command {
        Command::Agent(args) => agent::run(*args, None),
        Command::Codex(args) => agent::run(*args, Some(Kind::Codex)),
        Command::Send(args) => send::run(&args),
        Command::Batch(args) => batch::run(*args),
        Command::Wrap(args) => wrap::run(*args),
    }
}

/// A switch that Ctrl-C or a request to terminate throws, so that the results are still reported.
fn halt_on_signals() -> Result<Halt> {
    // `nohup` leaves SIGHUP ignored, and so it should stay.
    let ignores_hangup = is_ignored(Signal::SIGHUP);
    let handled = [SIGINT, SIGTERM].into_iter().chain((!ignores_hangup).then_some(SIGHUP));
    let mut signals = Signals::new(handled).cannot("handle signals")?;
    let halt = Halt::default();
    let switch = halt.clone();
    spawn(move || signals.forever().for_each(|_| switch.cancel()))?;
    Ok(halt)
}
