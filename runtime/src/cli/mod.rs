//! The `subjail` command. Nothing outside this folder prints.

mod agents;
mod detach;
mod explain;
mod foreground;
mod generate;
mod mcp;
mod open;
mod output;
mod progress;
mod review;
mod run;
mod table;

use std::io::Write;

use clap::Parser;
use subjail_base::{ErrorKind, Result, text};
use subjail_changes::list::watcher;

/// The status for a refusal, or a failure of `subjail` itself.
const FAILED: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  subjail run -w -- cargo fmt                    stage a command's edits
  subjail agent run -w -t 'fix the test'         stage an agent's edits
  subjail diff                                   review them
  subjail apply                                  let them land; `subjail undo` takes them back";

/// Run agents and other commands in a jail, and review their changes before they land
#[derive(Parser)]
#[command(name = "subjail", version, max_term_width = 100, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Each list of subcommands is deferred, because clap's tree is built for every launch. Deferred
// flags are added last, and `Options` clears the description, so a command with those sets it again.
#[derive(clap::Subcommand)]
#[command(defer = true)]
enum Command {
    #[command(about = run::ABOUT)]
    Run(Box<run::Args>),
    #[command(about = open::ABOUT)]
    Open(Box<open::Open>),
    /// Run a command in an open or running jail, or go on from an ended run's changes
    Exec(open::Exec),
    #[command(flatten)]
    Review(review::Command),
    #[command(flatten)]
    Agents(agents::Command),
    #[command(flatten)]
    Explain(explain::Command),
    #[command(about = mcp::ABOUT)]
    Mcp(Box<mcp::Args>),
    /// Print shell completions or a JSON schema, or write the man pages
    #[command(subcommand)]
    Generate(generate::Command),
}

/// Returns the exit status.
pub fn main() -> u8 {
    let first = std::env::args_os().nth(1).unwrap_or_default();
    if first == subjail_shim::ForkServer::ARGUMENT {
        subjail_shim::fork_server_main();
    } else if first == watcher::ARGUMENT {
        watcher::main();
    }
    subjail_launcher::Launcher::adopt_process(
        first == "run" || first == "open" && detach::is_background(),
    );
    start_debug_log();
    subjail_changes::base::on_progress(progress::show);
    subjail_launcher::store::on_wait(output::note);
    let result = agents::stand_in().unwrap_or_else(|| match Cli::try_parse() {
        Ok(cli) => dispatch(cli.command),
        Err(error) => output::usage(error),
    });
    let status = result.map_err(subjail_agents::hint_at_outer_sandbox).unwrap_or_else(|error| {
        output::error(&error);
        match error.kind {
            ErrorKind::HeldBack => 1,
            ErrorKind::CommandNotExecutable => 126,
            ErrorKind::CommandNotFound => 127,
            _ => FAILED,
        }
    });
    subjail_launcher::Launcher::release_process();
    status
}

/// `SUBJAIL_LOG=debug` tells on stderr why each fall-back was taken.
fn start_debug_log() {
    let Ok(filter) = std::env::var("SUBJAIL_LOG") else { return };
    env_logger::Builder::new()
        .parse_filters(&filter)
        .format(|out, record| {
            // A message may quote a child.
            let message = record.args().to_string();
            writeln!(out, "subjail: [{}] {}", record.target(), text::inert(&message))
        })
        .init();
}

fn dispatch(command: Command) -> Result<u8> {
    match command {
        Command::Run(args) => run::run(*args),
        Command::Open(args) => open::open(*args),
        Command::Exec(args) => open::exec(args),
        Command::Review(command) => review::run(command),
        Command::Agents(command) => agents::run(command),
        Command::Explain(command) => explain::run(command),
        Command::Generate(command) => generate::run(command),
        Command::Mcp(args) => mcp::run(*args),
    }
}
