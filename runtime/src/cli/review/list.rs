//! `subjail list`: which runs it shows, and their table.

use std::collections::{HashMap, HashSet};
use std::io::IsTerminal;
use std::time::Duration;

use subjail_base::Result;
use subjail_base::report::State;
use subjail_launcher::Span;
use subjail_launcher::runs::Filter;
use subjail_launcher::store::Listing;

use super::words::{age, ending, state};
use crate::Launcher;
use crate::cli::{output, table};

const HEADINGS: [&str; 13] = [
    "RUN", "NAME", "STATE", "OUTCOME", "CHANGES", "ROLE", "TOKENS", "CHECK", "ANSWER", "SIZE",
    "STARTED", "FOLDER", "COMMAND",
];
/// The columns that are shown only if a run is an agent's task.
const FOR_TASKS: std::ops::Range<usize> = 5..9;
const ANSWER_WIDTH: usize = 40;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Print the runs as JSON: those of every project, unless `--here` is given
    #[arg(long)]
    json: bool,
    /// Only this project's runs, in JSON too
    #[arg(long, conflicts_with = "all")]
    here: bool,
    /// Only runs that started less than this long ago
    #[arg(long, value_name = "TIME", value_parser = parse_age)]
    newer_than: Option<Duration>,
    /// Only the last N runs
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    #[command(flatten)]
    filter: FilterArgs,
}

// The flags that `list` and `discard` share.
#[derive(clap::Args)]
pub(super) struct FilterArgs {
    /// The runs of every project
    #[arg(long)]
    pub all: bool,
    /// Only runs that are running, pending, clean, applied or replaced; several may be listed
    #[arg(long, value_delimiter = ',', value_parser = parse_state)]
    pub state: Vec<State>,
    /// Only runs that started at least this long ago
    #[arg(long, value_name = "TIME", value_parser = parse_age)]
    pub older_than: Option<Duration>,
}

impl FilterArgs {
    pub fn to_filter(&self, is_for_all: bool) -> Result<Filter> {
        let place = if self.all || is_for_all { Filter::default() } else { Filter::project()? };
        Ok(Filter { states: self.state.clone(), older_than: self.older_than, ..place })
    }
}

fn parse_state(text: &str) -> Result<State, &'static str> {
    let state = serde_json::from_value(text.into()).ok().filter(|it| *it != State::Discarded);
    state.ok_or("write `running`, `pending`, `clean`, `applied` or `replaced`")
}

/// A length of time, which unlike a limit may be zero.
pub(super) fn parse_age(text: &str) -> Result<Duration, &'static str> {
    let age = humantime::parse_duration(text).or_else(|_| text.parse().map(|Span(age)| age));
    age.map_err(|_| "write a time such as `0s`, `10m`, `2h` or `7d`")
}

pub(super) fn run(launcher: &Launcher, args: &Args) -> Result<()> {
    let filter = args.filter.to_filter(args.json && !args.here)?;
    let runs =
        launcher.list_where(&Filter { newer_than: args.newer_than, last: args.last, ..filter })?;
    if args.json {
        return output::print_json(&runs);
    }
    if runs.is_empty() && !args.filter.all && std::io::stderr().is_terminal() {
        output::note(
            "subjail: no runs in this project; `subjail list --all` shows every project's",
        );
    }
    output::print(&table(&runs))
}

pub(super) fn table(runs: &[Listing]) -> String {
    if runs.is_empty() {
        return String::new();
    }
    let has_tasks = runs.iter().any(|run| run.task.is_some());
    let mut rows = vec![HEADINGS.map(String::from).to_vec()];
    rows.extend(tree(runs).into_iter().map(|(branch, run)| row(branch, run)));
    if !has_tasks {
        rows.iter_mut().for_each(|row| drop(row.drain(FOR_TASKS)));
    }
    table::render(&rows).join("\n") + "\n"
}

fn row(branch: String, run: &Listing) -> Vec<String> {
    let (task, or_dash) = (run.task.as_ref(), |cell: Option<String>| cell.unwrap_or("-".into()));
    let check = run.check.as_ref().map(|check| if check.passed { "passed" } else { "failed" });
    let answer = task.map(|task| table::shorten(&task.answer, ANSWER_WIDTH));
    vec![
        branch + &run.id,
        or_dash(run.name.clone()),
        state(run.state, task),
        or_dash(run.outcome.map(|_| ending(run.outcome, run.exit_code))),
        run.changed.to_string(),
        or_dash(task.and_then(|task| task.role.clone())),
        or_dash(task.filter(|task| task.tokens > 0).map(|task| task.tokens.to_string())),
        or_dash(check.map(String::from)),
        or_dash(answer.filter(|answer| !answer.is_empty())),
        or_dash((run.bytes > 0).then(|| bytesize::ByteSize(run.bytes).to_string())),
        age(run.started_ms),
        run.workspace.to_string_lossy().into(),
        run.command.clone(),
    ]
}

/// Each run after its parent, with the lines that lead to it.
pub(super) fn tree(runs: &[Listing]) -> Vec<(String, &Listing)> {
    let ids: HashSet<_> = runs.iter().map(|run| &*run.id).collect();
    let mut children = HashMap::<_, Vec<_>>::new();
    for run in runs {
        children.entry(run.parent.as_deref().filter(|id| ids.contains(id))).or_default().push(run);
    }
    let tops = children.remove(&None).unwrap_or_default().into_iter().rev();
    let mut pending: Vec<_> = tops.map(|run| (String::new(), String::new(), run)).collect();
    let mut rows = Vec::new();
    while let Some((branch, indent, run)) = pending.pop() {
        rows.push((branch, run));
        let own = children.remove(&Some(&*run.id)).unwrap_or_default();
        for (from_last, child) in own.into_iter().rev().enumerate() {
            let (twig, below) =
                if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            pending.push((format!("{indent}{twig}"), format!("{indent}{below}"), child));
        }
    }
    rows
}
