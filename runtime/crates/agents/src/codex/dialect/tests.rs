use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::GRAMMAR;
use crate::filter::Filter;

fn check(body: &[u8], web_search: bool) -> Result<(), super::Refused> {
    Filter { grammar: &GRAMMAR, admitted: Vec::new() }.check(body, web_search)
}

fn passes(body: impl ToString) -> bool {
    check(body.to_string().as_bytes(), false).is_ok()
}

#[test]
fn a_childs_own_data_may_look_like_anything() {
    let lookalike =
        json!({"tools": [{"type": "mcp"}], "image_url": "https://a.test", "file_id": 1});
    assert!(passes(json!({
        "model": "any", "stream": true, "background": false, "previous_response_id": null,
        "tool_choice": "auto", "text": {"format": {"schema": lookalike}},
        "tools": [{"type": "function", "parameters": lookalike},
                  {"type": "tool_search", "execution": "client"}],
        "input": [{"type": "tool_search_call", "arguments": lookalike},
                  {"role": "user", "content": [{"image_url": "data:image/png;base64,AA"},
                                               {"text": lookalike.to_string()}]}],
    })));
}

#[test]
fn each_way_out_is_refused() {
    for body in [
        r#"{"background": true}"#,
        r#"{"previous_response_id": "resp_1"}"#,
        r#"{"conversation": {"id": "conv_1"}}"#,
        r#"{"prompt": {"id": "pmpt_1"}}"#,
        r#"{"plugins": [{"id": "web"}]}"#,
        r#"{"model": "any:online"}"#,
        r#"{"model": "groq/compound-mini"}"#,
        r#"{"tool_choice": {"type": "web_search"}}"#,
        r#"{"tools": [{"type": "tool_search"}]}"#,
        r#"{"tools": ["web_search"]}"#,
        r#"{"tools": [{"name": "untyped"}]}"#,
        r#"{"input": [{"id": "msg_1"}]}"#,
        r#"{"input": [{"type": "item_reference", "role": "user"}]}"#,
        r#"{"input": [{"role": "user", "content": [{"file_id": "file_1"}]}]}"#,
        r#"{"input": [{"role": "user", "content": [{"image_url": {"url": "https://a.test"}}]}]}"#,
        r#"{"input": [{"type": "function_call_output", "output": [{"file_url": "//a.test"}]}]}"#,
        r#"{"tools": [{"type": "mcp", "type": "function"}]}"#,
        r#"{"tools": [{"type": "function", "TYPE": "mcp"}]}"#,
        r#"{"tool\u0073": [{"type": "m\u0063p"}]}"#,
        r#"{"input": [{"type": "additional_tools", "toolſ": [{"type": "mcp"}]}]}"#,
        r#"{} {"tools": [{"type": "mcp"}]}"#,
        r#"[{}]"#,
        &format!(r#"{{"input": {}"#, "[".repeat(100_000)),
    ] {
        assert!(!passes(body), "{body}");
    }
}

/// A tool of `kind`, in any of the places where a request can list one.
fn request_with(kind: &'static str) -> impl Strategy<Value = Value> {
    (0..4, 0..4).prop_map(move |(depth, place)| {
        let nest = |tools, _| json!([{"type": "function"}, {"tools": tools, "type": "namespace"}]);
        let tools = (0..depth).fold(json!([{"type": kind}]), nest);
        match place {
            0 => json!({"tools": tools}),
            1 => json!({"input": [{"type": "additional_tools", "tools": tools}]}),
            2 => {
                json!({"input": [{"role": "user"}, {"tools": tools, "type": "tool_search_output"}]})
            }
            _ => json!({"tool_choice": {"type": "allowed_tools", "tools": tools}}),
        }
    })
}

/// What a provider would find, with a parser that builds the whole tree.
fn lists_a_hosted_tool(value: &Value) -> bool {
    let is_hosted = |tool: &Value| tool["type"] == "mcp";
    match value {
        Value::Array(items) => items.iter().any(lists_a_hosted_tool),
        Value::Object(fields) => {
            value["tools"].as_array().is_some_and(|tools| tools.iter().any(is_hosted))
                || fields.values().any(lists_a_hosted_tool)
        }
        _ => false,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 5000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_tool_is_judged_wherever_it_is_listed(
        (kind, request) in select(&["custom", "web_search", "mcp", "shell", "Function"][..])
            .prop_flat_map(|kind| (Just(kind), request_with(kind))),
        web_search: bool,
    ) {
        let is_allowed = kind == "custom" || kind == "web_search" && web_search;
        prop_assert_eq!(check(request.to_string().as_bytes(), web_search).is_ok(), is_allowed);
    }

    #[test]
    fn no_mangling_slips_a_hosted_tool_through(
        request in request_with("mcp"),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..3usize, select(&[
            "", " ", "\"", "\\", "[", "]", "{", "}", ",", "\0", "null", "\\u0000", "\"tools\":[],",
            "\"type\":\"function\",", ",\"type\":\"function\"", ",\"tools\":null",
        ][..])), 1..4),
    ) {
        let mut text = request.to_string();
        for (at, removed, inserted) in edits {
            let at = at.index(text.len());
            text.replace_range(at..text.len().min(at + removed), inserted);
        }
        if passes(&text) {
            prop_assert!(!lists_a_hosted_tool(&serde_json::from_str(&text).unwrap()), "{}", text);
        }
    }
}
