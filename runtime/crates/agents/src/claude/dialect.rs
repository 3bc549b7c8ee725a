//! Anthropic's Messages API, as the gateway reads it.

use serde::Deserialize;
use serde_json::json;
use subjail_base::Tokens;
use subjail_net::gateway::http::{HeaderMap, HeaderValue, Response, StatusCode};
use subjail_net::gateway::{
    Bytes, Dialect, Endpoint, EventKind, ModelRequest, Purpose, Reading, Refused, listed_headers,
    quote,
};

use crate::filter::{Filter, Grammar, Judgement, Place, Words};
use crate::kind::Kind;

pub(super) const GRAMMAR: Grammar = Grammar { kind: Kind::Claude, place_of, judge };

const BETA: Option<&str> = Some("beta=true");
const ENDPOINTS: &[Endpoint] = &[
    Endpoint { path: "/v1/messages", query: BETA, purpose: Purpose::Model },
    Endpoint { path: "/v1/messages/count_tokens", query: BETA, purpose: Purpose::Free },
    // Claude Code warms its connection up with one of these.
    Endpoint::new("/api/hello", Purpose::Absent),
    Endpoint::new("", Purpose::Absent),
];

/// The fields of a request that only tune the answer.
const SETTINGS: &[&str] = &[
    "cache_control",
    "context_management",
    "inference_geo",
    "max_tokens",
    "metadata",
    "output_config",
    "output_format",
    "safeguards",
    "service_tier",
    "speed",
    "stop_sequences",
    "stream",
    "temperature",
    "thinking",
    "tool_choice",
    "top_k",
    "top_p",
];

/// The fields that have the provider call other servers, or recall what the user stored.
const POWERS: &[&str] = &["container", "mcp_servers", "thread"];

const FROM_JAIL: &[&str] = &[
    "accept",
    "anthropic-beta",
    "anthropic-dangerous-direct-browser-access",
    "anthropic-version",
    "user-agent",
    "x-app",
    "x-claude-code-",
    "x-client-request-id",
    "x-stainless-",
];
const FROM_PROVIDER: &[&str] = &[
    "anthropic-ratelimit-",
    "content-type",
    "request-id",
    "retry-after",
    "retry-after-ms",
    "x-should-retry",
];

pub(super) struct Messages(pub Filter);

