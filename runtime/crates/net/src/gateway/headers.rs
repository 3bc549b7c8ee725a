//! The headers that cross the gateway. All others stay behind.

use hyper::HeaderMap;
use hyper::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderName, HeaderValue, USER_AGENT};

/// A name that ends in `-` stands for all that start with it.
const FROM_JAIL: &[&str] = &[
    "accept",
    "openai-beta",
    "originator",
    "session-id",
    "thread-id",
    "user-agent",
    "x-client-request-id",
    "x-codex-",
    "x-openai-",
];
/// These choose who is billed or where a request goes, which is for the user alone.
const NEVER_FROM_JAIL: &[&str] = &["x-openai-account-", "x-openai-fedramp"];
const FROM_PROVIDER: &[&str] = &[
    "cf-ray",
    "content-type",
    "openai-model",
    "retry-after",
    "retry-after-ms",
    "x-codex-",
    "x-oai-request-id",
    "x-openai-",
    "x-ratelimit-",
    "x-reasoning-included",
    "x-request-id",
];

pub(super) fn for_provider(from_jail: &HeaderMap) -> HeaderMap {
    let mut headers =
        keep(from_jail, |name| is_listed(name, FROM_JAIL) && !is_listed(name, NEVER_FROM_JAIL));
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    // The gateway has to read the reply to count its tokens.
    headers.insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers
}

pub(super) fn for_jail(from_provider: &HeaderMap) -> HeaderMap {
    keep(from_provider, |name| is_listed(name, FROM_PROVIDER))
}

/// The `0.1.2` of `User-Agent: codex_exec/0.1.2 (Linux)`.
pub(super) fn codex_version(headers: &HeaderMap) -> Option<HeaderValue> {
    let (_, rest) = headers.get(USER_AGENT)?.to_str().ok()?.split_once('/')?;
    rest.split(' ').next()?.parse().ok()
}

fn keep(headers: &HeaderMap, wanted: impl Fn(&HeaderName) -> bool) -> HeaderMap {
    let kept = headers.iter().filter(|(name, _)| wanted(name));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

fn is_listed(name: &HeaderName, list: &[&str]) -> bool {
    let name = name.as_str();
    list.iter().any(|&entry| name == entry || entry.ends_with('-') && name.starts_with(entry))
}
