//! One turn with `codex app-server`, as a state machine that does no I/O.

use std::collections::HashMap;
use std::sync::mpsc::Sender;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::Event;
use super::protocol::{MAX_LINE_BYTES, Message, Notice, Opened, decode};
use super::session::is_session_id;

const MAX_STREAM_BYTES: usize = 1 << 30;
/// The most that is kept of an agent's messages, besides its last one.
const MAX_MESSAGES_BYTES: usize = 4 << 20;
/// Each question from Codex queues an answer, which it need not read.
const MAX_QUESTIONS: usize = 1000;
const MAX_ID_BYTES: usize = 128;

/// Each comes again, whole, when its item completes.
const UNWANTED: &[&str] = &[
    "item/agentMessage/delta",
    "item/commandExecution/outputDelta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "turn/diff/updated",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Completed,
    Interrupted,
    Failed(String),
    OutOfQuota(String),
}

/// Something for the turn that is under way.
pub(super) enum Input {
    /// More text, and who hears if Codex takes it.
    Steer(String, Sender<()>),
    Interrupt,
}

/// A request that Codex has yet to answer.
enum Awaited {
    Greeting,
    Thread,
    Turn,
    Input(Option<Sender<()>>),
}

pub(super) struct Conversation {
    /// Takes the lines for Codex's stdin.
    outbox: Sender<String>,
    /// The parameters of `turn/start`, but for the thread.
    opening: Value,
    resumed: Option<String>,
    awaited: HashMap<u64, Awaited>,
    requests: u64,
    /// Codex takes input only once it has announced the turn.
    early: Vec<Input>,
    turn: Option<String>,
    tokens: u64,
    questions: usize,
    bytes: usize,
    pub session: Option<String>,
    pub messages: String,
    pub last_message: String,
    pub ending: Option<Ending>,
}

