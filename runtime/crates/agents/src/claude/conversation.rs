//! One turn with `claude --print`, in its stream of JSON lines.
//!
//! They are a child's output. Each type names only the fields that are used, so that the rest of a
//! line costs no memory.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::dialect::Usage;
use crate::conversation::{Ending, Input, MAX_ID_BYTES, Opening, Protocol, Transcript, decode};
use crate::event::{Event, end_of, start_of};

/// The most tool calls that are followed at once.
const MAX_CALLS: usize = 256;

#[derive(Default)]
pub(super) struct StreamTurn {
    resumed: Option<String>,
    /// The ids of steering messages that Claude Code has yet to take up.
    steering: Vec<String>,
    is_interrupted: bool,
    calls: HashMap<String, Call>,
    /// Each block of a message comes on a line of its own, with the whole message's usage.
    counted_message: String,
    tokens: u64,
}

enum Call {
    Command(String),
    Edit(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line<'a> {
    r#type: String,
    subtype: String,
    uuid: String,
    session_id: String,
    request_id: String,
    #[serde(rename = "permissionMode")]
    permission_mode: Option<String>,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    /// Marks a message that only reports a failed request, or says why one is tried again.
    #[serde(borrow)]
    error: Option<&'a RawValue>,
    is_error: Option<bool>,
    result: Option<String>,
    errors: Vec<String>,
    #[serde(borrow)]
    structured_output: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<String>,
    usage: Option<Usage>,
    #[serde(borrow)]
    content: Vec<Block<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Block<'a> {
    r#type: String,
    text: String,
    id: String,
    name: String,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    tool_use_id: String,
    is_error: bool,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Arguments {
    command: Option<String>,
    #[serde(alias = "notebook_path")]
    file_path: Option<String>,
}

impl Protocol for StreamTurn {
    fn give(&mut self, input: Input, transcript: &mut Transcript) {
        match input {
            Input::Steer(text, taken) => {
                let digits = format!("{:032x}", fastrand::u128(..));
                let parts = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]);
                let mut message = user_message(Vec::new(), &text);
                message["uuid"] = parts.join("-").into();
                transcript.send(&message);
                self.steering.push(parts.join("-"));
                let _ = taken.send(());
            }
            Input::Interrupt => {
                self.is_interrupted = true;
                let request = json!({"subtype": "interrupt"});
                transcript.send(
                    &json!({"type": "control_request", "request_id": "stop", "request": request}),
                );
            }
        }
    }

