use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most that an event keeps of a command, its output or an error.
const MAX_DETAIL_BYTES: usize = 8 << 10;

/// What an agent is doing. Its text comes from the child: escape it before it reaches a terminal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Event {
    /// The conversation is open, under the id that resumes it.
    Session { id: String },
    /// The agent said something.
    Message { text: String },
    /// The agent started a command.
    Command { command: String },
    /// A command ended. A long output keeps only its end.
    CommandEnded { command: String, exit_code: Option<i32>, output: String },
    /// The agent patched these files.
    Edit { paths: Vec<String> },
    /// The agent called another tool, such as one of an MCP server or a web search.
    Tool { name: String },
    /// The agent's own count for this turn so far. The result has the gateway's.
    Tokens { total: u64 },
    /// Something went wrong that does not end the turn, such as a request that is tried again.
    Warning { message: String },
}

impl Event {
    /// One short line on what the agent is now doing, if this event changes that.
    pub fn action(&self) -> Option<String> {
        const MAX_CHARACTERS: usize = 120;
        if matches!(self, Self::Session { .. } | Self::CommandEnded { .. } | Self::Tokens { .. }) {
            return None;
        }
        Some(self.to_string().lines().next()?.chars().take(MAX_CHARACTERS).collect())
    }
}

/// The event as it stands in the run's log.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Session { id } => write!(f, "session: {id}"),
            Self::Message { text } => write!(f, "agent: {text}"),
            Self::Command { command } => write!(f, "$ {command}"),
            Self::CommandEnded { exit_code, output, .. } => {
                output.lines().try_for_each(|line| writeln!(f, "  {line}"))?;
                match exit_code {
                    Some(code) => write!(f, "  (exit {code})"),
                    None => write!(f, "  (ended)"),
                }
            }
            Self::Edit { paths } => write!(f, "edit: {}", paths.join(", ")),
            Self::Tool { name } => write!(f, "tool: {name}"),
            Self::Tokens { total } => write!(f, "tokens: {total}"),
            Self::Warning { message } => write!(f, "warning: {message}"),
        }
    }
}

pub(crate) fn start_of(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned()
}

pub(crate) fn end_of(text: &str) -> String {
    match text.ceil_char_boundary(text.len().saturating_sub(MAX_DETAIL_BYTES)) {
        0 => text.to_owned(),
        cut => format!("[{cut} bytes left out]\n{}", &text[cut..]),
    }
}
