//! `subjail agent`, and its `run` and `resume`.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use subjail_agents::{Kind, Task, TaskResult};
use subjail_base::text::count;
use subjail_base::{Error, Result};

use super::flags::Shared;
use super::json::{EventLine, Results};
use super::task_list::TaskList;
use super::view::View;
use super::{chat, results};
use crate::Launcher;
use crate::cli::{detach, output};
use crate::fanout::{Conclusion, FanOut, Member, Queue, explain};

const EXAMPLES: &str = "\
Examples:
  subjail agent run -w -t 'fix the failing test'
  subjail agent run -w --verify 'cargo test' --apply -t 'fix the parser' -t 'fix the printer'
  subjail agent run -t 'review src' -T read-only -t 'fix the docs' -T workspace-write
  subjail agent run -w --with claude -t 'write the code' --with codex -t 'write the tests'
  subjail agent run -w --tasks tasks.toml --verify 'cargo test' --detach
  subjail agent resume -w -s SESSION -t 'now add a test'";

#[derive(clap::Args)]
#[command(arg_required_else_help = true, after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Give each task to a new agent, and print the results
    Run(Flags),
    /// Give each task to the agent of an earlier session, on top of its unapplied edits
    Resume(Flags),
    #[command(about = chat::ABOUT)]
    Chat(chat::Args),
}

#[derive(clap::Args)]
#[command(mut_arg("sandbox", |arg| arg.short(None)), after_help = EXAMPLES)]
struct Flags {
    #[command(flatten)]
    list: TaskList,
    /// How many run at once [default: the task count, up to 6]
    #[arg(short, long, value_name = "N")]
    parallel: Option<NonZeroUsize>,
    /// A shell command that each child's work must pass, and the merged whole
    #[arg(long, value_name = "CMD")]
    verify: Option<String>,
    /// Merge the work that succeeded into the workspace, after the last task
    #[arg(long)]
    apply: bool,
    /// Print the runs' ids and go on in the background; see `wait`, `show`, `send` and `stop`
    #[arg(long, conflicts_with = "events")]
    detach: bool,
    /// Seconds between progress lines on stderr; 0 for none
    #[arg(long, value_name = "N", default_value_t = 30, help_heading = "Output")]
    heartbeat_secs: u64,
    /// Print a JSON line for each event, and the results as the last line
    #[arg(long, help_heading = "Output")]
    events: bool,
    /// Print the results as JSON on a terminal too, in place of the table
    #[arg(long, conflicts_with_all = ["events", "text", "detach"], help_heading = "Output")]
    json: bool,
    /// Print each agent's final message in place of the results
    #[arg(long, conflicts_with = "events", help_heading = "Output")]
    text: bool,
    #[command(flatten)]
    shared: Shared,
}

/// `only` is the agent that the subcommand is named after.
pub(super) fn run(args: Args, only: Option<Kind>) -> Result<u8> {
    match &args.command {
        Command::Run(flags) => fan_out(flags, false, only),
        Command::Resume(flags) => fan_out(flags, true, only),
        Command::Chat(args) => chat::run(args, only),
    }
}

fn fan_out(flags: &Flags, resumes: bool, only: Option<Kind>) -> Result<u8> {
    if flags.detach
        && let Some(status) = detach::start()
    {
        return status;
    }
    let tasks = flags.tasks(resumes, only).or_else(|error| flags.refuse(&[], None, error))?;
    let launcher = Launcher::new().or_else(|error| flags.refuse(&tasks, None, error))?;
    let halt = super::halt_on_signals()?;
    let members = Member::check_all(&launcher, &tasks)
        .or_else(|(index, error)| flags.refuse(&tasks, Some(index), error))?;
    members.iter().filter_map(|it| it.lower_mode_note("-T")).for_each(|note| output::note(&note));

    let view = Arc::new(View::new(&members, flags.events));
    let (parallel, verify, apply) = (flags.parallel, flags.verify.clone(), flags.apply);
    let queue = Queue::new(&launcher, FanOut { members, parallel, verify, apply })
        .or_else(|error| flags.refuse(&tasks, None, error))?;
    if flags.detach {
        release_caller(&queue);
        return queue.run(&launcher, &halt, |_, _| {}).map(|_| 0);
    }
    let (heartbeat, told) = (Duration::from_secs(flags.heartbeat_secs), view.clone());
    let tell = move |index, news| told.tell(index, &news);
    let results = view.during(heartbeat, || queue.run(&launcher, &halt, tell))?;
    let success = results.iter().all(|conclusion| conclusion.result.success);
    if flags.shows_table() {
        output::print(&results::table(&results))?;
        results::summarize_table(&results);
    } else {
        results.iter().for_each(results::summarize);
        flags.print(&Results { success, error: None, results })?;
    }
    Ok(u8::from(!success))
}

/// Gives the caller of `--detach` the runs' ids, in task order.
fn release_caller(queue: &Queue) {
    let (group, runs) = (&queue.ids().group, &queue.ids().runs);
    let tasks = count(runs.len() as u64, "task");
    output::note(&format!(
        "subjail: {tasks} in the background; `subjail wait {group}` waits, and `subjail stop {group}` ends all"
    ));
    detach::release(&(runs.join("\n") + "\n"));
}

impl Flags {
    fn tasks(&self, resumes: bool, only: Option<Kind>) -> Result<Vec<Task>> {
        let tasks = self.list.tasks(&self.shared.task()?, only)?;
        let misfit =
            tasks.iter().map(|task| &task.agent.session).find(|it| it.is_some() != resumes);
        match misfit {
            None => Ok(tasks),
            Some(None) => Err(Error::bad_input(
                "`resume` needs a session",
                "give `-s SESSION_ID` for each task, or a `session` in the list of tasks",
            )),
            Some(Some(session)) => Err(Error::bad_input(
                format!("`-s {session}` names a session here, and `run` starts new ones"),
                "use `-T MODE` for the mode, or `subjail agent resume` for a session",
            )),
        }
    }

    fn shows_table(&self) -> bool {
        !(self.json || self.events || self.text) && std::io::stdout().is_terminal()
    }

    /// Reports that nothing starts because of `error`, which may concern the task at `index`.
    fn refuse<T>(&self, tasks: &[Task], index: Option<usize>, mut error: Error) -> Result<T> {
        let results = tasks.iter().enumerate().map(|(at, task)| {
            let reason = match index {
                Some(index) if index != at => {
                    format!("not started: task {} was refused", index + 1)
                }
                _ => explain(&error),
            };
            Conclusion {
                result: TaskResult::not_started(&task.prompt, reason),
                ..Conclusion::default()
            }
        });
        let results = results.collect();
        if let Some(index) = index.filter(|_| tasks.len() > 1) {
            error.message = format!("task {}: {}", index + 1, error.message);
        }
        // At a terminal, the message on stderr says it all.
        if !self.text && !self.detach && (self.json || !std::io::stdout().is_terminal()) {
            self.print(&Results { success: false, error: Some(explain(&error)), results })?;
        }
        Err(error)
    }

    fn print(&self, results: &Results) -> Result<()> {
        if self.events {
            return EventLine::Results(results).print();
        }
        if !self.text {
            return output::print_json(results);
        }
        let answered = results.results.iter().filter(|it| !it.result.final_message.is_empty());
        let messages: Vec<_> =
            answered.map(|it| results::as_plain_text(&it.result.final_message)).collect();
        output::print(&messages.join("\n"))
    }
}
