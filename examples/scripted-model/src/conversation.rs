//! Reads a request. Codex sends the whole history each time, so the server remembers nothing.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

/// Codex files its own context under the user's role too, in tags or under this heading.
static CONTEXT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\s*(<[a-z_]+[ >]|# AGENTS\.md)").unwrap());

pub struct Conversation<'a> {
    request: &'a Value,
    /// What the user asked, oldest first.
    pub prompts: Vec<String>,
    /// The newest tool result since the newest prompt.
    pub last_result: Option<ToolResult>,
}

pub struct ToolResult {
    /// The step that asked for it, which the call's id carries.
    pub step: usize,
    /// What Codex says about the call.
    pub status: String,
    pub output: String,
}

impl<'a> Conversation<'a> {
    pub fn read(request: &'a Value) -> Option<Self> {
        let mut conversation = Self { request, prompts: Vec::new(), last_result: None };
        for item in request["input"].as_array()? {
            if let Some(prompt) = prompt(item) {
                conversation.prompts.push(prompt);
                conversation.last_result = None;
            } else if let Some(mut result) = tool_result(item) {
                // A slow command's output comes in parts, one for each time that it is waited for.
                let earlier = conversation.last_result.take().filter(|it| it.step == result.step);
                result.output.insert_str(0, &earlier.map(|it| it.output).unwrap_or_default());
                conversation.last_result = Some(result);
            }
        }
        Some(conversation)
    }

    /// Code-mode models get their tools as input items, the others at the top level.
    pub fn offers(&self, tool: &str) -> bool {
        lists(self.request, tool) || elements(&self.request["input"]).any(|item| lists(item, tool))
    }

    pub fn output_schema(&self) -> Option<&Value> {
        self.request.pointer("/text/format/schema")
    }
}

fn elements(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn lists(holder: &Value, name: &str) -> bool {
    elements(&holder["tools"]).any(|tool| tool["name"] == name || lists(tool, name))
}

fn text_of(content: &Value) -> String {
    let parts = elements(content).filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n")
}

fn prompt(item: &Value) -> Option<String> {
    let text = (item["role"] == "user").then(|| text_of(&item["content"]))?;
    (text.trim_start().starts_with("<stdin>") || !CONTEXT.is_match(&text)).then_some(text)
}

fn tool_result(item: &Value) -> Option<ToolResult> {
    item["type"].as_str()?.strip_suffix("_output")?;
    let (step, _) = item["call_id"].as_str()?.strip_prefix("step")?.split_once('_')?;
    let text = text_of(&item["output"]);
    let (status, output) = text.split_once("Output:\n").unwrap_or(("", &text));
    Some(ToolResult { step: step.parse().ok()?, status: status.into(), output: output.into() })
}
