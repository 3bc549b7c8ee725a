//! A list of agent tasks that have been checked, and what comes of each.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::Serialize;
use subjail_agents::{Outline, Session, Task, TaskResult};
use subjail_base::report::State;
use subjail_base::{Error, Result};
use subjail_launcher::QueuedTask;

use crate::Launcher;
use crate::scheduler::DEFAULT_WIDTH;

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

/// What `--verify` found.
#[derive(Serialize, JsonSchema)]
pub(crate) struct Verification {
    pub passed: bool,
    pub exit_code: u8,
    /// The end of what a failed check printed.
    pub output: String,
}

impl FanOut {
    /// How many tasks run at once.
    pub fn width(&self) -> usize {
        let saved = self.members.first().and_then(|member| member.outline.max_threads);
        self.parallel.or(saved).map_or(DEFAULT_WIDTH, usize::from).min(self.members.len())
    }
}

impl Member {
    /// Checks every task, so that a mistake in one is found before any starts. An error comes with
    /// the index of its task.
    pub fn check_all(launcher: &Launcher, tasks: &[Task]) -> Result<Vec<Self>, (usize, Error)> {
        let mut members: Vec<Self> = Vec::new();
        for (index, task) in tasks.iter().enumerate() {
            let outline = task.check(launcher).map_err(|error| (index, error))?;
            let mut task = task.clone();
            // A follow-up goes by the name of the turn before it.
            let earlier_name = || launcher.show(Some(&outline.session.as_ref()?.run)).ok()?.name;
            task.request.name = task.request.name.or_else(earlier_name);
            let is_free = |name: &&String| members.iter().all(|other| other.label != **name);
            let named = task.request.name.as_ref().or(outline.nicknames.iter().find(is_free));
            let label = named.cloned().unwrap_or_else(|| format!("task {}", index + 1));
            let member = Self { task, outline, label };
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
        self.outline.session.iter().map(|it| ("session", &*it.id)).chain(name)
    }

    /// A follow-up gets only the mode that it asks for, which may come as a surprise. `flag` is
    /// the one that names a mode.
    pub fn lower_mode_note(&self, flag: &str) -> Option<String> {
        let (mode, earlier) =
            (self.outline.policy.mode, self.outline.session.as_ref()?.highest_mode);
        (mode < earlier && self.task.request.options.mode().is_none()).then(|| {
            format!(
                "{}: this turn is {mode}, and an earlier one was {earlier}; add `{flag} {earlier}` for that",
                self.label
            )
        })
    }

    pub(super) fn to_queued(&self, launcher: &Launcher) -> QueuedTask {
        let Outline { kind, policy, role, session, .. } = &self.outline;
        // A run with changes keeps its name until the follow-up replaces it.
        let is_held_by_session = |name: &String| {
            let is_own =
                |own: &Session| Session::find(launcher, name).is_ok_and(|it| it.id == own.id);
            let is_held = |state| matches!(state, State::Pending | State::Running);
            session.as_ref().is_some_and(is_own)
                && launcher.show(Some(name)).is_ok_and(|run| is_held(run.work.state))
        };
        QueuedTask {
            name: self.task.request.name.clone().filter(|name| !is_held_by_session(name)),
            title: format!("{kind}: {}", self.task.headline().unwrap_or_default()),
            workspace: policy.workspace.clone(),
            mode: policy.mode,
            role: role.clone(),
            follows: session.as_ref().map(|session| session.run.clone()),
        }
    }

    pub(super) fn conclusion(&self, result: TaskResult) -> Conclusion {
        let (name, role) = (Some(self.label.clone()), self.outline.role.clone());
        Conclusion { result, name, role, verification: None, applied: None }
    }
}
