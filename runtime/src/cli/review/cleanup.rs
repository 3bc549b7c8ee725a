//! `subjail discard` and `subjail gc`.

use std::time::Duration;

use bytesize::ByteSize;
use subjail_base::Result;
use subjail_base::text::count;
use subjail_launcher::store::KEPT_FOR;

use super::list::parse_age;
use crate::Launcher;
use crate::cli::output;

#[derive(clap::Args)]
pub(in crate::cli) struct DiscardArgs {
    /// Names, ids or the starts of ids
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<String>,
}

pub(super) fn discard(launcher: &Launcher, args: DiscardArgs) -> Result<()> {
    let runs = launcher.discard(&args.runs)?;
    runs.iter().for_each(|run| output::note(&format!("subjail: discarded {}", run.label())));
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
