//! What the gateway is told of each model API that it serves.

use std::sync::Arc;

use bytes::Bytes;
use hyper::{HeaderMap, Response, StatusCode};
use subjail_base::Tokens;

use super::provider::Provider;

/// One model API of a jail's gateway.
#[derive(Clone)]
pub struct Route {
    /// The path below the gateway's address that the agent has as its base URL, such as `/v1`.
    pub prefix: &'static str,
    pub provider: Arc<Provider>,
    pub dialect: Arc<dyn Dialect>,
}

/// The form of one API's requests and replies.
pub trait Dialect: Send + Sync {
    /// The only paths that are served.
    fn endpoints(&self) -> &'static [Endpoint];

    /// Checks a jail's request, and returns the headers to send with it.
    fn admit(&self, request: &ModelRequest) -> Result<HeaderMap, Refused>;

    /// The provider's headers that reach the jail, in the form that [`listed_headers`] takes.
    fn reply_headers(&self) -> &'static [&'static str];

    /// Reads one event of a stream, or a whole reply, and updates `usage` with what it states.
    fn read_event(&self, json: &[u8], usage: &mut Tokens) -> Reading;

    /// A failure of the gateway's own, as the API would report it. The status 400 means that
    /// trying again is of no use.
    fn failure(&self, status: StatusCode, message: &str) -> Response<Bytes>;
}

/// A path below a route's prefix, which is the same below the provider's base URL.
pub struct Endpoint {
    pub path: &'static str,
    /// Sent to the provider in place of the jail's own query.
    pub query: Option<&'static str>,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A model request, which counts towards the budgets.
    Model,
    /// The same, but served only with `--web-search`.
    Search,
    /// Costs nothing, and is not counted.
    Free,
    /// The agent asks for it and does without. It gets a 404 that is not reported as a denial.
    Absent,
}

impl Endpoint {
    pub const fn new(path: &'static str, purpose: Purpose) -> Self {
        Self { path, query: None, purpose }
    }
}

/// A request as the jail sent it.
pub struct ModelRequest {
    pub endpoint: &'static Endpoint,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Whether the jail is granted the provider's web search.
    pub web_search: bool,
}

/// The part of a request that keeps it from the provider.
#[derive(Debug, PartialEq)]
pub struct Refused {
    pub what: String,
    pub remedy: Remedy,
}

#[derive(Debug, PartialEq)]
pub enum Remedy {
    None,
    Flag(&'static str),
    Advice(String),
}

pub struct Reading {
    pub kind: EventKind,
    /// Whether the usage is now the provider's last word.
    pub has_final_usage: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EventKind {
    /// Comes before the model's answer, or only keeps the stream alive.
    Preamble,
    Output,
    ProviderError,
}

/// The headers that `list` names. An entry that ends in `-` stands for all that start with it.
pub fn listed_headers(headers: &HeaderMap, list: &[&str]) -> HeaderMap {
    let is_listed = |name: &str| {
        list.iter().any(|&entry| name == entry || entry.ends_with('-') && name.starts_with(entry))
    };
    let kept = headers.iter().filter(|(name, _)| is_listed(name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The start of a child's text, for a message.
pub fn quote(text: &str) -> String {
    const MAX_CHARACTERS: usize = 80;
    text.chars().take(MAX_CHARACTERS).collect()
}