    fn receive(&mut self, line: &[u8], transcript: &mut Transcript) {
        let Ok(line) = serde_json::from_slice::<Line>(line) else { return };
        let error = decode::<String>(line.error);
        match (line.r#type.as_str(), line.subtype.as_str()) {
            ("system", "init") => self.begin(&line, transcript),
            ("system", "api_retry") => {
                let message =
                    format!("trying again after {}", start_of(&error.unwrap_or_default()));
                transcript.record(Event::Warning { message });
            }
            ("assistant", _) if error.as_deref() == Some("billing_error") => {
                let blocks = decode::<Message>(line.message).map(|message| message.content);
                let said = blocks.unwrap_or_default().pop().unwrap_or_default().text;
                transcript.end(Ending::OutOfQuota(start_of(&said)));
            }
            ("assistant", _) if error.is_some() => {}
            ("assistant" | "user", _) => {
                self.steering.retain(|id| *id != line.uuid);
                if let Some(message) = decode(line.message) {
                    self.take_message(message, line.r#type == "assistant", transcript);
                }
            }
            ("control_request", _) => {
                let error = "nobody can answer: decide for yourself";
                let response =
                    json!({"subtype": "error", "request_id": line.request_id, "error": error});
                let refusal = json!({"type": "control_response", "response": response});
                transcript.decline(&line.request_id, &refusal);
            }
            ("result", _) => self.finish(line, transcript),
            _ => {}
        }
    }

    fn can_skip(&self, start: &[u8]) -> bool {
        start.starts_with(br#"{"type":"user""#)
    }
}

impl StreamTurn {
    pub fn open(opening: &Opening, transcript: &mut Transcript) -> Self {
        let images = opening.images.iter().map(|image| {
            let source =
                json!({"type": "base64", "media_type": image.media_type, "data": image.base64});
            json!({"type": "image", "source": source})
        });
        transcript.send(&user_message(images.collect(), opening.prompt));
        Self { resumed: opening.agent.session.clone(), ..Self::default() }
    }

    fn begin(&mut self, line: &Line, transcript: &mut Transcript) {
        if transcript.session.is_none() {
            transcript.open_session(&line.session_id, self.resumed.as_deref());
        }
        if line.permission_mode.as_ref().is_some_and(|mode| mode != "bypassPermissions") {
            transcript.fail(
                "is set to ask for approvals, which nobody can give; check \
                 `disableBypassPermissionsMode` in the project's settings and in your own",
            );
        }
    }

    fn take_message(&mut self, message: Message, is_the_agents: bool, transcript: &mut Transcript) {
        if let (Some(id), Some(usage)) = (message.id, message.usage)
            && id != self.counted_message
        {
            self.counted_message = id;
            self.tokens = self.tokens.saturating_add(usage.tokens().total());
            transcript.record(Event::Tokens { total: self.tokens });
        }
        for block in message.content {
            let event = match block.r#type.as_str() {
                "text" if is_the_agents => Some(Event::Message { text: block.text }),
                "tool_use" => self.start_call(block),
                "tool_result" => self.end_call(&block, transcript),
                _ => None,
            };
            event.into_iter().for_each(|event| transcript.record(event));
        }
    }

    fn start_call(&mut self, block: Block) -> Option<Event> {
        let Arguments { command, file_path } = decode(block.input).unwrap_or_default();
        let (call, event) = match block.name.as_str() {
            "Bash" => {
                let command = start_of(&command?);
                (Call::Command(command.clone()), Some(Event::Command { command }))
            }
            "Edit" | "Write" | "NotebookEdit" => (Call::Edit(start_of(&file_path?)), None),
            "StructuredOutput" => return None,
            name => return Some(Event::Tool { name: start_of(name) }),
        };
        if self.calls.len() < MAX_CALLS && block.id.len() <= MAX_ID_BYTES {
            self.calls.insert(block.id, call);
        }
        event
    }

    fn end_call(&mut self, block: &Block, transcript: &mut Transcript) -> Option<Event> {
        let command = match self.calls.remove(&block.tool_use_id)? {
            Call::Edit(path) => {
                return (!block.is_error).then(|| Event::Edit { paths: vec![path] });
            }
            Call::Command(command) => command,
        };
        let parts = || decode::<Vec<Block>>(block.content).unwrap_or_default();
        let text: String = decode(block.content)
            .unwrap_or_else(|| parts().into_iter().map(|part| part.text).collect());
        // The stream has an exit code only in the text that the model is given.
        let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
        let (exit_code, output) = match first.strip_prefix("Exit code ") {
            _ if !block.is_error => (Some(0), text.as_str()),
            Some(code) => (code.parse().ok(), rest),
            None => (None, text.as_str()),
        };
        let was_turned_down =
            text.starts_with("<tool_use_error>") || text.starts_with("Permission");
        if exit_code.is_none() && !was_turned_down {
            transcript.cannot_start_command(output);
        }
        Some(Event::CommandEnded { command, exit_code, output: end_of(output) })
    }

    /// A failed request keeps the subtype `success`, so only `is_error` tells.
    fn finish(&mut self, line: Line, transcript: &mut Transcript) {
        let has_failed = line.is_error != Some(false) || line.subtype != "success";
        if self.is_interrupted && (has_failed || !self.steering.is_empty()) {
            transcript.end(Ending::Interrupted);
        } else if has_failed {
            let reason = line.result.filter(|it| !it.is_empty()).unwrap_or(line.errors.join("; "));
            match reason.is_empty() {
                true => transcript.fail(&format!("ended with `{}`", start_of(&line.subtype))),
                false => transcript.end(Ending::Failed(start_of(&reason))),
            }
        } else if self.steering.is_empty() {
            // A message that came during the last answer starts one more round, with its own result.
            if let Some(output) = line.structured_output {
                transcript.record(Event::Message { text: output.get().to_owned() });
            }
            transcript.end(Ending::Completed);
        }
    }
}

/// Text that starts with a slash would be run as one of Claude Code's own commands.
fn user_message(mut content: Vec<serde_json::Value>, text: &str) -> serde_json::Value {
    let gap = if text.starts_with('/') { " " } else { "" };
    content.push(json!({"type": "text", "text": format!("{gap}{text}")}));
    json!({"type": "user", "message": {"role": "user", "content": content}})
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::agent::Agent;
    use crate::conversation::Conversation;
    use crate::kind::Kind;

    const SUCCESS: usize = 4;

    fn lines() -> [serde_json::Value; 6] {
        let call =
            json!({"type": "tool_use", "id": "c", "name": "Bash", "input": {"command": "é"}});
        let failed = json!({"type": "tool_result", "tool_use_id": "c", "is_error": true, "content": "Exit code 3"});
        [
            json!({"type": "system", "subtype": "init", "session_id": "01a2d5d9-07af-72e0-9af0-1b507ad3968c"}),
            json!({"type": "assistant", "message": {"id": "m", "content": [call]}}),
            json!({"type": "user", "message": {"content": [failed]}}),
            json!({"type": "control_request", "request_id": "q"}),
            json!({"type": "result", "subtype": "success", "is_error": false}),
            json!({"type": "result", "subtype": "success", "is_error": true}),
        ]
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), cases: 500, failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_mangled_stream_yields_no_false_success(
            order in prop::collection::vec(0..6usize, 1..12),
            edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..6),
        ) {
            let mut output: Vec<_> = order.iter().flat_map(|&at| format!("{}\n", lines()[at]).into_bytes()).collect();
            edits.into_iter().for_each(|(at, byte)| *at.get_mut(&mut output) = byte);
            let (outbox, _sent) = std::sync::mpsc::channel();
            let opening = Opening { prompt: "task", images: &[], schema: None, agent: &Agent::default() };
            let mut turn = Conversation::open(Kind::Claude, outbox, |it| Box::new(StreamTurn::open(&opening, it)));
            for line in output.split(|&byte| byte == b'\n') {
                turn.receive(line, line.len());
            }
            prop_assert!(turn.transcript.ending != Some(Ending::Completed) || order.contains(&SUCCESS));
        }
    }
}
