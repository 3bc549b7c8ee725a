//! One turn with an agent, as a state machine that does no I/O. A [`Protocol`] speaks the agent's
//! own language, and writes what it learns to a [`Transcript`].

use std::io::{self, BufRead, Read};
use std::sync::mpsc::Sender;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::agent::Agent;
use crate::event::{Event, start_of};
use crate::inputs::{Image, Schema};
use crate::kind::Kind;

pub(crate) const MAX_LINE_BYTES: usize = 16 << 20;
const MAX_STREAM_BYTES: usize = 1 << 30;
/// The most that is kept of an agent's messages, besides its last one.
pub(crate) const MAX_MESSAGES_BYTES: usize = 4 << 20;
/// Each question from an agent queues an answer, which it need not read.
pub(crate) const MAX_QUESTIONS: usize = 1000;
pub(crate) const MAX_ID_BYTES: usize = 128;

/// What a turn starts with.
pub(crate) struct Opening<'a> {
    pub prompt: &'a str,
    pub images: &'a [Image],
    pub schema: Option<&'a Schema>,
    /// Its `session`, if it has one, is an id.
    pub agent: &'a Agent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Completed,
    Interrupted,
    Failed(String),
    OutOfQuota(String),
}

/// Something for the turn that is under way.
pub(crate) enum Input {
    /// More text, and who hears if the agent takes it.
    Steer(String, Sender<()>),
    Interrupt,
}

/// One agent's language. It is dropped when the turn ends, which lets go of all who wait on it.
pub(crate) trait Protocol: Send {
    fn give(&mut self, input: Input, transcript: &mut Transcript);

    /// Takes one line of the agent's stdout. What makes no sense is skipped.
    fn receive(&mut self, line: &[u8], transcript: &mut Transcript);

    /// Whether the turn can go on without an overlong line that starts so, such as an image's echo.
    fn can_skip(&self, start: &[u8]) -> bool;

    /// Takes one line of the agent's stderr.
    fn receive_log(&mut self, _line: &str, _transcript: &mut Transcript) {}
}

/// What is known of a turn so far.
pub(crate) struct Transcript {
    kind: Kind,
    /// Takes the lines for the agent's stdin.
    outbox: Sender<String>,
    /// Those that the caller has yet to hear of.
    events: Vec<Event>,
    questions: usize,
    has_run_a_command: bool,
    /// Why a command did not even start.
    start_failure: Option<String>,
    pub session: Option<String>,
    pub messages: String,
    pub last_message: String,
    pub ending: Option<Ending>,
}

impl Transcript {
    /// If the agent no longer reads, its run is ending, and the end of its output will say so.
    pub fn send(&self, message: &Value) {
        let _ = self.outbox.send(format!("{message}\n"));
    }

    /// Sends the `refusal` of a question, for whose answer the agent would wait for ever.
    pub fn decline(&mut self, id: &str, refusal: &Value) {
        self.questions += 1;
        if self.questions > MAX_QUESTIONS || id.len() > MAX_ID_BYTES {
            return self.fail("keeps asking questions that nobody can answer");
        }
        self.send(refusal);
    }

    /// Takes `id` as the session, unless it is not one or another was to be `resumed`.
    pub fn open_session(&mut self, id: &str, resumed: Option<&str>) {
        if !is_session_id(id) || resumed.is_some_and(|asked| asked != id) {
            return self.fail("did not open the session that it was asked for");
        }
        self.session = Some(id.to_owned());
        self.events.push(Event::Session { id: id.to_owned() });
    }

    pub fn record(&mut self, event: Event) {
        match &event {
            Event::Message { text } => self.remember(text),
            Event::CommandEnded { exit_code: Some(_), .. } => self.has_run_a_command = true,
            _ => {}
        }
        self.events.push(event);
    }

    /// Notes that a command did not start. If none does, the turn is no success.
    pub fn cannot_start_command(&mut self, cause: &str) {
        self.start_failure = Some(start_of(cause.trim()));
    }

