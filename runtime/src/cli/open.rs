//! `subjail open` and `subjail exec`.

use std::ffi::OsString;
use std::io::IsTerminal;

use subjail_base::{Outcome, Result};
use subjail_launcher::{DEFAULT_IDLE, Options, Request, Span, Stdio};

use super::{detach, foreground, output, run};
use crate::Launcher;

pub(super) const ABOUT: &str = "Open a jail that stays, for `exec` to run commands in";

const EXAMPLES: &str = "\
Examples:
  subjail open -w --name try            prints the jail's id
  subjail exec try -- npm install       its files, /tmp, home and servers stay
  subjail exec try                      your shell in it
  subjail diff try                      what it has changed so far
  subjail stop try                      closes it; then `subjail apply try`";

#[derive(clap::Args)]
#[command(about = ABOUT, after_help = EXAMPLES)]
pub(super) struct Open {
    #[command(flatten)]
    launch: run::Launch,
    /// Close the jail, keeping its changes, once no command has run for this long
    #[arg(long, value_name = "TIME", default_value_t = Span(DEFAULT_IDLE))]
    idle: Span,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(super) struct Exec {
    /// A name, an id or the start of one
    run: String,
    /// The program and its arguments [default: your shell]
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The background copy of this command is the jail's keeper: it supervises it until it closes.
pub(super) fn open(args: Open) -> Result<u8> {
    if let Some(status) = detach::start() {
        return status;
    }
    let report_file = args.launch.report_file()?;
    let mut request = args.launch.request(Vec::new(), args.options)?;
    request.idle = Some(args.idle.0);
    let label = request.name.clone();
    let running = Launcher::new()?.start_attended(request, Stdio::default())?;
    let label = label.as_deref().unwrap_or(running.id());
    if std::io::stderr().is_terminal() {
        output::note(&format!(
            "subjail: `subjail exec {label}` enters it; it closes after {} without a command",
            args.idle
        ));
    }
    detach::release(&format!("{}\n", running.id()));
    let report = running.wait()?;
    report_file.map(|file| file.write(&report)).transpose()?;
    Ok(0)
}

pub(super) fn exec(args: Exec) -> Result<u8> {
    let report = foreground::run(&Launcher::new()?, Request::exec(&args.run, args.command)?)?;
    run::summarize(&report);
    if report.outcome == Some(Outcome::Cancelled) {
        output::note(&format!(
            "subjail: the command was cut short; see `subjail show {}`",
            args.run
        ));
    }
    Ok(report.exit_status())
}
