//! `subjail run`.

use std::ffi::OsString;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use subjail_base::error::Context;
use subjail_base::{Error, Outcome, Report, Result};
use subjail_launcher::{Options, Request, Stdio};

use super::{FAILED, detach, foreground, output, review};
use crate::Launcher;

pub(super) const ABOUT: &str = "Run a command in a jail";

const EXAMPLES: &str = "\
Examples:
  subjail run -- rg unsafe                           read-only, no network
  subjail run -w -- cargo fmt                        then `subjail diff` and `subjail apply`
  subjail run -w --allow-host @npm -- npm install    with one registry
  subjail run -w --timeout 10m --name try -- bash    a shell whose edits are staged";

const MAX_OFFER_BYTES: usize = 120;

#[derive(clap::Args)]
#[command(about = ABOUT, after_help = EXAMPLES)]
pub(super) struct Args {
    #[command(flatten)]
    launch: Launch,
    /// Apply the changes if the command exits with 0
    #[arg(long, conflicts_with = "discard")]
    apply: bool,
    /// Throw the changes away
    #[arg(long)]
    discard: bool,
    /// Print the run's id and go on in the background; see `wait`, `logs` and `stop`
    #[arg(long)]
    detach: bool,
    /// Add nothing to the command's output but errors
    #[arg(short, long)]
    quiet: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    options: Options,
}

// The flags that `run` and `wrap` share.
#[derive(clap::Args)]
pub(super) struct Launch {
    /// A name for the run, to use in place of its id
    #[arg(long)]
    name: Option<String>,
    /// Start on top of this run's unapplied changes
    #[arg(long, value_name = "RUN")]
    from: Vec<String>,
    /// Work on a private copy, so that edits on the host do not show through
    #[arg(long)]
    snapshot: bool,
    /// Write the run's report, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

impl Launch {
    pub fn request(&self, command: Vec<OsString>, options: Options) -> Result<Request> {
        let mut request = Request::new(command)?;
        (request.name, request.from) = (self.name.clone(), self.from.clone());
        (request.options, request.snapshot) = (options, self.snapshot);
        Ok(request)
    }

    pub fn report_file(&self) -> Result<Option<ReportFile<'_>>> {
        self.report.as_deref().map(ReportFile::check).transpose()
    }
}

pub(super) fn run(args: Args) -> Result<u8> {
    if args.detach
        && let Some(status) = detach::start()
    {
        return status;
    }
    if args.quiet {
        output::be_quiet();
    }
    let report_file = args.launch.report_file()?;
    let launcher = Launcher::new()?;
    let words = args.command.len();
    let request = args.launch.request(args.command, args.options)?;
    let report = if args.detach {
        let running = launcher.start(request, Stdio { log: true, ..Stdio::default() })?;
        detach::release(&format!("{}\n", running.id()));
        running.wait()?
    } else {
        foreground::run(&launcher, request)?
    };

    let will_apply = args.apply && report.succeeded();
    explain(&report);
    offer_why(&report, words);
    let settled = if will_apply {
        review::apply_finished(&launcher, &report)
    } else if args.discard {
        review::discard_finished(&launcher, &report)
    } else {
        review::summary(&report).iter().for_each(|line| output::note(line));
        Ok(())
    };
    if let Some(file) = report_file {
        // An apply has changed the run's state since.
        let stored = will_apply.then(|| launcher.show(Some(&report.id)).ok()).flatten();
        file.write(stored.as_ref().unwrap_or(&report))?;
    }
    Ok(settled.map_or_else(
        |error| {
            output::error(&error);
            FAILED
        },
        |()| report.exit_status(),
    ))
}

/// Tells of limits, denials and changes. A run with none of them gets no line.
pub(super) fn summarize(report: &Report) {
    explain(report);
    review::summary(report).iter().for_each(|line| output::note(line));
}

fn explain(report: &Report) {
    remarks(report).for_each(|line| output::note(&line));
    if let Some(limit) = report.limit {
        let value = limit.describe(report.policy.limits.get(limit));
        output::warn(&format!("subjail: the run reached its limit, `{} {value}`", limit.flag()));
    }
    if report.outcome == Some(Outcome::Error) {
        output::warn(&format!("subjail: {}", report.error.as_deref().unwrap_or("the run failed")));
    }
}

/// A line for each of the run's notices and denials.
pub(super) fn remarks(report: &Report) -> impl Iterator<Item = String> {
    let denials = report.denials.iter().map(|denial| {
        let allow = denial.flag.as_ref().map(|flag| format!("; `{flag}` would allow it"));
        format!("denied `{}`{}", denial.target, allow.unwrap_or_default())
    });
    report.notices.iter().cloned().chain(denials).map(|line| format!("subjail: {line}"))
}

/// The kernel keeps no record of what a jail refused, so only a watched run can tell.
fn offer_why(report: &Report, words: usize) {
    let has_failed = report.outcome == Some(Outcome::Exited) && !report.succeeded();
    if !has_failed || report.direct_writes || report.limit.is_some() {
        return;
    }
    let finder = why_line(words).unwrap_or_else(|| "subjail why FLAGS -- COMMAND".into());
    let is_read_only = !report.policy.mode.is_writable() && !report.policy.scratch;
    let writes = if is_read_only { " (for writes, try `-w` or `--scratch`)" } else { "" };
    output::note(&format!(
        "subjail: if the jail was in the way{writes}, this finds the flag: {finder}"
    ));
}

/// This `run` as a `why`, if that makes a short line. Its command is the last `words` arguments.
fn why_line(words: usize) -> Option<String> {
    let arguments: Vec<_> =
        std::env::args_os().map(|it| it.to_string_lossy().into_owned()).collect();
    let (before, command) = arguments.split_at(arguments.len().saturating_sub(words));
    let mut line = vec!["subjail", "why"];
    let mut flags = before.iter().skip(2);
    while let Some(flag) = flags.next() {
        match flag.as_str() {
            "--name" | "--report" => drop(flags.next()),
            "--apply" | "--discard" | "--detach" | "--" => {}
            _ if flag.starts_with("--name=") || flag.starts_with("--report=") => {}
            // A value may be a secret, and this line may land in a log.
            _ if flag.contains('=') && !flag.starts_with("--") || flag.starts_with("--env=") => {
                return None;
            }
            flag => line.push(flag),
        }
    }
    line.push("--");
    line.extend(command.iter().map(String::as_str));
    let is_plain =
        |line: &String| line.len() <= MAX_OFFER_BYTES && !line.contains(char::is_control);
    shlex::try_join(line).ok().filter(is_plain)
}

/// Checked before the run and written after it, so that the jail never sees a placeholder.
pub(super) struct ReportFile<'a>(&'a Path);

impl<'a> ReportFile<'a> {
    fn check(path: &'a Path) -> Result<Self> {
        let folder =
            path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
        let is_writable = rustix::fs::access(
            if path.exists() { path } else { folder },
            rustix::fs::Access::WRITE_OK,
        )
        .is_ok();
        if !is_writable || path.is_dir() {
            let cause = format!("cannot write the report to `{}`", path.display());
            return Err(Error::bad_input(cause, "name a file in a folder that you can write to"));
        }
        Ok(Self(path))
    }

    pub fn write(self, report: &Report) -> Result<()> {
        let json = output::json(report)?;
        let written = File::create(self.0).and_then(|mut file| file.write_all(json.as_bytes()));
        written.cannot_with(|| format!("write `{}`", self.0.display()))
    }
}
