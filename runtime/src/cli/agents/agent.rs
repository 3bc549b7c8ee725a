//! `subjail agent run` and `subjail agent resume`.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::sync::Mutex;
use std::time::Duration;

use subjail_agents::{Kind, Task, TaskResult};
use subjail_base::text::inert;
use subjail_base::threads::lock;
use subjail_base::{Error, Result};

use super::flags::Shared;
use super::json::{EventLine, Results};
use super::task_list::TaskList;
use super::view::View;
use crate::Launcher;
use crate::cli::{detach, output};
use crate::fanout::{Conclusion, FanOut, Halt, Member, News, explain};

const EXAMPLES: &str = "\
Examples:
  subjail agent run -w -t 'fix the failing test'
  subjail agent run -w --verify 'cargo test' --apply -t 'fix the parser' -t 'fix the printer'
  subjail agent run -t 'review src' -T read-only -t 'fix the docs' -T workspace-write
  subjail agent run -w --with claude -t 'write the code' --with codex -t 'write the tests'
  subjail agent resume -w -s SESSION -t 'now add a test'";

#[derive(clap::Args)]
#[command(arg_required_else_help = true, after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Give each task to a new agent, and print the results as JSON
    Run(Flags),
    /// Give each task to the agent of an earlier session, on top of its unapplied edits
    Resume(Flags),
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
    /// Print the runs' ids and return, while the agents go on
    #[arg(long, conflicts_with_all = ["verify", "apply", "events"])]
    detach: bool,
    /// Seconds between progress lines on stderr; 0 for none
    #[arg(long, value_name = "N", default_value_t = 30, help_heading = "Output")]
    heartbeat_secs: u64,
    /// Print a JSON line for each event, and the results as the last line
    #[arg(long, help_heading = "Output")]
    events: bool,
    /// Print each agent's final message in place of the JSON
    #[arg(long, conflicts_with = "events", help_heading = "Output")]
    text: bool,
    #[command(flatten)]
    shared: Shared,
}

/// `only` is the agent that the subcommand is named after.
pub(super) fn run(args: Args, only: Option<Kind>) -> Result<u8> {
    let (Command::Run(flags) | Command::Resume(flags)) = &args.command;
    let resumes = matches!(args.command, Command::Resume(_));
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
    members.iter().for_each(note_lower_mode);

    let fan_out = FanOut {
        members,
        parallel: flags.parallel,
        verify: flags.verify.clone(),
        apply: flags.apply,
    };
    if flags.detach {
        return Ok(run_detached(&fan_out, &launcher, &halt));
    }
    let view = View::new(&fan_out.members, flags.events);
    let heartbeat = Duration::from_secs(flags.heartbeat_secs);
    let results = view.during(heartbeat, || {
        fan_out.run(&launcher, &halt, &|index, news| view.tell(index, &news))
    });
    results.iter().for_each(summarize);
    let success = results.iter().all(|conclusion| conclusion.result.success);
    flags.print(&Results { success, error: None, results })?;
    Ok(u8::from(!success))
}

/// Lets the caller go, with the runs' ids in task order, once the last task has started.
fn run_detached(fan_out: &FanOut, launcher: &Launcher, halt: &Halt) -> u8 {
    let total = fan_out.members.len();
    if fan_out.width() < total {
        output::note(&format!(
            "waiting for the last task to start; `-p {total}` starts all at once"
        ));
    }
    let lines = Mutex::new(BTreeMap::new());
    let results = fan_out.run(launcher, halt, &|index, news| {
        let mut lines = lock(&lines);
        let line = match news {
            News::Started { run } => run + "\n",
            News::Ended { error: Some(error), .. } if !lines.contains_key(&index) => {
                output::note(&format!("{} failed: {error}", fan_out.members[index].label));
                String::new()
            }
            _ => return,
        };
        lines.insert(index, line);
        let text: String = lines.values().map(String::as_str).collect();
        if lines.len() == total && !text.is_empty() {
            detach::release(&text);
        }
    });
    u8::from(results.iter().any(|conclusion| !conclusion.result.success))
}

impl Flags {
    fn tasks(&self, resumes: bool, only: Option<Kind>) -> Result<Vec<Task>> {
        match (resumes, self.list.session.first()) {
            (true, None) => Err(Error::bad_input(
                "`resume` needs a session",
                "give `-s SESSION_ID` for each task",
            )),
            (false, Some(session)) => Err(Error::bad_input(
                format!("`-s {session}` names a session here, and `run` starts new ones"),
                "use `-T MODE` for the mode, or `subjail agent resume` for a session",
            )),
            _ => self.list.tasks(&self.shared.task()?, only),
        }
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
        if !self.text && !self.detach && !std::io::stdout().is_terminal() {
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
        let messages: Vec<_> = answered.map(|it| as_plain_text(&it.result.final_message)).collect();
        output::print(&messages.join("\n"))
    }
}

/// `message` with its lines and tabs, and nothing that could drive a terminal.
fn as_plain_text(message: &str) -> String {
    let line = |line: &str| line.split('\t').map(inert).collect::<Vec<_>>().join("\t") + "\n";
    message.lines().map(line).collect()
}

/// A follow-up gets only the mode that it asks for, which may come as a surprise.
fn note_lower_mode(member: &Member) {
    let mode = member.outline.policy.mode;
    let earlier = member.outline.session.as_ref().map(|session| session.mode);
    if let Some(earlier) =
        earlier.filter(|&it| it > mode && member.task.request.options.mode().is_none())
    {
        output::note(&format!(
            "{}: this turn is {mode}; add `-T {earlier}` for the mode of its last one",
            member.label
        ));
    }
}

/// What a person needs from one result, on stderr.
fn summarize(conclusion: &Conclusion) {
    let label = conclusion.name.as_deref().unwrap_or_default();
    if let Some(error) = &conclusion.result.error {
        output::note(&format!("{label} failed: {error}"));
    }
    match (&conclusion.result.run, conclusion.applied) {
        (Some(run), Some(true)) => {
            output::note(&format!("{label}: applied; `subjail undo {}` takes it back", run.label()))
        }
        (Some(run), _) => crate::cli::run::summarize(run),
        (None, _) => {}
    }
}
