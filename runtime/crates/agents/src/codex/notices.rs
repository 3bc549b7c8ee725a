//! What `codex app-server` says of a turn, as far as that is read.
//!
//! It is a child's output. Each type names only the fields that are used, so that the rest of a
//! line costs no memory.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::app_server::Failure;
use crate::event::{Event, end_of, start_of};

/// Stands for the exit code of a command that never started.
const NOT_STARTED: i32 = -1;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Opened {
    pub thread: Thread,
    pub sandbox: Option<Sandbox>,
    pub model_provider: Option<String>,
}

#[derive(Default, Deserialize)]
pub(super) struct Thread {
    pub id: String,
}

#[derive(Deserialize)]
pub(super) struct Sandbox {
    pub r#type: String,
}

/// The parameters of any notification about a turn.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Notice {
    pub thread_id: String,
    pub turn_id: Option<String>,
    pub turn: Option<Turn>,
    pub item: Option<Item>,
    pub token_usage: Option<TokenUsage>,
    pub error: Option<Failure>,
    pub will_retry: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct Turn {
    pub id: String,
    pub status: String,
    pub error: Option<Failure>,
}

#[derive(Deserialize)]
pub(super) struct TokenUsage {
    pub last: TokenCount,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct TokenCount {
    pub total_tokens: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Item {
    r#type: String,
    text: Option<String>,
    command: Option<String>,
    aggregated_output: Option<String>,
    exit_code: Option<i32>,
    process_id: Option<IgnoredAny>,
    status: Option<String>,
    changes: Option<Vec<FileChange>>,
    server: Option<String>,
    tool: Option<String>,
}

#[derive(Deserialize)]
struct FileChange {
    path: String,
}

impl Item {
    pub fn started(self) -> Option<Event> {
        Some(match self.r#type.as_str() {
            "commandExecution" => Event::Command { command: script(&self.command?) },
            "mcpToolCall" => {
                Event::Tool { name: start_of(&format!("{}.{}", self.server?, self.tool?)) }
            }
            "webSearch" => Event::Tool { name: "web search".into() },
            _ => return None,
        })
    }

    /// Why a command did not start.
    pub fn start_failure(&self) -> Option<&str> {
        let never_ran = self.exit_code == Some(NOT_STARTED) && self.process_id.is_none();
        self.aggregated_output.as_deref().filter(|_| never_ran)
    }

    pub fn completed(self) -> Option<Event> {
        Some(match self.r#type.as_str() {
            "agentMessage" => Event::Message { text: self.text? },
            "commandExecution" => Event::CommandEnded {
                command: script(&self.command?),
                exit_code: self.exit_code.filter(|&code| code != NOT_STARTED),
                output: end_of(&self.aggregated_output.unwrap_or_default()),
            },
            "fileChange" if self.status? == "completed" => Event::Edit {
                paths: self.changes?.iter().map(|file| start_of(&file.path)).collect(),
            },
            _ => return None,
        })
    }
}

/// `/bin/bash -lc 'make test'` as `make test`.
fn script(command: &str) -> String {
    let command = start_of(command);
    match shlex::split(&command).as_deref() {
        Some([_shell, flag, script]) if flag == "-c" || flag == "-lc" => script.clone(),
        _ => command,
    }
}
