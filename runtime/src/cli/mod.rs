//! The `subjail` command. Nothing outside this folder prints.

mod agents;
mod detach;
mod explain;
mod foreground;
mod generate;
mod mcp;
mod output;
mod review;
mod run;

use clap::Parser;

use crate::{ErrorKind, Launcher, Result};

/// The status for a refusal, or a failure of `subjail` itself.
const FAILED: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  subjail run -w -- cargo fmt                    stage a command's edits
  subjail codex run -w -t 'fix the test'         stage an agent's edits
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
    if first == subjail_shim::Nursery::ARGUMENT {
        return subjail_shim::nursery_main().is_err().into();
    }
    Launcher::adopt_process(first == "run");
    let result = agents::stand_in().unwrap_or_else(|| match Cli::try_parse() {
        Ok(cli) => dispatch(cli.command),
        Err(error) => output::usage(error),
    });
    result.map_err(crate::Error::minding_codex_sandbox).unwrap_or_else(|error| {
        output::error(&error);
        match error.kind {
            ErrorKind::HeldBack => 1,
            ErrorKind::CommandNotExecutable => 126,
            ErrorKind::CommandNotFound => 127,
            _ => FAILED,
        }
    })
}

fn dispatch(command: Command) -> Result<u8> {
    match command {
        Command::Run(args) => run::run(*args),
        Command::Review(command) => review::run(command),
        Command::Agents(command) => agents::run(command),
        Command::Explain(command) => explain::run(command),
        Command::Generate(command) => generate::run(command),
        Command::Mcp(args) => mcp::run(*args),
    }
}