    /// Ends the turn, unless it has ended.
    pub fn end(&mut self, ending: Ending) {
        match self.start_failure.take().filter(|_| !self.has_run_a_command) {
            Some(cause) if ending == Ending::Completed => {
                self.fail(&format!("could not run its commands: {cause}"));
            }
            _ => drop(self.ending.get_or_insert(ending)),
        }
    }

    /// Ends the turn with a sentence that starts with the agent's name.
    pub fn fail(&mut self, what_it_did: &str) {
        self.ending.get_or_insert(Ending::Failed(format!("{} {what_it_did}", self.kind.title())));
    }

    fn remember(&mut self, text: &str) {
        if self.messages.len() < MAX_MESSAGES_BYTES {
            let gap = if self.messages.is_empty() { "" } else { "\n\n" };
            let kept = &text[..text.floor_char_boundary(MAX_MESSAGES_BYTES - self.messages.len())];
            self.messages.extend([gap, kept]);
            if kept.len() < text.len() || self.messages.len() >= MAX_MESSAGES_BYTES {
                self.messages.push_str("\n[the rest is left out]");
            }
        }
        text.clone_into(&mut self.last_message);
    }
}

pub(crate) struct Conversation {
    /// `None` once the turn has ended.
    protocol: Option<Box<dyn Protocol>>,
    bytes: usize,
    pub transcript: Transcript,
}

impl Conversation {
    pub fn open(
        kind: Kind,
        outbox: Sender<String>,
        begin: impl FnOnce(&mut Transcript) -> Box<dyn Protocol>,
    ) -> Self {
        let mut transcript = Transcript {
            kind,
            outbox,
            events: Vec::new(),
            questions: 0,
            has_run_a_command: false,
            start_failure: None,
            session: None,
            messages: String::new(),
            last_message: String::new(),
            ending: None,
        };
        Self { protocol: Some(begin(&mut transcript)), bytes: 0, transcript }
    }

    pub fn give(&mut self, input: Input) {
        self.step(|protocol, transcript| protocol.give(input, transcript));
    }

    /// Takes the start of a line that is `length` bytes long.
    pub fn receive(&mut self, line: &[u8], length: usize) -> Vec<Event> {
        self.bytes = self.bytes.saturating_add(length);
        let is_flood = self.bytes > MAX_STREAM_BYTES;
        self.step(|protocol, transcript| {
            if is_flood {
                transcript.fail("printed more than 1 GiB in one turn");
            } else if length <= MAX_LINE_BYTES {
                protocol.receive(line, transcript);
            } else if !protocol.can_skip(line) {
                transcript.fail("printed a line above 16 MiB");
            }
        });
        std::mem::take(&mut self.transcript.events)
    }

    pub fn receive_log(&mut self, line: &str) {
        self.step(|protocol, transcript| protocol.receive_log(line, transcript));
    }

    pub fn abandon(&mut self) {
        self.step(|_, transcript| transcript.end(Ending::Interrupted));
    }

    fn step(&mut self, step: impl FnOnce(&mut dyn Protocol, &mut Transcript)) {
        if let Some(protocol) = &mut self.protocol {
            step(&mut **protocol, &mut self.transcript);
        }
        self.protocol.take_if(|_| self.transcript.ending.is_some());
    }
}

/// Reads the next line into `line`, up to [`MAX_LINE_BYTES`], and drops the rest of it. Returns its
/// whole length, which is 0 at the end.
pub(crate) fn read_line(source: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    line.clear();
    let kept = source.take(MAX_LINE_BYTES as u64).read_until(b'\n', line)?;
    let is_cut = kept == MAX_LINE_BYTES && !line.ends_with(b"\n");
    Ok(kept + if is_cut { source.skip_until(b'\n')? } else { 0 })
}

/// A part of a line as a `T`, if it is there and is one.
pub(crate) fn decode<'a, T: Deserialize<'a>>(raw: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(raw?.get()).ok()
}

/// Whether `text` is a UUID. An agent may take anything else for a name, and start afresh.
pub(crate) fn is_session_id(text: &str) -> bool {
    let is_hex = |group: &str| group.bytes().all(|byte| byte.is_ascii_hexdigit());
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.split('-').all(is_hex)
}
