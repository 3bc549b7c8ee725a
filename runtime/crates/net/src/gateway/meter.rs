//! Counts the tokens of one model request from the provider's own reply.

use serde::Deserialize;
use subjail_base::Tokens;

use crate::Account;

const BYTES_PER_TOKEN: usize = 4;

/// Charges once: the usage that the provider states or, failing that, an estimate.
pub(super) struct Meter<'a> {
    account: &'a dyn Account,
    request_bytes: usize,
    /// What has arrived since the model began to answer.
    output_bytes: usize,
    is_settled: bool,
}

/// The parts of a stream event, or of a whole response, that the gateway reads.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: String,
    response: Option<Box<Event>>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
struct Usage {
    input_tokens: u64,
    output_tokens: u64,
    input_tokens_details: Option<Details>,
    output_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    #[serde(alias = "cached_tokens", alias = "reasoning_tokens")]
    tokens: Option<u64>,
}

/// Who is speaking in an event.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Voice {
    Model,
    ProviderError,
}

impl<'a> Meter<'a> {
    pub fn new(account: &'a dyn Account, request_bytes: usize) -> Self {
        Self { account, request_bytes, output_bytes: 0, is_settled: false }
    }

    /// Reads the JSON of one event, or of a reply that is not streamed.
    pub fn read(&mut self, json: &[u8]) -> Voice {
        let event: Event = serde_json::from_slice(json).unwrap_or_default();
        let voice = match event.r#type.as_str() {
            // These may state a usage of zero.
            "response.created" | "response.queued" | "response.in_progress" => return Voice::Model,
            "error" | "response.failed" => Voice::ProviderError,
            _ => {
                self.output_bytes += json.len();
                Voice::Model
            }
        };
        if let Some(usage) = event.response.and_then(|response| response.usage).or(event.usage) {
            let part = |details: Option<Details>| details.and_then(|it| it.tokens).unwrap_or(0);
            self.settle(Tokens {
                input_tokens: usage.input_tokens,
                cached_input_tokens: part(usage.input_tokens_details),
                output_tokens: usage.output_tokens,
                reasoning_output_tokens: part(usage.output_tokens_details),
            });
        }
        voice
    }

    /// The provider has had its say. If the model never began to answer, nothing is owed.
    pub fn finish(mut self) {
        self.is_settled |= self.output_bytes == 0;
    }

    fn settle(&mut self, tokens: Tokens) {
        if !std::mem::replace(&mut self.is_settled, true) {
            self.account.charge(tokens);
        }
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.settle(Tokens {
            input_tokens: self.request_bytes.div_ceil(BYTES_PER_TOKEN) as u64,
            output_tokens: self.output_bytes.div_ceil(BYTES_PER_TOKEN) as u64,
            ..Tokens::default()
        });
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;

    use super::*;

    fn charges(events: &[&str], is_finished: bool) -> Vec<u64> {
        let account = Mutex::new(Vec::new());
        let mut meter = Meter::new(&account, 4000);
        for event in events {
            meter.read(event.as_bytes());
        }
        if is_finished {
            meter.finish()
        } else {
            drop(meter)
        }
        account.into_inner().unwrap()
    }

    #[test]
    fn stated_usage_is_charged_once_however_the_reply_ends() {
        let usage = r#""usage": {"input_tokens": 7, "output_tokens": 2}"#;
        let incomplete = format!(r#"{{"type": "response.incomplete", "response": {{{usage}}}}}"#);
        assert_eq!(charges(&[&incomplete, &incomplete], true), [9]);
        assert_eq!(charges(&[&format!("{{{usage}}}")], true), [9]);
    }

    #[test]
    fn without_usage_the_size_is_charged_unless_the_provider_gave_up_first() {
        let created = r#"{"type": "response.created"}"#;
        assert_eq!(charges(&[created, r#"{"type": "response.failed"}"#], true), [0; 0]);
        assert_eq!(charges(&[created, r#"{"delta": "abc"}"#], true), [1004]);
        assert_eq!(charges(&[created], false), [1000]);
    }
}
