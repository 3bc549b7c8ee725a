//! A scripted stand-in for OpenAI's and Anthropic's model APIs. `README.md` describes its scripts.

mod conversation;
mod messages;
mod responses;
mod script;
mod server;

use std::collections::BTreeSet;
use std::io;
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;

use bytes::Bytes;
use hyper::HeaderMap;
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

/// The tokens that each answer reports.
pub const TOKENS_PER_ANSWER: u64 = 110;

/// A running server, which stops when dropped.
pub struct ScriptedModel {
    address: SocketAddr,
    state: Shared,
    _runtime: Runtime,
}

/// A request as it arrived, whether or not it was served.
#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// With the query, if any.
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

type Shared = Arc<watch::Sender<State>>;

#[derive(Default)]
struct State {
    key: Option<String>,
    /// `None` while nothing is recorded.
    requests: Option<Vec<Request>>,
    held: Vec<String>,
    released: BTreeSet<String>,
}

impl ScriptedModel {
    /// Serves on `address`, where port 0 means any free one, and records every request.
    pub fn start(address: impl ToSocketAddrs) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let state = State { requests: Some(Vec::new()), ..State::default() };
        let state = Arc::new(watch::Sender::new(state));
        runtime.spawn(server::serve(listener, Arc::clone(&state)));
        Ok(Self { address, state, _runtime: runtime })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// From now on, answers 401 unless this is the bearer token or the `x-api-key`.
    pub fn require_key(&self, key: &str) {
        self.state.send_modify(|state| state.key = Some(key.to_owned()));
    }

    /// The requests so far, oldest first.
    pub fn requests(&self) -> Vec<Request> {
        self.state.borrow().requests.clone().unwrap_or_default()
    }

    /// Keeps memory flat in a long run.
    pub fn stop_recording(&self) {
        self.state.send_modify(|state| state.requests = None);
    }

    /// How many answers have reached `HOLD: name` so far.
    pub fn held(&self, name: &str) -> usize {
        self.state.borrow().held.iter().filter(|held| *held == name).count()
    }

    /// Lets every answer pass `HOLD: name`, now and later.
    pub fn release(&self, name: &str) {
        self.state.send_modify(|state| state.released.extend([name.to_owned()]));
    }
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body, or null if it is not JSON.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }
}

/// A `config.toml` that points Codex at `base_url` and at nothing else.
///
/// It ends in the provider's table, so top-level keys go before it and more tables after it.
pub fn codex_config(base_url: &str, key: &str) -> String {
    let [base_url, key] = [base_url, key].map(Value::from);
    format!(
        r#"model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
features.plugins = false

[model_providers.scripted]
name = "scripted"
base_url = {base_url}
experimental_bearer_token = {key}
"#
    )
}

/// A `settings.json` that points Claude Code at `origin`, such as `http://127.0.0.1:8080`.
pub fn claude_settings(origin: &str, key: &str) -> String {
    let variables = serde_json::json!({
        "ANTHROPIC_BASE_URL": origin,
        "ANTHROPIC_API_KEY": key,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    });
    format!("{:#}\n", serde_json::json!({"env": variables}))
}
