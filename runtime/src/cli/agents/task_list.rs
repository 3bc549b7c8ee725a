//! The flags that are given once for each task.

use std::path::PathBuf;

use clap::{Arg, ArgAction, ArgMatches};
use subjail_agents::{Kind, Task};
use subjail_base::{Error, Result, text};
use subjail_policy::Mode;

use super::flags::choose_agent;
use super::task_file::{self, TaskSpec};

#[derive(clap::Args)]
pub(super) struct TaskList {
    #[command(flatten)]
    prompts: Prompts,
    /// A TOML or JSON list of tasks. Each has a `task`, and may have a `name`, `role`, `mode`, `cd`,
    /// `session`, `with`, `model` and `effort`. `-` reads stdin
    #[arg(long, value_name = "FILE")]
    #[arg(conflicts_with_all = ["task", "task-file", "task_sandbox_mode", "task_cd", "session", "agent", "name"])]
    tasks: Option<PathBuf>,
    /// The nth task's agent, codex or claude; given once, that of all [default: codex]
    #[arg(long, value_name = "AGENT")]
    with: Vec<Kind>,
    /// The nth task's mode, which outranks -w
    #[arg(short = 'T', long, value_name = "MODE")]
    task_sandbox_mode: Vec<Mode>,
    /// The nth task's workspace, as an absolute path
    #[arg(short = 'd', long, value_name = "DIR")]
    task_cd: Vec<PathBuf>,
    /// The session that the nth task resumes: its id, or the name of its run
    #[arg(short, long, value_name = "SESSION")]
    session: Vec<String>,
    /// The nth task's role: default, worker, explorer, or one from a role file
    #[arg(long, value_name = "NAME")]
    agent: Vec<String>,
    /// A name for the nth task's run
    #[arg(long)]
    name: Vec<String>,
}

impl TaskList {
    /// One copy of `common` for each task, with what that task has of its own.
    pub fn tasks(&self, common: &Task, only: Option<Kind>) -> Result<Vec<Task>> {
        let specs = self.tasks.as_deref().map_or_else(|| self.given_as_flags(), task_file::read)?;
        self.check(specs.len())?;
        let build = |(index, spec): (usize, TaskSpec)| {
            let mut task = common.clone();
            let with = self.with.get(index).or(self.with.first()).copied();
            let (agent, options) = (&mut task.agent, &mut task.request.options);
            agent.kind = choose_agent(spec.with.or(with), only)?;
            (agent.session, agent.role) = (spec.session, spec.role);
            agent.model = spec.model.or(agent.model.take());
            agent.effort = spec.effort.or(agent.effort.take());
            options.sandbox = spec.mode.or(options.sandbox);
            options.cd = spec.cd.or(options.cd.take());
            (task.prompt, task.request.name) = (spec.task, spec.name);
            Ok(task)
        };
        specs.into_iter().enumerate().map(build).collect()
    }

    fn given_as_flags(&self) -> Result<Vec<TaskSpec>> {
        if self.prompts.0.iter().filter(|prompt| matches!(prompt, Prompt::Stdin)).count() > 1 {
            return Err(Error::bad_input(
                "two tasks are to come from stdin",
                "use `--task-file FILE` for the others",
            ));
        }
        let spec = |(index, prompt): (usize, &Prompt)| {
            Ok(TaskSpec {
                task: prompt.read()?,
                name: self.name.get(index).cloned(),
                role: self.agent.get(index).cloned(),
                mode: self.task_sandbox_mode.get(index).copied(),
                cd: self.task_cd.get(index).cloned(),
                session: self.session.get(index).cloned(),
                ..TaskSpec::default()
            })
        };
        self.prompts.0.iter().enumerate().map(spec).collect()
    }

    fn check(&self, tasks: usize) -> Result<()> {
        if tasks == 0 {
            return Err(Error::bad_input(
                "there is no task",
                "give one with `-t TEXT`, `-t -` or `--task-file FILE`, or a list with `--tasks FILE`",
            ));
        }
        let lists = [
            (
                "--with",
                if self.with.len() == 1 { tasks } else { self.with.len() },
                ", or once for all",
            ),
            ("-T", self.task_sandbox_mode.len(), ", or use `-w` or `--sandbox` for all"),
            ("-d", self.task_cd.len(), ", or use `-C` for all"),
            ("-s", self.session.len(), ""),
            ("--agent", self.agent.len(), "; `--agent default` is no role"),
            ("--name", self.name.len(), ""),
        ];
        if let Some((flag, count, other)) = lists.iter().find(|list| ![0, tasks].contains(&list.1))
        {
            return Err(Error::bad_input(
                format!("the number of `{flag}` flags is {count}, and the number of tasks {tasks}"),
                format!("give `{flag}` once for each task, in order{other}"),
            ));
        }
        if let Some(folder) = self.task_cd.iter().find(|folder| folder.is_relative()) {
            let absolute = std::path::absolute(folder).unwrap_or_default();
            return Err(Error::bad_input(
                format!("`-d {}` is not an absolute path", folder.display()),
                format!("write `-d {}`", absolute.display()),
            ));
        }
        Ok(())
    }
}

enum Prompt {
    Text(String),
    Stdin,
    File(PathBuf),
}

impl Prompt {
    fn read(&self) -> Result<String> {
        let (read, source) = match self {
            Self::Text(text) => return Ok(text.clone()),
            Self::Stdin => (text::read(std::io::stdin()), "stdin".to_owned()),
            Self::File(path) => (text::read_file(path), format!("`{}`", path.display())),
        };
        read.map(|text| text.replace("\r\n", "\n").trim_end().to_owned()).map_err(|error| {
            Error::bad_input(
                format!("cannot read a task from {source}: {error}"),
                "give the task as text in UTF-8",
            )
        })
    }
}

/// `-t` and `--task-file` in the order given, which clap's derive would lose.
struct Prompts(Vec<Prompt>);

impl clap::Args for Prompts {
    fn augment_args(command: clap::Command) -> clap::Command {
        let text =
            Arg::new("task").short('t').long("task").value_name("TASK").allow_hyphen_values(true);
        let file = Arg::new("task-file").long("task-file").value_name("FILE");
        command.args([
            text.action(ArgAction::Append).help("A task; repeat it for more. `-` reads stdin"),
            file.action(ArgAction::Append).help("A task from a file, which counts as a -t"),
        ])
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Prompts {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |id, other: fn(String) -> Prompt| {
            let values = matches.get_many::<String>(id).into_iter().flatten().cloned();
            let prompts = values.map(move |it| if it == "-" { Prompt::Stdin } else { other(it) });
            matches.indices_of(id).into_iter().flatten().zip(prompts)
        };
        let files = given("task-file", |path| Prompt::File(path.into()));
        let mut placed: Vec<_> = given("task", Prompt::Text).chain(files).collect();
        placed.sort_by_key(|(place, _)| *place);
        Ok(Self(placed.into_iter().map(|(_, prompt)| prompt).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|prompts| *self = prompts)
    }
}
