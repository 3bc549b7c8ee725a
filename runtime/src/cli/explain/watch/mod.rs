//! `subjail why -- COMMAND`: watches the command in a throwaway jail, and works out the flags that
//! it needs. Nothing is granted unless the user agrees to another try.

mod attempt;
mod event;
mod finding;
mod grants;
mod paths;
pub(super) mod tracer;
mod variables;

use std::ffi::OsString;

use clap::Parser;
use serde::Serialize;
use subjail_base::error::Context;
use subjail_base::text::{count, inert};
use subjail_base::{Error, Result};
use subjail_launcher::{Options, Request, profile};
use subjail_policy::Mode;

use super::confirm;
use crate::Launcher;
use crate::cli::output;
use attempt::Attempt;
use finding::{Finding, Flag};

/// How many findings are printed for one flag.
const MAX_LISTED: usize = 3;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Keep the flags in your settings, for `--profile`
    #[arg(long, value_name = "PROFILE", requires = "command", value_parser = profile::parse_name)]
    save: Option<String>,
    /// As for `run`
    #[arg(long, requires = "command")]
    snapshot: bool,
    /// As for `run`
    #[arg(long, value_name = "RUN", requires = "command")]
    from: Vec<String>,
    /// A command to watch, in place of a path or a host
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

/// Reads suggested flags as `run` would.
#[derive(Parser)]
#[command(no_binary_name = true, args_override_self = true)]
struct Added {
    #[arg(long)]
    snapshot: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Serialize)]
struct Answer<'a> {
    /// To add to those that were given.
    flags: Vec<String>,
    #[serde(flatten)]
    attempt: &'a Attempt,
}

pub(super) fn run(args: Args, options: Options, json: bool) -> Result<u8> {
    let launcher = Launcher::new()?;
    let mut request = Request::new(args.command)?.with_options(options);
    (request.snapshot, request.from) = (args.snapshot, args.from);
    if launcher.preview(&request)?.mode == Mode::Full {
        let cause =
            "`why` runs a command in a throwaway jail, and the mode `full` writes to the host";
        return Err(Error::bad_input(cause, "use `-w`"));
    }
    if args.save.is_some() && launcher.is_nested() {
        return Err(Error::bad_input("a jail cannot change your settings", "use `--save` outside"));
    }
    let flags = if json {
        let attempt = Attempt::make(&launcher, &request)?;
        let flags = attempt.flags(&[]);
        output::print_json(&Answer { flags: flags.concat(), attempt: &attempt })?;
        flags
    } else {
        search(&launcher, &request)?
    };
    if let Some(name) = args.save {
        let wider = widened(&request, &flags)?;
        let file = profile::save(&name, Options { snapshot: wider.snapshot, ..wider.options })?;
        output::note(&format!("saved in `{}`; use `--profile {name}`", file.display()));
    }
    Ok(0)
}

/// Tries again for as long as there are new flags and the user agrees to them.
fn search(launcher: &Launcher, request: &Request) -> Result<Vec<Flag>> {
    let mut flags = Vec::new();
    loop {
        let attempt = Attempt::make(launcher, &widened(request, &flags)?)?;
        if attempt.succeeded && !flags.is_empty() {
            let flags = fewest(launcher, request, flags)?;
            return say(&format!("It works with: {}", quoted(&flags))).map(|()| flags);
        }
        describe(&attempt)?;
        let more = attempt.flags(&flags);
        if more.is_empty() {
            return say(&verdict(&attempt)).map(|()| flags);
        }
        flags.extend(more);
        say(&format!("Flags to add: {}", quoted(&flags)))?;
        if !confirm("Try again with them?") {
            return Ok(flags);
        }
    }
}

/// Leaves out each flag that the command turns out to work without.
fn fewest(launcher: &Launcher, request: &Request, mut flags: Vec<Flag>) -> Result<Vec<Flag>> {
    let question = format!(
        "That works. Run it {} more, to leave out what it can do without?",
        count(flags.len() as u64, "time")
    );
    if flags.len() > 1 && confirm(&question) {
        for index in (0..flags.len()).rev() {
            let flag = flags.remove(index);
            // One flag may need another, and then the launch is refused.
            if !Attempt::make(launcher, &widened(request, &flags)?).is_ok_and(|it| it.succeeded) {
                flags.insert(index, flag);
            }
        }
    }
    Ok(flags)
}

fn widened(request: &Request, flags: &[Flag]) -> Result<Request> {
    let Added { snapshot, mut options } =
        Added::try_parse_from(flags.concat()).cannot("read the flags")?;
    let given = request.options.clone();
    options.only.extend(given.only.iter().cloned());
    let (cd, profile) = (given.cd.clone(), given.profile.clone());
    let mut wider = request.clone().with_options(Options { cd, profile, ..options.over(given) });
    wider.snapshot |= snapshot;
    Ok(wider)
}

fn describe(attempt: &Attempt) -> Result<()> {
    let ended = match (attempt.report.limit, attempt.succeeded) {
        (Some(limit), _) => format!("The command reached its limit, `{}`.", limit.flag()),
        (None, true) => "The command succeeded.".into(),
        (None, false) => format!("The command failed with status {}.", attempt.exit_status),
    };
    say(&ended)?;
    let mut findings: Vec<_> = attempt.findings.iter().collect();
    findings.sort_by_key(|it| (it.kind, it.flag.is_empty(), &it.flag, it.note));
    let is_alike = |one: &&Finding, other: &&Finding| {
        (one.kind, &one.flag, one.note) == (other.kind, &other.flag, other.note)
    };
    for group in findings.chunk_by(is_alike) {
        let targets: Vec<_> = group.iter().take(MAX_LISTED).map(|it| it.target.as_str()).collect();
        let more = group.len().checked_sub(MAX_LISTED).filter(|&more| more > 0);
        let more = more.map(|more| format!(" and {more} more")).unwrap_or_default();
        say(&format!("  {} {}{more}", group[0].kind.verb(), targets.join(", ")))?;
        match (group[0].note, &group[0].flag) {
            (Some(note), _) => say(&format!("    no flag is offered: {note}"))?,
            (None, flag) if flag.is_empty() => {}
            (None, flag) if *flag == ["-w"] => {
                say("    -w, or --scratch to throw the writes away")?
            }
            (None, flag) => say(&format!("    {}", quoted(std::slice::from_ref(flag))))?,
        }
    }
    Ok(())
}

fn verdict(attempt: &Attempt) -> String {
    if attempt.succeeded {
        return "It needs no more flags.".into();
    }
    let withheld = count(attempt.withheld.len() as u64, "variable");
    format!(
        "No flag is likely to help, unless it needs one of the {withheld} that it did not get; `--json` names them."
    )
}

fn quoted(flags: &[Flag]) -> String {
    shlex::try_join(flags.iter().flatten().map(String::as_str)).unwrap_or_default()
}

fn say(line: &str) -> Result<()> {
    output::print(&format!("{}\n", inert(line)))
}