impl Dialect for Messages {
    fn endpoints(&self) -> &'static [Endpoint] {
        ENDPOINTS
    }

    fn admit(&self, request: &ModelRequest) -> Result<HeaderMap, Refused> {
        self.0.check(&request.body, request.web_search)?;
        Ok(listed_headers(&request.headers, FROM_JAIL))
    }

    fn reply_headers(&self) -> &'static [&'static str] {
        FROM_PROVIDER
    }

    /// A stream states its input at the start, and running totals at the end.
    fn read_event(&self, json: &[u8], usage: &mut Tokens) -> Reading {
        let event: Event = serde_json::from_slice(json).unwrap_or_default();
        let kind = match event.r#type.as_str() {
            "message_start" | "ping" => EventKind::Preamble,
            "error" => EventKind::ProviderError,
            _ => EventKind::Output,
        };
        if let Some(stated) = event.message.and_then(|message| message.usage).or(event.usage) {
            let stated = stated.tokens();
            usage.input_tokens = usage.input_tokens.max(stated.input_tokens);
            usage.cached_input_tokens = usage.cached_input_tokens.max(stated.cached_input_tokens);
            usage.output_tokens = stated.output_tokens;
            usage.reasoning_output_tokens = stated.reasoning_output_tokens;
        }
        let is_last = matches!(event.r#type.as_str(), "message_stop" | "message");
        Reading { kind, has_final_usage: is_last && usage.total() > 0 }
    }

    /// Claude Code answers a 400 with more requests, in other forms, and a 403 with none.
    fn failure(&self, status: StatusCode, message: &str) -> Response<Bytes> {
        let (status, kind) = match status {
            StatusCode::BAD_REQUEST => (StatusCode::FORBIDDEN, "permission_error"),
            StatusCode::UNAUTHORIZED => (status, "authentication_error"),
            _ => (status, "api_error"),
        };
        let body = json!({"type": "error", "error": {"type": kind, "message": message}});
        let mut response = Response::new(body.to_string().into());
        *response.status_mut() = status;
        if status.is_client_error() {
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: String,
    message: Option<Box<Event>>,
    usage: Option<Usage>,
}

#[derive(Deserialize)]
pub(super) struct Usage {
    input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    output_tokens_details: Option<Details>,
}

#[derive(Deserialize)]
struct Details {
    thinking_tokens: Option<u64>,
}

impl Usage {
    /// This API counts cached input beside the rest, and not as a part of it.
    pub fn tokens(self) -> Tokens {
        let inputs =
            [self.input_tokens, self.cache_creation_input_tokens, self.cache_read_input_tokens];
        let thinking = self.output_tokens_details.and_then(|details| details.thinking_tokens);
        Tokens {
            input_tokens: inputs.into_iter().flatten().fold(0, u64::saturating_add),
            cached_input_tokens: self.cache_read_input_tokens.unwrap_or(0),
            output_tokens: self.output_tokens.unwrap_or(0),
            reasoning_output_tokens: thinking.unwrap_or(0),
        }
    }
}

fn place_of<'a>(place: Place, key: &'a str) -> Place<'a> {
    match (place, key) {
        // A message may define a further tool in the middle of a conversation.
        (_, "tools" | "definition") => Place::Tool,
        (_, "model") => Place::Word,
        (Place::Request, "messages" | "system") => Place::Item,
        (Place::Request, _) if SETTINGS.contains(&key) => Place::Data,
        (Place::Request, _) if POWERS.contains(&key) => Place::Unset(key),
        (Place::Request, _) => Place::Unknown(key),
        (Place::Tool, "input_schema" | "input_examples") | (Place::Item, "input") => Place::Data,
        (Place::Item | Place::Tool | Place::Source, "type") => Place::Word,
        (_, "content") => Place::Item,
        (_, "source") => Place::Source,
        (_, "file_id") => Place::Unset(key),
        _ if key.ends_with("_url") => Place::Url(key),
        _ => Place::Part,
    }
}

fn judge(place: Place, words: &Words) -> Judgement {
    let kind = words.kind.as_deref().unwrap_or_default();
    let tool = || format!("the provider-side tool `{}`", quote(kind));
    match (place, kind) {
        (Place::Tool, "" | "custom") | (Place::Source, "base64" | "text" | "content") => {
            Judgement::Allowed
        }
        (Place::Tool, _) if kind.starts_with("web_search_") => Judgement::Searches(tool()),
        (Place::Tool, _) => Judgement::Refused(tool()),
        (Place::Source, _) => Judgement::Refused("a source that the provider would fetch".into()),
        (Place::Item, "container_upload") => Judgement::Refused("a stored file".into()),
        _ => Judgement::Allowed,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(body: serde_json::Value, web_search: bool) -> bool {
        let filter = Filter { grammar: &GRAMMAR, admitted: Vec::new() };
        filter.check(body.to_string().as_bytes(), web_search).is_ok()
    }

    #[test]
    fn each_way_out_is_refused_and_a_childs_own_data_is_not() {
        let block = |block| json!({"messages": [{"role": "user", "content": [block]}]});
        let fetched = json!({"type": "image", "source": {"type": "url", "url": "https://a.test"}});
        for body in [
            json!({"tools": [{"type": "web_fetch_20250910"}]}),
            json!({"tools": [{"type": "code_execution_20250825"}]}),
            json!({"tools": [{"type": "mcp_toolset"}]}),
            json!({"mcp_servers": [{"url": "https://a.test"}]}),
            json!({"container": "c"}),
            block(fetched.clone()),
            block(json!({"type": "tool_result", "content": [fetched]})),
            block(json!({"type": "document", "source": {"type": "file", "file_id": "f"}})),
            block(json!({"type": "container_upload"})),
            block(json!({"type": "tool_addition", "tool": {"definition": {"type": "advisor_1"}}})),
        ] {
            assert!(!passes(body.clone(), true), "{body}");
        }
        let search = json!({"tools": [{"type": "web_search_20250305"}]});
        assert!(passes(search.clone(), true) && !passes(search.clone(), false));
        assert!(passes(
            block(json!({"type": "tool_use", "input": {"a": fetched, "b": search}})),
            false
        ));
    }
}
