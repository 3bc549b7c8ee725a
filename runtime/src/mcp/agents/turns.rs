//! Takes an agent through its turns, each in a jail of its own.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use subjail_agents::{Child, Handle, Kind, Outline, Schema, Session, Task, TaskResult};
use subjail_base::threads::lock;
use subjail_base::{Error, Result};
use subjail_policy::Policy;
use tokio_util::sync::CancellationToken;

use super::{AgentRecord, AgentSpec, Places, Status};
use crate::fanout;
use crate::mcp::ceiling::Ceiling;
use crate::mcp::records::RunRecord;
use crate::mcp::{Server, blocking};

/// How long an agent has to end its turn by itself before its jail is stopped.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(5);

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

    fn start(self, server: &Server, agent: &AgentRecord) -> Result<Child> {
        let Self { mut task, .. } = self;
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
        task.start(&server.launcher)
    }
}

/// Runs the agent's queue until it is empty, and then retires the agent to the archive.
pub(super) async fn drive(server: Arc<Server>, id: String, max_at_once: Option<NonZeroUsize>) {
    let mut status = Status::Interrupted;
    while let Some((turn, _place, interruption)) = next_turn(&server, &id, status) {
        let seat = tokio::select! {
            biased;
            () = server.closing.cancelled() => None,
            () = interruption.cancelled() => None,
            seat = server.agents.seats(max_at_once).acquire() => seat.ok(),
        };
        let result = match &seat {
            Some(_) => take(&server, &id, turn, &interruption)
                .await
                .unwrap_or_else(|error| TaskResult::not_started("", fanout::explain(&error))),
            None => {
                let mut result =
                    TaskResult::not_started("", "it was interrupted before its turn began");
                result.interrupted = true;
                result
            }
        };
        let concluded = server.agents.update(&id, |agent| {
            agent.handle = None;
            agent.record.conclude(result)
        });
        status = concluded.unwrap_or(Status::Failed);
    }
    server.agents.changed.send_replace(());
}

/// With no turn left, the agent is retired with `status`, under the lock that adds turns.
fn next_turn(
    server: &Server,
    id: &str,
    status: Status,
) -> Option<(Turn, Places, CancellationToken)> {
    let mut busy = lock(&server.agents.busy);
    let agent = busy.get_mut(id)?;
    if let Some((turn, place)) = agent.queue.pop_front() {
        agent.record.status = Status::Queued;
        agent.interruption = CancellationToken::new();
        return Some((turn, place, agent.interruption.clone()));
    }
    agent.record.status = status;
    // If this fails, the record of the turn's start stays, and leads to the run.
    let _ = server.archive.save(&agent.owner, id, &agent.record);
    busy.remove(id);
    None
}

async fn take(
    server: &Arc<Server>,
    id: &str,
    turn: Turn,
    interruption: &CancellationToken,
) -> Result<TaskResult> {
    let (shared, agent_id) = (server.clone(), id.to_owned());
    let child = blocking(move || begin(&shared, &agent_id, turn)).await?;
    let handle = child.handle();
    let (shared, id) = (server.clone(), id.to_owned());
    let ended = blocking(move || {
        Ok(child.wait(|event| {
            shared.agents.update(&id, |agent| agent.record.observe(&event, &shared.redactor));
        }))
    });
    tokio::pin!(ended);
    tokio::select! {
        result = &mut ended => return result,
        () = server.closing.cancelled() => {}
        () = interrupt(&handle, interruption) => {}
    }
    handle.stop();
    ended.await
}

fn begin(server: &Server, id: &str, turn: Turn) -> Result<Child> {
    let agents = &server.agents;
    let known = agents.update(id, |agent| (agent.owner.clone(), agent.record.clone()));
    let (owner, record) =
        known.ok_or_else(|| Error::bad_input("the agent is gone", "spawn one"))?;
    let policy = turn.policy.clone();
    let child = turn.start(server, &record)?;
    agents.update(id, |agent| agent.handle = Some(child.handle()));
    server.archive.save(&owner, child.id(), &RunRecord { policy: policy.clone() })?;
    agents.edit(&server.archive, &owner, id, |record| {
        (record.status, record.error) = (Status::Running, None);
        (record.run, record.policy) = (Some(child.id().to_owned()), policy);
        record.note("started");
    })?;
    Ok(child)
}

/// Ends once the agent has been asked to interrupt its turn, and has had its time.
async fn interrupt(handle: &Handle, interruption: &CancellationToken) {
    interruption.cancelled().await;
    handle.interrupt();
    tokio::time::sleep(INTERRUPT_PATIENCE).await;
}
