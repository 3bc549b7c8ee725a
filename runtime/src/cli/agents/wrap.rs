//! `subjail wrap`.

use std::ffi::OsString;

use crate::cli::foreground;
use crate::{Launcher, Options, Request, Result};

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
    #[command(flatten)]
    options: Options,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let Args { command, name, from, snapshot, options } = args;
    let request = Request { options, name, from, snapshot, wrap: true, ..Request::new(command)? };
    let launcher = Launcher::new()?;
    let report = foreground::run(&launcher, request)?;
    crate::cli::run::summarize(&report);
    Ok(report.exit_status())
}
