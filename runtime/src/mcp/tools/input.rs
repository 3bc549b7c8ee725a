//! `send_input`, `close_agent` and `resume_agent`.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use subjail_base::{Error, Result};
use subjail_policy::Mode;

use super::arguments::mode_schema;
use super::results::describe_result;
use super::{Effect, Tool};
use crate::mcp::agents::{self, AgentRecord, Turn};
use crate::mcp::blocking;
use crate::mcp::call::Call;
use crate::mcp::ceiling::Ceiling;
use crate::mcp::output::PAGE_BYTES;
use crate::scheduler::Ending;

/// How long a message for the running turn waits for one to start, before it is queued.
const START_PATIENCE: Duration = Duration::from_secs(2);

/// Sends a message to one of your agents, which keeps its conversation and its unapplied edits.
/// An idle agent starts a new turn; for a busy one, `mode` decides. Returns at once, with
/// `delivery` saying what happened; call wait_agent for the answer.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SendInput {
    /// The agent's id.
    id: String,
    /// What to tell it. Only `interrupt` can do without.
    message: Option<String>,
    /// `queue` (the default): a follow-up for after the running turn. `steer`: add it to the running
    /// turn. `interrupt`: end the running turn now, and go on with the message if there is one.
    #[serde(default)]
    mode: Delivery,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Delivery {
    #[default]
    Queue,
    Steer,
    Interrupt,
}

impl Tool for SendInput {
    const NAME: &'static str = "send_input";
    const EFFECT: Effect = Effect::RunsAgents;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        let Self { id, message, mode } = self;
        let agent = call.blocking(move |call| call.agent(&id)).await?;
        if agent.is_closed {
            let cause = format!("agent `{}` is closed", agent.id);
            return Err(Error::bad_input(cause, "pass the message to `resume_agent`"));
        }
        let Some(message) = message else {
            if mode != Delivery::Interrupt {
                return Err(Error::bad_input(
                    "there is no `message`",
                    "say what the agent should do",
                ));
            }
            return halt(&call, agent.id, Ending::Interrupt).await;
        };
        if mode != Delivery::Queue {
            let (agents, id) = (&call.server.agents, &agent.id);
            let started =
                agents.until(|| agents.handle(id).is_some() || agents.activity(id).is_none());
            let _ = call.wait(tokio::time::timeout(START_PATIENCE, started)).await?;
        }
        let is_steered = mode == Delivery::Steer && steer(&call, &agent.id, &message).await?;
        call.blocking(move |call| {
            if is_steered {
                return delivered(call, &agent.id, "steered");
            }
            follow_up(call, agent, &message, mode == Delivery::Interrupt)
        })
        .await
    }
}

/// Whether the running turn took `message`.
async fn steer(call: &Arc<Call>, id: &str, message: &str) -> Result<bool> {
    let (id, message) = (id.to_owned(), message.to_owned());
    let checked = call.blocking(move |call| {
        let (handle, agent) = (call.server.agents.handle(&id), call.agent(&id)?);
        let request = call.ceiling.request(&call.server.launcher, &agent.brief.wish)?;
        handle.map(|it| Ceiling::check_direction(&request, &agent.policy).map(|()| it)).transpose()
    });
    let Some(handle) = checked.await? else { return Ok(false) };
    call.wait(blocking(move || Ok(handle.steer(&message).is_ok()))).await?
}

fn follow_up(call: &Call, agent: AgentRecord, message: &str, interrupts: bool) -> Result<Value> {
    let place = call.server.agents.reserve(1)?;
    let (turn, _) =
        Turn::check(&call.server, &call.ceiling, &agent.brief, message).map_err(|error| {
            let is_above = call.ceiling.require(agent.brief.wish.sandbox).is_err();
            if is_above { error.hint("`resume_agent` takes a lower `sandbox`") } else { error }
        })?;
    let id = agent.id.clone();
    let delivery = agents::give(&call.server, &call.owner, agent, (turn, place), interrupts)?;
    delivered(call, &id, delivery)
}

fn delivered(call: &Call, id: &str, delivery: &str) -> Result<Value> {
    let mut result = call.agent(id)?.summary();
    result["delivery"] = delivery.into();
    Ok(result)
}

async fn halt(call: &Arc<Call>, id: String, how: Ending) -> Result<Value> {
    let agents = &call.server.agents;
    let dropped = agents.halt(&id, how);
    call.wait(agents.until(|| agents.activity(&id).is_none())).await?;
    call.blocking(move |call| {
        let mut result = describe_result(call, &call.agent(&id)?, PAGE_BYTES);
        if dropped > 0 {
            result["dropped_messages"] = dropped.into();
        }
        Ok(result)
    })
    .await
}

/// Ends an agent now, whatever it is doing, and drops its queued messages. Its edits stay for
/// get_diff, apply_changes or discard_changes, and resume_agent brings it back. An agent that has
/// finished holds no resources, and need not be closed.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CloseAgent {
    /// The agent's id.
    id: String,
}

impl Tool for CloseAgent {
    const NAME: &'static str = "close_agent";
    const EFFECT: Effect = Effect::Manages;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        let id = self.id.clone();
        call.blocking(move |call| call.edit_agent(&id, |agent| agent.is_closed = true)).await?;
        halt(&call, self.id, Ending::Stop).await
    }
}

/// Reopens an agent that was closed, or cut off when this server last ended, with its conversation
/// and its unapplied edits. With `message` it starts a turn; then call wait_agent. list_agents
/// shows the ids from before a restart.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ResumeAgent {
    /// The agent's id.
    id: String,
    /// What it should do next, such as "go on with the task".
    message: Option<String>,
    /// Another mode for its turns from now on. By default it keeps the one that it had.
    #[serde(default)]
    #[schemars(schema_with = "mode_schema")]
    sandbox: Option<Mode>,
}

impl Tool for ResumeAgent {
    const NAME: &'static str = "resume_agent";
    const EFFECT: Effect = Effect::RunsAgents;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        call.blocking(move |call| {
            let sandbox = self.sandbox.unwrap_or(call.agent(&self.id)?.brief.wish.sandbox);
            call.ceiling.require(sandbox)?;
            call.edit_agent(&self.id, |agent| {
                (agent.is_closed, agent.brief.wish.sandbox) = (false, sandbox);
            })?;
            let agent = call.agent(&self.id)?;
            match &self.message {
                Some(message) => follow_up(call, agent, message, false),
                None => Ok(agent.summary()),
            }
        })
        .await
    }
}
