//! `why` and `doctor`. Both try a real jail, so that what they say is what a run gets.

mod doctor;
mod trial;
mod why;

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
}

pub(super) fn run(command: Command) -> Result<u8> {
    match command {
        Command::Why(args) => why::run(*args),
        Command::Doctor(args) => doctor::run(args),
        Command::Inspect(args) => trial::inspect(&args),
    }
}
