//! One turn with `codex app-server`.

use std::sync::mpsc::Sender;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::app_server::{Client, Failure, Incoming, initialized};
use super::notices::{Notice, Opened};
use super::settings::PROVIDER;
use crate::agent::{EFFORT, MODEL};
use crate::conversation::{Ending, Input, MAX_ID_BYTES, Opening, Protocol, Transcript, decode};
use crate::event::Event;
use crate::inputs::Schema;
use crate::kind::Kind;

/// A request that Codex has yet to answer.
enum Awaited {
    Greeting,
    Thread,
    Turn,
    Input(Option<Sender<()>>),
}

pub(super) struct AppServerTurn {
    client: Client<Awaited>,
    /// The parameters of `turn/start`, but for the thread.
    opening: Value,
    resumed: Option<String>,
    /// Codex takes input only once it has announced the turn.
    early: Vec<Input>,
    turn: Option<String>,
    tokens: u64,
}

impl Protocol for AppServerTurn {
    fn give(&mut self, input: Input, transcript: &mut Transcript) {
        let (thread, Some(turn)) = (&transcript.session, &self.turn) else {
            return self.early.push(input);
        };
        let request = match input {
            Input::Steer(text, taken) => {
                let input = [json!({"type": "text", "text": text})];
                let params = json!({"threadId": thread, "expectedTurnId": turn, "input": input});
                self.client.request("turn/steer", &params, Awaited::Input(Some(taken)))
            }
            Input::Interrupt => {
                let params = json!({"threadId": thread, "turnId": turn});
                self.client.request("turn/interrupt", &params, Awaited::Input(None))
            }
        };
        transcript.send(&request);
    }

    fn receive(&mut self, line: &[u8], transcript: &mut Transcript) {
        match self.client.read(line) {
            Some(Incoming::Question(id)) => {
                let message = "nobody can answer: decide for yourself";
                let error = json!({"code": -32601, "message": message});
                let asked = decode::<Value>(Some(id).filter(|id| id.get().len() <= MAX_ID_BYTES));
                transcript.decline(id.get(), &json!({"id": asked, "error": error}));
            }
            Some(Incoming::Reply(awaited, reply)) => self.take_reply(awaited, reply, transcript),
            Some(Incoming::Notice(method, params)) => {
                decode(params).and_then(|notice| self.take_notice(&method, notice, transcript));
            }
            None => {}
        }
    }

    fn can_skip(&self, start: &[u8]) -> bool {
        start.starts_with(br#"{"method":"item/"#)
    }

    /// Most models call their tools through a helper program. If that fails, Codex tells the model
    /// and its log, and sends no notice.
    fn receive_log(&mut self, line: &str, transcript: &mut Transcript) {
        let error = line.split_once("codex_core::tools::router").map(|(_, error)| error);
        if let Some(error) = error.filter(|error| error.contains("code-mode")) {
            transcript.cannot_start_command(error.split_once('=').map_or(error, |(_, it)| it));
        }
    }
}

impl AppServerTurn {
    pub fn open(opening: &Opening, transcript: &mut Transcript) -> Self {
        let images = opening.images.iter().map(|image| {
            let url = format!("data:{};base64,{}", image.media_type, image.base64);
            json!({"type": "image", "url": url})
        });
        let input: Vec<_> =
            images.chain([json!({"type": "text", "text": opening.prompt})]).collect();
        // A resumed session takes a new model only from here.
        let named = opening.agent.layer();
        let params = json!({
            "input": input,
            "model": named.get(MODEL),
            "effort": named.get(EFFORT),
            "outputSchema": opening.schema.map(Schema::as_json),
        });
        let (client, greeting) = Client::new(Awaited::Greeting);
        transcript.send(&greeting);
        let resumed = opening.agent.session.clone();
        Self { client, opening: params, resumed, early: Vec::new(), turn: None, tokens: 0 }
    }

