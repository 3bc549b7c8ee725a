//! A client of `codex app-server`, which speaks JSON-RPC with one message on each line. It does no
//! I/O, and serves both a jailed child and the user's own Codex on the host.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::conversation::decode;
use crate::event::start_of;

/// Each comes again, whole, when its item completes.
const UNWANTED: &[&str] = &[
    "item/agentMessage/delta",
    "item/commandExecution/outputDelta",
    "item/reasoning/summaryTextDelta",
    "item/reasoning/textDelta",
    "turn/diff/updated",
];

/// Numbers requests, and matches each reply with the `T` that its request was given.
pub(super) struct Client<T> {
    requests: u64,
    awaited: HashMap<u64, T>,
}

pub(super) enum Incoming<'a, T> {
    Reply(T, Result<Option<&'a RawValue>, Failure>),
    /// A request of the server's, by its id.
    Question(&'a RawValue),
    Notice(String, Option<&'a RawValue>),
}

/// Names only the fields that are used, so that the rest of a line costs no memory.
#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<Failure>,
}

impl<T> Client<T> {
    /// A client, and its greeting. Send [`initialized`] when that is answered.
    pub fn new(greeting: T) -> (Self, Value) {
        let mut client = Self { requests: 0, awaited: HashMap::new() };
        let params = json!({
            "clientInfo": {"name": "subjail", "version": env!("CARGO_PKG_VERSION")},
            "capabilities": {"experimentalApi": true, "optOutNotificationMethods": UNWANTED},
        });
        let message = client.request("initialize", &params, greeting);
        (client, message)
    }

    /// The message to send.
    pub fn request(&mut self, method: &str, params: &Value, awaited: T) -> Value {
        self.requests += 1;
        self.awaited.insert(self.requests, awaited);
        json!({"id": self.requests, "method": method, "params": params})
    }

    pub fn read<'a>(&mut self, line: &'a [u8]) -> Option<Incoming<'a, T>> {
        let Message { id, method, params, result, error } = serde_json::from_slice(line).ok()?;
        Some(match (id, method) {
            (Some(id), Some(_)) => Incoming::Question(id),
            (Some(id), None) => {
                let awaited = self.awaited.remove(&id.get().parse().ok()?)?;
                Incoming::Reply(awaited, error.map_or(Ok(result), Err))
            }
            (None, method) => Incoming::Notice(method?, params),
        })
    }
}

pub(super) fn initialized() -> Value {
    json!({"method": "initialized"})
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
        start_of(inner.as_deref().unwrap_or(&self.message))
    }

    pub fn is_out_of_quota(&self) -> bool {
        let kind: String = decode(self.codex_error_info.as_deref()).unwrap_or_default();
        kind == "usageLimitExceeded" || kind.ends_with("SpendLimitExceeded")
    }
}
