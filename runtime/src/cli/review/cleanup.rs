//! `subjail discard` and `subjail gc`.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use subjail_base::report::State;
use subjail_base::text::count;
use subjail_base::{Error, Result};
use subjail_launcher::runs::Discarded;
use subjail_launcher::store::{KEPT_FOR, Listing};

use super::list::{FilterArgs, parse_age, table};
use super::summary::place;
use crate::Launcher;
use crate::cli::output;

const DISCARD_EXAMPLES: &str = "\
Examples:
  subjail discard try                        a run, with all its changes
  subjail discard fix -- Cargo.lock          some of its changes; the rest stays pending
  subjail discard --state applied,clean      this project's runs that have nothing to apply
  subjail discard --older-than 14d --dry-run";

#[derive(clap::Args)]
#[command(after_help = DISCARD_EXAMPLES)]
pub(in crate::cli) struct DiscardArgs {
    /// Names, ids or the starts of ids
    #[arg(value_name = "RUN", conflicts_with_all = ["all", "state", "older_than", "dry_run"])]
    runs: Vec<String>,
    #[command(flatten)]
    filter: FilterArgs,
    /// List the runs that match, and delete nothing
    #[arg(long)]
    dry_run: bool,
    /// Only the changes in these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub(super) fn discard(launcher: &Launcher, args: &DiscardArgs) -> Result<()> {
    match (&args.runs[..], args.paths.is_empty()) {
        ([], true) => discard_matching(launcher, args),
        ([run], false) => discard_paths(launcher, run, &args.paths),
        (_, false) => Err(Error::bad_input(
            "paths are discarded from one run",
            "name just one, as in `subjail discard RUN -- PATH`",
        )),
        (runs, true) => launcher.discard(runs).map(|runs| runs.iter().for_each(tell_discarded)),
    }
}

fn tell_discarded(run: &Listing) {
    output::note(&format!("subjail: discarded {}{}", run.label(), place(&run.workspace)));
}

fn discard_matching(launcher: &Launcher, args: &DiscardArgs) -> Result<()> {
    if args.filter.state.is_empty() && args.filter.older_than.is_none() {
        return Err(Error::bad_input(
            "no run was named",
            "name one, or choose several with `--state` or `--older-than`",
        ));
    }
    let filter = args.filter.to_filter(false)?;
    let mut runs = match args.dry_run {
        true => launcher.list_where(&filter)?,
        false => launcher.discard_where(&filter)?,
    };
    runs.retain(|run| run.state != State::Running);
    if args.dry_run {
        output::print(&table(&runs))?;
    }
    let verb = if args.dry_run { "would discard" } else { "discarded" };
    let bytes = ByteSize(runs.iter().map(|run| run.bytes).sum());
    output::note(&format!("subjail: {verb} {}: {bytes}", count(runs.len() as u64, "run")));
    Ok(())
}

fn discard_paths(launcher: &Launcher, run: &str, paths: &[PathBuf]) -> Result<()> {
    let Discarded { changes, run, has_commits, .. } = launcher.discard_paths(run, paths)?;
    let gone = match changes.len() {
        0 => "ignored paths".into(),
        number => count(number as u64, "change"),
    };
    let left = match run.state {
        State::Pending => format!("it has {} left", count(run.changed as u64, "change")),
        _ => "nothing is left to apply".into(),
    };
    let (label, place) = (run.label(), place(&run.workspace));
    output::note(&format!("subjail: discarded {gone} from {label}{place}; {left}"));
    if has_commits {
        output::note("subjail: its commits stay as they were made");
    }
    Ok(())
}

#[derive(clap::Args)]
pub(in crate::cli) struct GcArgs {
    /// What counts as old [default: 30d]
    #[arg(long, value_name = "TIME", value_parser = parse_age)]
    older_than: Option<Duration>,
    /// Tell what would be freed, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

pub(super) fn gc(launcher: &Launcher, args: &GcArgs) -> Result<()> {
    let age = args.older_than.unwrap_or(KEPT_FOR);
    let (freed, verb) = match args.dry_run {
        true => (launcher.gc_dry_run(age)?, "would free"),
        false => (launcher.gc(age)?, "freed"),
    };
    let [runs, undos, sessions] =
        [(freed.runs, "run"), (freed.undos, "undo record"), (freed.sessions, "session")]
            .map(|(number, noun)| count(number as u64, noun));
    let bytes = ByteSize(freed.bytes);
    output::note(&format!("subjail: {verb} {runs}, {undos} and {sessions}: {bytes} in all"));
    Ok(())
}
