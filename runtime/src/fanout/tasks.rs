//! A list of agent tasks, each in its own jail.

use std::num::NonZeroUsize;
use std::sync::Mutex;

use schemars::JsonSchema;
use serde::Serialize;
use subjail_agents::{Event, Outline, Task, TaskResult};
use subjail_base::threads::lock;
use subjail_base::{Error, Result};

use super::merge::{self, Verification};
use super::pool::{self, OUT_OF_QUOTA};
use super::{DEFAULT_PARALLEL, Halt};
use crate::Launcher;

/// Tasks that have all been checked, and what to do with their changes.
pub(crate) struct FanOut {
    pub members: Vec<Member>,
    pub parallel: Option<NonZeroUsize>,
    /// A shell command that each child's work must pass, and the merged whole.
    pub verify: Option<String>,
    pub apply: bool,
}

pub(crate) struct Member {
    pub task: Task,
    pub outline: Outline,
    /// What to call it: its run's name, its role's nickname, or its number.
    pub label: String,
}

/// What happens to one task.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(crate) enum News {
    Started {
        run: String,
    },
    Verifying,
    Ended {
        success: bool,
        error: Option<String>,
        tokens: u64,
    },
    #[serde(untagged)]
    Agent(Event),
}

/// What came of one task, its check and its merge.
#[derive(Default, Serialize, JsonSchema)]
pub(crate) struct Conclusion {
    #[serde(flatten)]
    pub result: TaskResult,
    pub name: Option<String>,
    pub role: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification: Option<Verification>,
    /// Under `--apply`, whether its changes are now in the workspace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<bool>,
}

impl Member {
    /// Checks every task, so that a mistake in one is found before any starts. An error comes with
    /// the index of its task.
    pub fn check_all(launcher: &Launcher, tasks: &[Task]) -> Result<Vec<Self>, (usize, Error)> {
        let mut members: Vec<Self> = Vec::new();
        for (index, task) in tasks.iter().enumerate() {
            let outline = task.check(launcher).map_err(|error| (index, error))?;
            let is_free = |name: &&String| members.iter().all(|other| other.label != **name);
            let named = task.request.name.as_ref().or(outline.nicknames.iter().find(is_free));
            let label = named.cloned().unwrap_or_else(|| format!("task {}", index + 1));
            let member = Self { task: task.clone(), outline, label };
            if let Some((kind, shared)) = members.iter().find_map(|other| member.clash(other)) {
                let message = format!("the {kind} `{shared}` is given to two tasks");
                let fix = format!("give each task its own {kind}");
                return Err((index, Error::bad_input(message, fix)));
            }
            members.push(member);
        }
        Ok(members)
    }

    /// What only one task may have, and both of these do.
    fn clash(&self, other: &Self) -> Option<(&'static str, &str)> {
        self.claims().find(|claim| other.claims().any(|theirs| theirs == *claim))
    }

    fn claims(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let name = self.task.request.name.as_deref().map(|name| ("name", name));
        name.into_iter().chain(self.outline.session.as_ref().map(|it| ("session", &*it.id)))
    }
}

impl FanOut {
    /// Runs every task, and returns what came of each, in order. One failure stops no other.
    pub fn run(
        &self,
        launcher: &Launcher,
        halt: &Halt,
        tell: &(dyn Fn(usize, News) + Sync),
    ) -> Vec<Conclusion> {
        let ended = Mutex::new(Vec::new());
        pool::for_each(self.width(), self.members.iter().enumerate(), |(index, member)| {
            let conclusion = self.run_one(launcher, member, halt, &|news| tell(index, news));
            let TaskResult { success, error, tokens, .. } = &conclusion.result;
            tell(
                index,
                News::Ended { success: *success, error: error.clone(), tokens: tokens.total() },
            );
            lock(&ended).push((index, conclusion));
        });
        let mut ended = std::mem::take(&mut *lock(&ended));
        ended.sort_by_key(|(index, _)| *index);
        let mut conclusions: Vec<_> = ended.into_iter().map(|(_, conclusion)| conclusion).collect();
        // Only now: a write to the workspace would make the changes of a running child conflict.
        if self.apply {
            merge::apply_passed(launcher, self, &mut conclusions, halt);
        }
        conclusions
    }

    /// How many tasks run at once.
    pub fn width(&self) -> usize {
        let saved = self.members.first().and_then(|member| member.outline.max_threads);
        self.parallel.or(saved).map_or(DEFAULT_PARALLEL, usize::from).min(self.members.len())
    }

    fn run_one(
        &self,
        launcher: &Launcher,
        member: &Member,
        halt: &Halt,
        tell: &dyn Fn(News),
    ) -> Conclusion {
        let mut result = match halt.reason() {
            Some(reason) => {
                TaskResult::not_started(&member.task.prompt, format!("not started: {reason}"))
            }
            None => run_task(launcher, member.task.clone(), halt, tell).unwrap_or_else(|error| {
                TaskResult::not_started(&member.task.prompt, explain(&error))
            }),
        };
        let command = self.verify.as_deref().filter(|_| result.success);
        let verification = command.and_then(|command| {
            tell(News::Verifying);
            merge::verify_one(launcher, member, command, &mut result, halt)
        });
        // A follow-up takes over the name of the run that it replaces.
        let name = result.run.as_ref().and_then(|run| run.name.clone());
        let (name, role) = (name.or(Some(member.label.clone())), member.outline.role.clone());
        Conclusion { result, name, role, verification, applied: None }
    }
}

/// Runs one task under `halt`, which it closes if the quota is spent.
pub(super) fn run_task(
    launcher: &Launcher,
    task: Task,
    halt: &Halt,
    tell: &dyn Fn(News),
) -> Result<TaskResult> {
    let child = task.start(launcher)?;
    tell(News::Started { run: child.id().to_owned() });
    let result = halt.watch(child.control(), || child.wait(|event| tell(News::Agent(event))));
    if result.out_of_quota {
        halt.close(OUT_OF_QUOTA);
    }
    Ok(result)
}

/// An error and its hints as one line, for a result.
pub(crate) fn explain(error: &Error) -> String {
    let error = subjail_agents::hint_at_outer_sandbox(error.clone());
    let parts: Vec<_> =
        [&error.message].into_iter().chain(&error.hints).map(String::as_str).collect();
    parts.join("; ")
}
