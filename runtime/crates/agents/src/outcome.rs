//! What a task would get, and what came of it.

use std::num::NonZeroUsize;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use subjail_base::{Report, Tokens};
use subjail_policy::Policy;

use crate::kind::Kind;
use crate::session::Session;

/// What a task would get if it started now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outline {
    pub kind: Kind,
    /// Its policy, after its role has lowered the mode.
    pub policy: Policy,
    pub role: Option<String>,
    /// The names that its role suggests for agents.
    pub nicknames: Vec<String>,
    /// The session that it resumes.
    pub session: Option<Session>,
    /// How many agents the user's settings for this one allow at once.
    pub max_threads: Option<NonZeroUsize>,
}

/// What came of a task. All its text comes from the child.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TaskResult {
    pub task: String,
    /// Whether the turn completed, with an answer that fits the output schema if there is one.
    pub success: bool,
    /// The id that resumes the conversation.
    #[serde(rename = "SESSION_ID")]
    pub session: Option<String>,
    /// Everything that the agent said in this turn.
    pub agent_messages: String,
    pub final_message: String,
    /// The final message as JSON, if it fits the task's output schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The turn was cut short by [`Handle::interrupt`](crate::Handle::interrupt).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    /// The provider's quota is spent, so other tasks would fail too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub out_of_quota: bool,
    /// This turn's tokens, as the gateway counted them.
    pub tokens: Tokens,
    /// `null` if no jail started.
    pub run: Option<Report>,
}

impl TaskResult {
    /// The result of a task that never started.
    pub fn not_started(task: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { task: task.into(), error: Some(reason.into()), ..Self::default() }
    }

    #[doc(hidden)]
    pub fn fail(&mut self, reason: String) {
        (self.success, self.error) = (false, Some(reason));
    }
}
