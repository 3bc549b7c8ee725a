//! All that is known of one agent, across its turns and the server's restarts.

use std::collections::VecDeque;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use subjail_agents::{Event, Kind, Outline, TaskResult};
use subjail_base::{Error, Outcome, Result, Tokens};
use subjail_policy::Policy;

use crate::mcp::ceiling::JailArgs;
use crate::mcp::output::{Redactor, clip};
use crate::mcp::records::Record;

const MAX_TIMELINE_ENTRIES: usize = 20;
const MAX_LINE_BYTES: usize = 200;
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// For roles that suggest none.
const NICKNAMES: [&str; 16] = [
    "Alder", "Birch", "Cedar", "Elm", "Fir", "Hazel", "Holly", "Juniper", "Larch", "Maple", "Oak",
    "Pine", "Rowan", "Spruce", "Willow", "Yew",
];

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Status {
    #[default]
    Queued,
    Running,
    Completed,
    Failed,
    Interrupted,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct AgentRecord {
    pub id: String,
    pub nickname: String,
    pub brief: AgentSpec,
    /// The jail of the latest turn.
    pub policy: Policy,
    pub status: Status,
    pub is_closed: bool,
    /// Whether `wait_agent` has returned the latest result.
    pub is_reported: bool,
    /// The latest turn's run, which holds all the edits that are not applied.
    pub run: Option<String>,
    pub session: Option<String>,
    /// The final message of each turn since the agent was last reported.
    pub answers: Vec<String>,
    pub error: Option<String>,
    tokens: Tokens,
    /// What the running turn has used so far.
    turn_tokens: u64,
    timeline: VecDeque<Moment>,
}

/// What an agent was spawned with.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct AgentSpec {
    pub task: String,
    pub with: Option<Kind>,
    pub role: Option<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub output_schema: Option<Value>,
    /// Runs that the first turn starts on top of.
    pub from: Vec<String>,
    pub wish: JailArgs,
}

#[derive(Clone, Serialize, Deserialize)]
struct Moment {
    at: String,
    event: String,
}

impl Record for AgentRecord {
    const FOLDER: &'static str = "agents";
}

impl AgentRecord {
    /// `taken` are the nicknames of other agents at work.
    pub fn new(mut brief: AgentSpec, outline: Outline, taken: &[String]) -> Self {
        let mut spare = NICKNAMES;
        fastrand::shuffle(&mut spare);
        let mut candidates = outline.nicknames.iter().map(String::as_str).chain(spare);
        let nickname = candidates.find(|name| !taken.iter().any(|it| it == name));
        let nickname: String = nickname.unwrap_or(spare[0]).chars().take(32).collect();
        let stem = nickname.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "");
        let stem = if stem.is_empty() { "agent" } else { &stem };
        let id = format!("{stem}-{:08x}", fastrand::u32(..));
        brief.with = Some(outline.kind);
        brief.wish.cwd = Some(outline.policy.workspace.clone());
        brief.wish.sandbox = outline.policy.mode;
        Self { id, nickname, brief, policy: outline.policy, ..Self::default() }
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.status, Status::Queued | Status::Running)
    }

    pub(super) fn has_spent_tokens(&self) -> bool {
        self.tokens.total() > 0
    }

    /// The run to review or to build on.
    pub fn finished_run(&self) -> Result<String> {
        let (state, fix) = match &self.run {
            _ if self.is_busy() => ("is still at work", "call `wait_agent` or `close_agent` first"),
            None => ("never started, and has no changes", "`wait_agent` tells why"),
            Some(run) => return Ok(run.clone()),
        };
        Err(Error::bad_input(format!("agent `{}` {state}", self.id), fix))
    }

    /// The latest entry of the timeline.
    pub fn activity(&self) -> &str {
        self.timeline.back().map_or("", |moment| &moment.event)
    }

    pub(super) fn note(&mut self, event: &str) {
        let at = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        if self.timeline.len() == MAX_TIMELINE_ENTRIES {
            self.timeline.pop_front();
        }
        self.timeline.push_back(Moment { at, event: first_line(event) });
    }

    pub(super) fn observe(&mut self, event: &Event, redactor: &Redactor) {
        match event {
            Event::Session { id } => self.session = Some(id.clone()),
            Event::Tokens { total } => self.turn_tokens = *total,
            Event::CommandEnded { .. } => {}
            // Before it is cut, while a secret can still be told.
            _ => self.note(&redactor.text(event.to_string())),
        }
    }

    pub(super) fn conclude(&mut self, result: TaskResult) -> Status {
        self.tokens += result.tokens;
        self.turn_tokens = 0;
        self.error = result.error;
        self.answers.retain(|answer| !answer.is_empty());
        self.answers.push(clip(&result.final_message, MAX_ANSWER_BYTES));
        let outcome = result.run.and_then(|run| run.outcome);
        let (status, word) = match result.success {
            true => (Status::Completed, "completed"),
            _ if result.interrupted || outcome == Some(Outcome::Cancelled) => {
                (Status::Interrupted, "interrupted")
            }
            _ => (Status::Failed, "failed"),
        };
        self.note(word);
        status
    }

    /// What every result says of an agent.
    pub fn summary(&self) -> Value {
        let is_closed = self.is_closed && !self.is_busy();
        json!({
            "id": self.id,
            "nickname": self.nickname,
            "role": self.brief.role.as_deref().unwrap_or("default"),
            "status": if is_closed { json!("closed") } else { json!(self.status) },
            "sandbox": self.policy.mode,
            "cwd": self.policy.workspace,
            "tokens": self.tokens.total().saturating_add(self.turn_tokens),
        })
    }

    pub fn listing(&self, redactor: &Redactor, moments: usize) -> Value {
        let mut listing = self.summary();
        listing["task"] = first_line(&redactor.text(self.brief.task.clone())).into();
        let latest = self.timeline.iter().skip(self.timeline.len().saturating_sub(moments));
        listing["timeline"] = json!(latest.collect::<Vec<_>>());
        listing
    }
}

fn first_line(text: &str) -> String {
    let line = text.trim_start().lines().next().unwrap_or_default();
    line[..line.floor_char_boundary(MAX_LINE_BYTES)].to_owned()
}