    fn take_reply(
        &mut self,
        awaited: Awaited,
        reply: Result<Option<&RawValue>, Failure>,
        transcript: &mut Transcript,
    ) {
        match (awaited, reply) {
            (Awaited::Input(Some(taken)), Ok(_)) => drop(taken.send(())),
            (Awaited::Input(_), _) | (Awaited::Turn, Ok(_)) => {}
            (_, Err(error)) => transcript.end(Ending::Failed(in_users_terms(&error))),
            (Awaited::Greeting, Ok(_)) => self.open_thread(transcript),
            (Awaited::Thread, Ok(opened)) => {
                self.start_turn(decode(opened).unwrap_or_default(), transcript);
            }
        }
    }

    /// It names no `cwd`, because Codex would then trust the project's own configuration.
    fn open_thread(&mut self, transcript: &Transcript) {
        transcript.send(&initialized());
        let (method, params) = match &self.resumed {
            Some(id) => ("thread/resume", json!({"threadId": id, "excludeTurns": true})),
            None => ("thread/start", json!({})),
        };
        transcript.send(&self.client.request(method, &params, Awaited::Thread));
    }

    fn start_turn(&mut self, opened: Opened, transcript: &mut Transcript) {
        transcript.open_session(&opened.thread.id, self.resumed.as_deref());
        if opened.sandbox.is_some_and(|sandbox| sandbox.r#type != "dangerFullAccess") {
            transcript.fail(
                "is set to use its own sandbox, in which no command can start inside a jail; \
                 check /etc/codex",
            );
        } else if opened.model_provider.is_some_and(|provider| provider != PROVIDER) {
            transcript.fail("is set to use a provider past the gateway; check /etc/codex");
        }
        if transcript.ending.is_none() {
            let mut params = self.opening.take();
            params["threadId"] = opened.thread.id.into();
            transcript.send(&self.client.request("turn/start", &params, Awaited::Turn));
        }
    }

    fn take_notice(
        &mut self,
        method: &str,
        notice: Notice,
        transcript: &mut Transcript,
    ) -> Option<()> {
        if transcript.session.as_ref() != Some(&notice.thread_id) {
            return None;
        }
        let turn = notice.turn_id.as_ref().or(notice.turn.as_ref().map(|turn| &turn.id))?;
        if method == "turn/started" && self.turn.is_none() && turn.len() <= MAX_ID_BYTES {
            self.turn = Some(turn.clone());
            std::mem::take(&mut self.early).into_iter().for_each(|it| self.give(it, transcript));
        }
        // A resumed session repeats news of its earlier turns.
        if self.turn.as_ref() != Some(turn) {
            return None;
        }
        let event = match method {
            "item/started" => notice.item?.started()?,
            "item/completed" => {
                let item = notice.item?;
                item.start_failure().inspect(|cause| transcript.cannot_start_command(cause));
                item.completed()?
            }
            "thread/tokenUsage/updated" => {
                self.tokens = self.tokens.saturating_add(notice.token_usage?.last.total_tokens);
                Event::Tokens { total: self.tokens }
            }
            "error" if notice.will_retry? => Event::Warning { message: notice.error?.message() },
            "turn/completed" => {
                let turn = notice.turn?;
                transcript.end(match (turn.status.as_str(), turn.error) {
                    ("completed", _) => Ending::Completed,
                    ("interrupted", _) => Ending::Interrupted,
                    (_, Some(it)) if it.is_out_of_quota() => {
                        Ending::OutOfQuota(in_users_terms(&it))
                    }
                    (_, Some(error)) => Ending::Failed(in_users_terms(&error)),
                    (_, None) => Ending::Failed("the turn failed, and Codex gave no reason".into()),
                });
                return None;
            }
            _ => return None,
        };
        transcript.record(event);
        None
    }
}

/// Codex names a settings file and an address that exist only in its jail.
fn in_users_terms(failure: &Failure) -> String {
    let reason = failure.message();
    let file = format!("{}:", Kind::Codex.home().join("config.toml").display());
    if let Some((_, cause)) = reason.split_once(&file).and_then(|(_, it)| it.split_once(": ")) {
        return format!(
            "Codex refuses one of its settings ({cause}); check the `-c` flags and the role file"
        );
    }
    match reason.split_once(", url: http://127.0.0.1:") {
        Some((before, url)) => {
            before.to_owned() + url.trim_start_matches(|it| it != ',' && it != ' ')
        }
        None => reason,
    }
}

#[cfg(test)]
mod tests;