impl Conversation {
    pub fn open(outbox: Sender<String>, opening: Value, resumed: Option<String>) -> Self {
        let mut conversation = Self {
            outbox,
            opening,
            resumed,
            awaited: HashMap::new(),
            requests: 0,
            early: Vec::new(),
            turn: None,
            tokens: 0,
            questions: 0,
            bytes: 0,
            session: None,
            messages: String::new(),
            last_message: String::new(),
            ending: None,
        };
        let greeting = json!({
            "clientInfo": {"name": "subjail", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {"experimentalApi": true, "optOutNotificationMethods": UNWANTED},
        });
        conversation.request("initialize", greeting, Awaited::Greeting);
        conversation
    }

    pub fn give(&mut self, input: Input) {
        let (None, Some(turn)) = (&self.ending, &self.turn) else {
            self.early.extend(self.ending.is_none().then_some(input));
            return;
        };
        let thread = &self.session;
        match input {
            Input::Steer(text, taken) => {
                let input = [json!({"type": "text", "text": text})];
                let params = json!({"threadId": thread, "expectedTurnId": turn, "input": input});
                self.request("turn/steer", params, Awaited::Input(Some(taken)));
            }
            Input::Interrupt => {
                let params = json!({"threadId": thread, "turnId": turn});
                self.request("turn/interrupt", params, Awaited::Input(None));
            }
        }
    }

    /// Takes the start of a line that is `length` bytes long. What makes no sense is skipped.
    pub fn receive(&mut self, line: &[u8], length: usize) -> Option<Event> {
        self.bytes = self.bytes.saturating_add(length);
        if self.ending.is_some() {
            return None;
        }
        if self.bytes > MAX_STREAM_BYTES {
            return self.fail("Codex printed more than 1 GiB in one turn");
        }
        if length > MAX_LINE_BYTES {
            // The turn can go on without an item, such as the echo of a large image.
            let is_item = line.starts_with(br#"{"method":"item/"#);
            return if is_item { None } else { self.fail("Codex printed a line above 16 MiB") };
        }
        let message: Message = serde_json::from_slice(line).ok()?;
        match (message.id, message.method.as_deref()) {
            (Some(id), Some(_)) => self.decline(id),
            (Some(id), None) => self.take_reply(id.get().parse().ok()?, &message),
            (None, method) => self.take_notice(method?, decode(message.params)?),
        }
    }

    /// Ends the turn, unless it has ended, and lets go of all who wait on it.
    pub fn end(&mut self, ending: Ending) {
        self.ending.get_or_insert(ending);
        self.awaited.clear();
        self.early.clear();
    }

    fn take_reply(&mut self, id: u64, reply: &Message) -> Option<Event> {
        match (self.awaited.remove(&id)?, &reply.error) {
            (Awaited::Input(taken), None) => taken?.send(()).ok()?,
            (Awaited::Input(_), Some(_)) | (Awaited::Turn, None) => {}
            (_, Some(error)) => self.end(Ending::Failed(error.message())),
            (Awaited::Greeting, None) => self.open_thread(),
            (Awaited::Thread, None) => return self.start_turn(decode(reply.result)),
        }
        None
    }

    /// It names no `cwd`, because Codex would then trust the project's own configuration.
    fn open_thread(&mut self) {
        self.send(&json!({"method": "initialized"}));
        let (method, params) = match &self.resumed {
            Some(id) => ("thread/resume", json!({"threadId": id, "excludeTurns": true})),
            None => ("thread/start", json!({})),
        };
        self.request(method, params, Awaited::Thread);
    }

    fn start_turn(&mut self, opened: Option<Opened>) -> Option<Event> {
        let is_expected = |id: &String| {
            is_session_id(id) && self.resumed.as_ref().is_none_or(|asked| asked == id)
        };
        let Some(id) = opened.map(|opened| opened.thread.id).filter(is_expected) else {
            return self.fail("Codex did not open the session that it was asked for");
        };
        let mut params = self.opening.take();
        params["threadId"] = id.clone().into();
        self.request("turn/start", params, Awaited::Turn);
        self.session = Some(id.clone());
        Some(Event::Session { id })
    }

    fn take_notice(&mut self, method: &str, notice: Notice) -> Option<Event> {
        if self.session.as_ref() != Some(&notice.thread_id) {
            return None;
        }
        let turn = notice.turn_id.as_ref().or(notice.turn.as_ref().map(|turn| &turn.id))?;
        if method == "turn/started" && self.turn.is_none() && turn.len() <= MAX_ID_BYTES {
            self.turn = Some(turn.clone());
            std::mem::take(&mut self.early).into_iter().for_each(|input| self.give(input));
        }
        // A resumed session repeats news of its earlier turns.
        if self.turn.as_ref() != Some(turn) {
            return None;
        }
        match method {
            "item/started" => notice.item?.started(),
            "item/completed" => notice.item?.completed().inspect(|event| self.remember(event)),
            "thread/tokenUsage/updated" => {
                self.tokens = self.tokens.saturating_add(notice.token_usage?.last.total_tokens);
                Some(Event::Tokens { total: self.tokens })
            }
            "error" if notice.will_retry? => {
                Some(Event::Warning { message: notice.error?.message() })
            }
            "turn/completed" => {
                let turn = notice.turn?;
                self.end(match (turn.status.as_str(), turn.error) {
                    ("completed", _) => Ending::Completed,
                    ("interrupted", _) => Ending::Interrupted,
                    (_, Some(error)) if error.is_out_of_quota() => {
                        Ending::OutOfQuota(error.message())
                    }
                    (_, Some(error)) => Ending::Failed(error.message()),
                    (_, None) => Ending::Failed("the turn failed, and Codex gave no reason".into()),
                });
                None
            }
            _ => None,
        }
    }

    fn remember(&mut self, event: &Event) {
        let Event::Message { text } = event else { return };
        if self.messages.len() < MAX_MESSAGES_BYTES {
            let gap = if self.messages.is_empty() { "" } else { "\n\n" };
            let kept = &text[..text.floor_char_boundary(MAX_MESSAGES_BYTES - self.messages.len())];
            self.messages.extend([gap, kept]);
            if kept.len() < text.len() || self.messages.len() >= MAX_MESSAGES_BYTES {
                self.messages.push_str("\n[the rest is left out]");
            }
        }
        self.last_message.clone_from(text);
    }

    /// Codex would wait for ever for the answer to a question.
    fn decline(&mut self, id: &RawValue) -> Option<Event> {
        self.questions += 1;
        if self.questions > MAX_QUESTIONS || id.get().len() > MAX_ID_BYTES {
            return self.fail("Codex keeps asking questions that nobody can answer");
        }
        let error = json!({"code": -32601, "message": "nobody can answer: decide for yourself"});
        self.send(&json!({"id": decode::<Value>(Some(id)), "error": error}));
        None
    }

    fn fail(&mut self, reason: &str) -> Option<Event> {
        self.end(Ending::Failed(reason.into()));
        None
    }

    fn request(&mut self, method: &str, params: Value, awaited: Awaited) {
        self.requests += 1;
        self.awaited.insert(self.requests, awaited);
        self.send(&json!({"id": self.requests, "method": method, "params": params}));
    }

    /// If Codex no longer reads, its run is ending, and the end of its output will say so.
    fn send(&self, message: &Value) {
        let _ = self.outbox.send(format!("{message}\n"));
    }
}

#[cfg(test)]
mod tests;
