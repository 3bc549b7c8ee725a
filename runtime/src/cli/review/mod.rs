//! The commands that work on stored runs.

mod apply;
mod apply_json;
mod cleanup;
mod diff;
mod list;
mod pager;
mod summary;
mod view;
mod words;

pub(super) use apply::apply_finished;
pub(super) use summary::summary;

use subjail_base::{Report, Result};
use subjail_launcher::runs::Wait;

use super::{output, table};
use crate::Launcher;
use pager::PagedOutput;

/// How much of an answer `wait` prints.
const MAX_ANSWER_CHARS: usize = 200;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    /// List this project's runs, nested ones under their parents
    List(list::Args),
    /// Show what a run did
    Show {
        /// A name, an id or the start of one [default: this folder's latest run with changes]
        run: Option<String>,
        /// Print the whole report
        #[arg(long)]
        json: bool,
    },
    /// Print changes as a patch that `git apply` accepts
    Diff(diff::Args),
    /// Read runs and their changes on the whole terminal, and apply what you choose
    Review {
        /// Names, ids or the starts of ids [default: this project's runs]
        #[arg(value_name = "RUN")]
        runs: Vec<String>,
    },
    /// Merge changes into the workspace, all of them or none
    Apply(apply::Args),
    /// Take an apply back, unless its files were edited since
    Undo {
        /// A name, an id or the start of one [default: the last one applied in this folder]
        run: Option<String>,
    },
    /// Delete runs with their changes, or some of those changes
    Discard(cleanup::DiscardArgs),
    /// Wait for runs to end, and exit with the status of the first that failed
    Wait {
        /// Return when one has ended
        #[arg(long)]
        any: bool,
        /// Names, ids or the starts of ids; a group's id stands for all its tasks
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<String>,
    },
    /// Print the output of a detached run, or what an agent did in each of its turns
    Logs {
        /// Go on until the run ends
        #[arg(short, long)]
        follow: bool,
        /// A name, an id or the start of one
        run: String,
    },
    /// End runs now, keeping their changes
    Stop {
        /// Names, ids or the starts of ids; a group's id stands for all its tasks
        #[arg(required = true, value_name = "RUN")]
        runs: Vec<String>,
    },
    /// Free old undo data, sessions, and runs that have nothing to apply but ignored paths
    Gc(cleanup::GcArgs),
}

pub(super) fn run(command: Command) -> Result<u8> {
    let launcher = Launcher::new()?;
    match command {
        Command::List(args) => list::run(&launcher, &args)?,
        Command::Show { run, json: true } => output::print_json(&launcher.show(run.as_deref())?)?,
        Command::Show { run, json: false } => {
            output::print(&summary::page(&launcher.show(run.as_deref())?))?
        }
        Command::Diff(args) => return diff::run(&launcher, args),
        Command::Review { runs } => view::run(&launcher, &runs)?,
        Command::Apply(args) => return apply::run(&launcher, args),
        Command::Undo { run } => {
            let undone = launcher.undo(run.as_deref())?;
            output::note(&format!("subjail: {}", summary::undone(&undone)));
        }
        Command::Discard(args) => cleanup::discard(&launcher, &args)?,
        Command::Wait { any, runs } => {
            let reports = launcher.wait(&Wait { runs, any, timeout: None })?;
            tell_ends(&reports)?;
            let status = |it: &Report| match it.exit_status() {
                0 => u8::from(it.work.has_failed_check() || task_error(it).is_some()),
                status => status,
            };
            return Ok(reports.iter().map(status).find(|&it| it != 0).unwrap_or(0));
        }
        Command::Logs { follow, run } => {
            launcher.logs(&run, follow, &mut PagedOutput::for_log())?
        }
        Command::Stop { runs } => tell_ends(&launcher.stop(&runs)?)?,
        Command::Gc(args) => cleanup::gc(&launcher, &args)?,
    }
    Ok(0)
}

fn task_error(report: &Report) -> Option<&String> {
    report.task.as_ref()?.error.as_ref()
}

/// Each run's name on stdout, for scripts, and how it ended on stderr.
fn tell_ends(reports: &[Report]) -> Result<()> {
    reports.iter().try_for_each(|report| {
        let ending = words::ending(report.outcome, report.exit_code);
        output::note(&format!("subjail: {} ended: {ending}", report.label()));
        let error = task_error(report).or(report.error.as_ref());
        error.iter().for_each(|error| output::note(&format!("subjail: {error}")));
        if let Some(task) = report.task.as_ref().filter(|task| !task.answer.is_empty()) {
            output::note(&format!("answer: {}", table::shorten(&task.answer, MAX_ANSWER_CHARS)));
        }
        summary(report).iter().for_each(|line| output::note(line));
        output::print(&format!("{}\n", report.label()))
    })
}

/// `run --discard`.
pub(super) fn discard_finished(launcher: &Launcher, report: &Report) -> Result<()> {
    launcher.discard(std::slice::from_ref(&report.id))?;
    if report.work.has_changes() {
        output::note(&format!(
            "subjail: discarded {}",
            summary::totals(&report.work.changes, &report.work.commits)
        ));
    }
    Ok(())
}
