//! `wait_agent` and `list_agents`.

use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use subjail_base::{Error, Result};

use super::arguments::Ids;
use super::results::describe_result;
use super::{Effect, Tool};
use crate::mcp::agents::MAX_TURNS;
use crate::mcp::call::Call;
use crate::mcp::output::PAGE_BYTES;

/// Below the minute after which many clients give a call up.
const DEFAULT_WAIT: Duration = Duration::from_secs(50);
/// The least that is shown of each answer in a group.
const MIN_ANSWER_BYTES: usize = 1000;
const MAX_LISTED: usize = 50;
/// Shared among the agents of one result.
const TIMELINE_ENTRIES: usize = 100;

/// Waits for agents to finish. Returns `finished`, with each one's `status`, `final_message` and
/// staged `changes`, and `pending`, with what the others are doing. A timeout is no failure and
/// stops nothing: call again with `remaining_ids`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct WaitAgent {
    /// The agents' ids. By default, all of yours whose result you have not had.
    #[serde(default, alias = "id")]
    ids: Ids,
    /// `all` (the default) waits for every one; `any` returns when the first has finished.
    #[serde(default)]
    mode: Until,
    /// The most seconds to wait; 50 by default. With 0 it only looks.
    timeout: Option<f64>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Until {
    #[default]
    All,
    Any,
}

impl Tool for WaitAgent {
    const NAME: &'static str = "wait_agent";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        let patience = self.timeout.map_or(Ok(DEFAULT_WAIT), Duration::try_from_secs_f64);
        let patience = patience.map_err(|_| {
            Error::bad_input("`timeout` is out of range", "give seconds, from 0 up")
        })?;
        let ids = call.blocking(move |call| awaited(call, self.ids.0)).await?;
        let agents = &call.server.agents;
        let is_over = || {
            let busy: Vec<_> = ids.iter().filter_map(|id| agents.activity(id)).collect();
            let done = ids.len() - busy.len();
            call.set_activity(format!("{done} of {} finished; {}", ids.len(), busy.join("; ")));
            busy.is_empty() || self.mode == Until::Any && done > 0
        };
        let waited = call.wait(tokio::time::timeout(patience, agents.until(is_over))).await?;
        call.blocking(move |call| report(call, &ids, waited.is_err())).await
    }
}

fn awaited(call: &Call, named: Vec<String>) -> Result<Vec<String>> {
    if !named.is_empty() {
        return named.iter().map(|id| Ok(call.agent(id)?.id)).collect();
    }
    let open = call.agents().take(2 * MAX_TURNS).filter(|it| !it.is_reported && !it.is_closed);
    Ok(open.map(|agent| agent.id).collect())
}

fn report(call: &Call, ids: &[String], timed_out: bool) -> Result<Value> {
    let (mut finished, mut pending, mut remaining) = (Vec::new(), Vec::new(), Vec::new());
    let room = (PAGE_BYTES / ids.len().max(1)).max(MIN_ANSWER_BYTES);
    for id in ids {
        let agent = call.agent(id)?;
        if agent.is_busy() {
            pending.push(agent.listing(&call.server.redactor, moments_each(ids.len()).min(5)));
            remaining.push(id);
        } else {
            finished.push(describe_result(call, &agent, room));
            call.edit_agent(id, |agent| agent.is_reported = !agent.is_busy())?;
        }
    }
    Ok(json!({
        "timed_out": timed_out && !remaining.is_empty(),
        "finished": finished,
        "pending": pending,
        "remaining_ids": remaining,
    }))
}

fn moments_each(agents: usize) -> usize {
    (TIMELINE_ENTRIES / agents.max(1)).max(1)
}

/// Lists your agents, the latest first, including those from before a restart: `id`, `nickname`,
/// `role`, `status` (queued, running, completed, failed, interrupted or closed), `tokens` used and
/// a `timeline` of what each did last. To wait for one, use wait_agent and do not poll this.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ListAgents {
    /// How many to skip: the `next_offset` of a list that did not hold them all.
    #[serde(default)]
    offset: usize,
}

impl Tool for ListAgents {
    const NAME: &'static str = "list_agents";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        call.blocking(move |call| {
            let mut left = call.agents().skip(self.offset);
            let agents: Vec<_> = left.by_ref().take(MAX_LISTED).collect();
            let moments = moments_each(agents.len());
            let listed = agents.iter().map(|agent| agent.listing(&call.server.redactor, moments));
            let mut result = json!({"agents": listed.collect::<Vec<_>>()});
            if left.next().is_some() {
                result["next_offset"] = (self.offset + MAX_LISTED).into();
            }
            Ok(result)
        })
        .await
    }
}
