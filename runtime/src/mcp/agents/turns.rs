//! Takes an agent through its turns, each in a jail of its own.

use std::num::NonZeroUsize;
use std::sync::Arc;

use subjail_agents::{Handle, Kind, Outline, Schema, Session, Task, TaskResult};
use subjail_base::{Error, Result};
use subjail_policy::Policy;

use super::{AgentRecord, AgentSpec, Places, Status};
use crate::fanout::{self, Halt};
use crate::mcp::Server;
use crate::mcp::ceiling::Ceiling;
use crate::mcp::records::RunRecord;
use crate::scheduler;

/// A message for an agent, with the ceiling of the call that sent it.
pub(crate) struct Turn {
    task: Task,
    policy: Policy,
    pub(super) max_at_once: Option<NonZeroUsize>,
}

impl Turn {
    /// Refuses now what would be refused at the start of the turn.
    pub fn check(
        server: &Server,
        ceiling: &Ceiling,
        brief: &AgentSpec,
        message: &str,
    ) -> Result<(Self, Outline)> {
        let launcher = &server.launcher;
        let mut task = Task::new(message)?;
        task.request = ceiling.request(launcher, &brief.wish)?;
        // A server that is granted only one agent needs no word on which.
        let granted =
            |kind: &Kind| task.request.every_ceiling(|it| it.agents.contains(kind.name()));
        task.agent.kind = brief.with.or(Kind::ALL.into_iter().find(granted));
        task.agent.role.clone_from(&brief.role);
        task.agent.model.clone_from(&brief.model);
        task.agent.effort.clone_from(&brief.effort);
        task.output_schema = brief.output_schema.clone().map(Schema::new).transpose()?;
        let outline = task.check(launcher)?;
        Ok((
            Self { task, policy: outline.policy.clone(), max_at_once: outline.max_threads },
            outline,
        ))
    }

    /// Its task, as the next in the conversation of `agent`.
    fn task_for(&self, server: &Server, agent: &AgentRecord) -> Result<Task> {
        let mut task = self.task.clone();
        match agent.run.as_ref().map(|run| Session::find(&server.launcher, run)) {
            Some(Ok(session)) => task.agent.session = Some(session.id),
            Some(Err(_)) if agent.has_spent_tokens() => {
                let cause = "the agent's conversation is no longer in the store";
                return Err(Error::bad_input(
                    cause,
                    "spawn a new agent, with `from` for its edits",
                ));
            }
            // The first turn never began, or ended before the agent had saved any of it.
            earlier => {
                if task.prompt != agent.brief.task {
                    task.prompt = format!("{}\n\n{}", agent.brief.task, task.prompt);
                }
                task.request.name = earlier.is_none().then(|| agent.id.clone());
                task.request.from.clone_from(&agent.brief.from);
            }
        }
        Ok(task)
    }
}

/// A turn in the scheduler's hands. Its agent is busy until the last of these is dropped.
pub(super) struct Scheduled {
    pub server: Arc<Server>,
    pub id: String,
    pub turn: Turn,
    pub _place: Places,
}

impl Scheduled {
    fn take(&self, started: &dyn Fn(Handle)) -> Result<TaskResult> {
        let Self { server, id, turn, .. } = self;
        let agents = &server.agents;
        let known = agents.update(id, |agent| (agent.owner.clone(), agent.record.clone()));
        let (owner, record) =
            known.ok_or_else(|| Error::bad_input("the agent is gone", "spawn one"))?;
        let on_start = |run: &str, handle| {
            started(handle);
            server.archive.save(&owner, run, &RunRecord { policy: turn.policy.clone() })?;
            agents.edit(&server.archive, &owner, id, |record| {
                (record.status, record.error) = (Status::Running, None);
                (record.run, record.policy) = (Some(run.to_owned()), turn.policy.clone());
                record.note("started");
            })
        };
        let on_event = |event| {
            agents.update(id, |agent| agent.record.observe(&event, &server.redactor));
        };
        let task = turn.task_for(server, &record)?;
        fanout::task::run(&server.launcher, task, None, &Halt::default(), on_start, on_event)
    }

    fn conclude(&self, result: TaskResult) {
        self.server.agents.update(&self.id, |agent| {
            agent.status = agent.record.conclude(result);
            agent.record.status = Status::Queued;
        });
    }
}

impl scheduler::Turn for Scheduled {
    fn run(self: Box<Self>, started: &dyn Fn(Handle)) {
        let not_started = |error| TaskResult::not_started("", fanout::explain(&error));
        self.conclude(self.take(started).unwrap_or_else(not_started));
    }

    fn skip(self: Box<Self>) {
        let mut result = TaskResult::not_started("", "it was interrupted before its turn began");
        result.interrupted = true;
        self.conclude(result);
    }
}

impl Drop for Scheduled {
    fn drop(&mut self) {
        self.server.agents.end_turn(&self.server.archive, &self.id);
    }
}
