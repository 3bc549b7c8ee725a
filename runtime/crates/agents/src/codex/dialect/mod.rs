//! OpenAI's Responses API, as the gateway reads it.

use serde::Deserialize;
use serde_json::json;
use subjail_base::Tokens;
use subjail_net::gateway::http::header::USER_AGENT;
use subjail_net::gateway::http::{HeaderMap, HeaderValue, Response, StatusCode};
use subjail_net::gateway::{
    Bytes, Dialect, Endpoint, EventKind, ModelRequest, Purpose, Reading, Refused, listed_headers,
    quote,
};

use crate::filter::{Filter, Grammar, Judgement, Place, Words};
use crate::kind::Kind;

pub(super) const GRAMMAR: Grammar = Grammar { kind: Kind::Codex, place_of, judge };

const ENDPOINTS: &[Endpoint] = &[
    Endpoint::new("/responses", Purpose::Model),
    Endpoint::new("/responses/compact", Purpose::Model),
    Endpoint::new("/alpha/search", Purpose::Search),
    // The child gets its list of models as a file.
    Endpoint::new("/models", Purpose::Absent),
];

/// The fields of a request that only tune the answer.
const SETTINGS: &[&str] = &[
    "access_programs",
    "client_metadata",
    "context_management",
    "include",
    "max_output_tokens",
    "max_tool_calls",
    "metadata",
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "reasoning",
    "request_country",
    "safety_identifier",
    "service_tier",
    "store",
    "stream",
    "stream_options",
    "temperature",
    "text",
    "top_logprobs",
    "top_p",
    "truncation",
    "user",
];

/// The fields that have the provider recall what the user stored, or act on its own.
const POWERS: &[&str] =
    &["background", "conversation", "plugins", "previous_response_id", "prompt"];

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
const NEVER_FROM_JAIL: &[&str] =
    &["x-openai-account-", "x-openai-fedramp", "x-openai-internal-codex-residency"];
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

pub(super) struct Responses {
    pub filter: Filter,
    /// Codex adds some headers only for its built-in provider, or only with a ChatGPT login. A
    /// child has neither, so the gateway adds them.
    pub is_built_in: bool,
    pub is_chatgpt: bool,
}

impl Dialect for Responses {
    fn endpoints(&self) -> &'static [Endpoint] {
        ENDPOINTS
    }

    fn admit(&self, request: &ModelRequest) -> Result<HeaderMap, Refused> {
        let mut headers = listed_headers(&request.headers, FROM_JAIL);
        for name in listed_headers(&headers, NEVER_FROM_JAIL).keys() {
            headers.remove(name);
        }
        if let Some(version) = codex_version(&headers).filter(|_| self.is_built_in) {
            headers.insert("version", version);
        }
        // A search may open any address, and so there is nothing in it to refuse once it is granted.
        if request.endpoint.purpose == Purpose::Model {
            self.filter.check(&request.body, request.web_search)?;
            if let Some(hint) = self.is_chatgpt.then(|| routing_hint(&request.body)).flatten() {
                headers.insert("x-codex-routing-hint", hint);
            }
        }
        Ok(headers)
    }

    fn reply_headers(&self) -> &'static [&'static str] {
        FROM_PROVIDER
    }

    fn read_event(&self, json: &[u8], usage: &mut Tokens) -> Reading {
        let event: Event = serde_json::from_slice(json).unwrap_or_default();
        let kind = match event.r#type.as_str() {
            "response.created" | "response.queued" | "response.in_progress" => EventKind::Preamble,
            "error" | "response.failed" => EventKind::ProviderError,
            _ => EventKind::Output,
        };
        let stated = event.response.and_then(|response| response.usage).or(event.usage);
        // A preamble may state a usage of zero.
        let Some(stated) = stated.filter(|_| kind != EventKind::Preamble) else {
            return Reading { kind, has_final_usage: false };
        };
        let part = |details: Option<Details>| details.and_then(|it| it.tokens).unwrap_or(0);
        *usage = Tokens {
            input_tokens: stated.input_tokens,
            cached_input_tokens: part(stated.input_tokens_details),
            output_tokens: stated.output_tokens,
            reasoning_output_tokens: part(stated.output_tokens_details),
        };
        Reading { kind, has_final_usage: true }
    }

    fn failure(&self, status: StatusCode, message: &str) -> Response<Bytes> {
        let body = json!({"error": {"message": message, "type": "subjail_gateway"}});
        let mut response = Response::new(body.to_string().into());
        *response.status_mut() = status;
        response
    }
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

/// The `0.1.2` of `User-Agent: codex_exec/0.1.2 (Linux)`.
fn codex_version(headers: &HeaderMap) -> Option<HeaderValue> {
    let (_, rest) = headers.get(USER_AGENT)?.to_str().ok()?.split_once('/')?;
    rest.split(' ').next()?.parse().ok()
}

fn routing_hint(body: &[u8]) -> Option<HeaderValue> {
    #[derive(Deserialize)]
    struct Routed {
        model: String,
        service_tier: Option<String>,
    }
    let Routed { model, service_tier } = serde_json::from_slice(body).ok()?;
    let tier = service_tier.map(|tier| format!(";tier={}", quote(&tier))).unwrap_or_default();
    format!("model={}{tier}", quote(&model)).parse().ok()
}

fn place_of<'a>(place: Place, key: &'a str) -> Place<'a> {
    match (place, key) {
        (_, "tools") => Place::Tool,
        (_, "model") => Place::Word,
        // The instructions may be a list of items too.
        (Place::Request, "input" | "instructions") => Place::Item,
        (Place::Request, "tool_choice") => Place::ToolChoice,
        (Place::Request, _) if SETTINGS.contains(&key) => Place::Data,
        (Place::Request, _) if POWERS.contains(&key) => Place::Unset(key),
        (Place::Request, _) => Place::Unknown(key),
        (Place::Tool, "parameters" | "output_schema" | "format") => Place::Data,
        (Place::Item, "arguments" | "internal_chat_message_metadata_passthrough") => Place::Data,
        (Place::Item | Place::Tool | Place::ToolChoice, "type" | "execution" | "role") => {
            Place::Word
        }
        (_, "file_id" | "file_ids") => Place::Unset(key),
        _ if key.ends_with("_url") => Place::Url(key),
        _ => Place::Part,
    }
}

fn judge(place: Place, words: &Words) -> Judgement {
    let kind = words.kind.as_deref().unwrap_or_default();
    let tool = || format!("the provider-side tool `{}`", quote(kind));
    match (place, kind) {
        // An item with nothing but an id is a reference too.
        (Place::Item, "") if words.role.is_some() => Judgement::Allowed,
        (Place::Item, _) if kind.is_empty() || kind.eq_ignore_ascii_case("item_reference") => {
            Judgement::Refused("a reference to a stored item".into())
        }
        (Place::ToolChoice, "allowed_tools") => Judgement::Allowed,
        (Place::Tool | Place::ToolChoice, _) => match kind {
            "function" | "custom" | "namespace" => Judgement::Allowed,
            "tool_search" if words.execution.as_deref() == Some("client") => Judgement::Allowed,
            _ if kind.starts_with("web_search") => Judgement::Searches(tool()),
            _ => Judgement::Refused(tool()),
        },
        _ => Judgement::Allowed,
    }
}

#[cfg(test)]
mod tests;
