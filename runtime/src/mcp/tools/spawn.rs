//! `spawn_agent`.

use std::sync::Arc;

use rmcp::model::JsonObject;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use subjail_agents::Kind;
use subjail_base::{Error, Result};

use super::arguments::{Ids, Jail};
use super::{Effect, Tool};
use crate::mcp::agents::{self, AgentRecord, AgentSpec, Turn};
use crate::mcp::call::Call;

/// Starts a coding agent in a jail of its own, and returns its `id` at once; call wait_agent for its
/// answer. Give `task` for one agent, or `tasks` for a group that works in parallel. An agent sees
/// the project but nothing of your conversation, and cannot ask questions. It is read-only unless
/// `sandbox` is `workspace-write`, and its edits then wait for get_diff and apply_changes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct SpawnAgent {
    #[serde(flatten)]
    shared: Assignment,
    #[serde(flatten)]
    jail: Jail,
    /// A group, one agent each. The other arguments are their defaults. If one is refused, none
    /// starts. Give writers separate files, or their changes may conflict.
    #[serde(default)]
    tasks: Vec<Member>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Member {
    #[serde(flatten)]
    assignment: Assignment,
    #[serde(flatten)]
    jail: Jail,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Assignment {
    /// All that the agent needs: the goal, the files that matter, and what to report.
    task: Option<String>,
    /// `codex` or `claude`. The user must have granted it; by default, one that they have.
    #[schemars(with = "Option<String>")]
    with: Option<Kind>,
    /// `explorer` (answers questions; always read-only), `worker` (makes changes; needs
    /// `workspace-write`), or the name of a role in `.codex/agents` or `.claude/agents`.
    role: Option<String>,
    /// The model; the user's by default.
    model: Option<String>,
    /// The reasoning effort, such as `low`, `medium` or `high`.
    effort: Option<String>,
    /// A JSON Schema that each answer must fit. The parsed answer is returned as `output`.
    output_schema: Option<JsonObject>,
}

impl Tool for SpawnAgent {
    const NAME: &'static str = "spawn_agent";
    const EFFECT: Effect = Effect::RunsAgents;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        let is_group = !self.tasks.is_empty();
        let members = self.members()?;
        let mut places = call.server.agents.reserve(members.len())?;
        let checked = call.wait(call.blocking(move |call| check_all(call, members))).await??;
        call.blocking(move |call| {
            let mut started = Vec::new();
            for ((agent, turn), place) in
                checked.into_iter().zip(std::iter::from_fn(|| places.split(1)))
            {
                started.push(agent.summary());
                agents::give(&call.server, &call.owner, agent, (turn, place), false)?;
            }
            let ids: Vec<_> = started.iter().map(|agent| agent["id"].clone()).collect();
            Ok(if is_group { json!({"ids": ids, "agents": started}) } else { started.remove(0) })
        })
        .await
    }
}

impl SpawnAgent {
    fn members(self) -> Result<Vec<Member>> {
        let shared = Member { assignment: self.shared, jail: self.jail };
        match (shared.assignment.task.is_some(), self.tasks.is_empty()) {
            (true, true) => Ok(vec![shared]),
            (false, false) => Ok(self.tasks.into_iter().map(|it| it.or(&shared)).collect()),
            _ => Err(Error::bad_input(
                "exactly one of `task` and `tasks` is needed",
                r#"write {"task": "..."}, or {"tasks": [{"task": "..."}, {"task": "..."}]}"#,
            )),
        }
    }
}

impl Member {
    fn or(self, shared: &Self) -> Self {
        let (own, common) = (self.assignment, shared.assignment.clone());
        let assignment = Assignment {
            task: own.task,
            with: own.with.or(common.with),
            role: own.role.or(common.role),
            model: own.model.or(common.model),
            effort: own.effort.or(common.effort),
            output_schema: own.output_schema.or(common.output_schema),
        };
        Self { assignment, jail: self.jail.or(shared.jail.clone()) }
    }

    fn check(self, call: &Call, nicknames: &[String]) -> Result<(AgentRecord, Turn)> {
        let (Assignment { task, with, role, model, effort, output_schema }, Ids(from)) =
            (self.assignment, &self.jail.from);
        let brief = AgentSpec {
            task: task.unwrap_or_default(),
            output_schema: output_schema.map(Value::Object),
            from: call.runs(from)?,
            wish: self.jail.wish(),
            with,
            role,
            model,
            effort,
        };
        let (turn, outline) = Turn::check(&call.server, &call.ceiling, &brief, &brief.task)?;
        Ok((AgentRecord::new(brief, outline, nicknames), turn))
    }
}

fn check_all(call: &Call, members: Vec<Member>) -> Result<Vec<(AgentRecord, Turn)>> {
    let (mut nicknames, is_group) = (call.server.agents.nicknames(), members.len() > 1);
    let check = |(index, member): (usize, Member)| {
        let (agent, turn) = member.check(call, &nicknames).map_err(|mut error| {
            if is_group {
                error.message = format!("task {}: {}; none started", index + 1, error.message);
            }
            error
        })?;
        nicknames.push(agent.nickname.clone());
        Ok((agent, turn))
    };
    members.into_iter().enumerate().map(check).collect()
}
