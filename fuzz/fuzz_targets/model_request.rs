//! A child's request to the model, as the gateway's filter judges it for each API.

#![no_main]
#![allow(dead_code)]

#[path = "../../runtime/crates/agents/src/claude/dialect.rs"]
mod claude;
#[path = "../../runtime/crates/agents/src/codex/dialect/mod.rs"]
mod codex;
#[path = "../../runtime/crates/agents/src/filter.rs"]
mod filter;
#[path = "../../runtime/crates/agents/src/kind.rs"]
mod kind;

use serde_json::Value;

/// The kinds of tool that the agent itself carries out.
const OWN_TOOLS: [&str; 5] = ["", "function", "custom", "namespace", "tool_search"];

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for grammar in [&codex::GRAMMAR, &claude::GRAMMAR] {
        if (filter::Filter { grammar, admitted: Vec::new() }).check(body, false).is_err() {
            continue;
        }
        // The filter skips data unread, where a parser that builds it may refuse a number or the depth.
        let Ok(request) = serde_json::from_slice::<Value>(body) else { continue };
        assert!(request.is_object());
        for tool in request["tools"].as_array().into_iter().flatten() {
            assert!(OWN_TOOLS.contains(&tool["type"].as_str().unwrap_or_default()), "{tool}");
        }
    }
});
