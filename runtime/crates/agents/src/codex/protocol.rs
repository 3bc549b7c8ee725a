//! The lines that `codex app-server` prints, as far as the driver reads them.
//!
//! They are a child's output. Each type names only the fields that are used, so that the rest of a
//! line costs no memory.

use std::io::{self, BufRead, Read};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::Event;

pub(super) const MAX_LINE_BYTES: usize = 16 << 20;
/// The most that an event keeps of a command, its output or an error.
const MAX_DETAIL_BYTES: usize = 8 << 10;

/// Reads the next line into `line`, up to [`MAX_LINE_BYTES`], and drops the rest of it. Returns its
/// whole length, which is 0 at the end.
pub(super) fn read_line(source: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    line.clear();
    let kept = source.take(MAX_LINE_BYTES as u64).read_until(b'\n', line)?;
    let is_cut = kept == MAX_LINE_BYTES && !line.ends_with(b"\n");
    Ok(kept + if is_cut { source.skip_until(b'\n')? } else { 0 })
}

/// A request, a reply or a notification.
#[derive(Deserialize)]
pub(super) struct Message<'a> {
    #[serde(borrow)]
    pub id: Option<&'a RawValue>,
    pub method: Option<String>,
    #[serde(borrow)]
    pub params: Option<&'a RawValue>,
    #[serde(borrow)]
    pub result: Option<&'a RawValue>,
    pub error: Option<Failure>,
}

pub(super) fn decode<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Failure {
    message: String,
    codex_error_info: Option<Box<RawValue>>,
}

impl Failure {
    /// Codex passes a provider's refusal on as the JSON that it came in.
    pub fn message(&self) -> String {
        #[derive(Deserialize)]
        struct Refusal {
            error: Failure,
        }
        let inner = serde_json::from_str(&self.message).map(|Refusal { error }| error.message);
        start(inner.as_deref().unwrap_or(&self.message))
    }

    pub fn is_out_of_quota(&self) -> bool {
        let kind: String = decode(self.codex_error_info.as_deref()).unwrap_or_default();
        kind == "usageLimitExceeded" || kind.ends_with("SpendLimitExceeded")
    }
}

#[derive(Deserialize)]
pub(super) struct Opened {
    pub thread: Thread,
}

#[derive(Deserialize)]
pub(super) struct Thread {
    pub id: String,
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
                Event::Tool { name: start(&format!("{}.{}", self.server?, self.tool?)) }
            }
            "webSearch" => Event::Tool { name: "web search".into() },
            _ => return None,
        })
    }

    pub fn completed(self) -> Option<Event> {
        Some(match self.r#type.as_str() {
            "agentMessage" => Event::Message { text: self.text? },
            "commandExecution" => Event::CommandEnded {
                command: script(&self.command?),
                exit_code: self.exit_code,
                output: end(&self.aggregated_output.unwrap_or_default()),
            },
            "fileChange" if self.status? == "completed" => {
                Event::Edit { paths: self.changes?.iter().map(|file| start(&file.path)).collect() }
            }
            _ => return None,
        })
    }
}

/// `/bin/bash -lc 'make test'` as `make test`.
fn script(command: &str) -> String {
    let command = start(command);
    match shlex::split(&command).as_deref() {
        Some([_shell, flag, script]) if flag == "-c" || flag == "-lc" => script.clone(),
        _ => command,
    }
}

fn start(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_DETAIL_BYTES)].to_owned()
}

pub(super) fn end(text: &str) -> String {
    match text.ceil_char_boundary(text.len().saturating_sub(MAX_DETAIL_BYTES)) {
        0 => text.to_owned(),
        cut => format!("[{cut} bytes left out]\n{}", &text[cut..]),
    }
}
