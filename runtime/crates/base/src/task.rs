//! What is stored of an agent's task, beside its run.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The task that a run was for. Its text comes from the agent, or from whoever started it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TaskRecord {
    /// The tasks of one command share this id. `wait` and `stop` take it in place of their runs.
    pub group: Option<String>,
    pub role: Option<String>,
    pub phase: Phase,
    /// The agent's final message. A list of runs has only its start.
    pub answer: String,
    /// The id that resumes the conversation.
    pub session: Option<String>,
    pub tokens: u64,
    /// Why the task failed: in its turn, its check or its merge.
    pub error: Option<String>,
}

/// How far a task has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Phase {
    #[default]
    Queued,
    Running,
    /// `--verify` is running on its work.
    Checking,
    /// Under `--apply`, it waits for the other tasks, or is being merged with them.
    Merging,
    Done,
}

impl std::fmt::Display for Phase {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}
