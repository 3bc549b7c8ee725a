//! Anthropic's Messages API, which Claude Code speaks.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::conversation::{Conversation, elements, smallest_value, text_of, unique};
use crate::script::{Action, Api, has_steps};

/// Claude Code files its own context under the user's role too.
static CONTEXT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)<system-reminder>.*?</system-reminder>").unwrap());
/// How it passes on what the user sends in the middle of a turn.
static STEERING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)The user sent a new message[^\n]*\n(.*?)\n\n").unwrap());
/// The tool by which Claude Code takes an answer that must fit a schema.
const ANSWER_TOOL: &str = "StructuredOutput";

/// One request.
pub struct Messages(pub Value);

impl Api for Messages {
    fn conversation(&self) -> Option<Conversation> {
        let mut conversation = Conversation::default();
        let own_words = |content| CONTEXT.replace_all(&text_of(content), "").trim().to_owned();
        for message in self.0["messages"].as_array()?.iter().filter(|it| it["role"] != "assistant")
        {
            let content = &message["content"];
            let results: Vec<_> =
                elements(content).filter(|it| it["type"] == "tool_result").collect();
            for result in &results {
                conversation.add_result(&result["tool_use_id"], "", &own_words(&result["content"]));
            }
            // Prompts that got no answer share one message, with a block for each.
            let blocks = content.is_string().then_some(content).into_iter();
            let prompts =
                blocks.chain(elements(content).map(|block| &block["text"])).map(own_words);
            for prompt in prompts.filter(|it| message["role"] == "user" && !it.is_empty()) {
                // Claude Code reminds a model that has not answered through its tool.
                if has_steps(&prompt) || results.is_empty() && !prompt.contains(ANSWER_TOOL) {
                    conversation.add_prompt(prompt);
                }
            }
            for part in results.iter().map(|result| &result["content"]).chain([content]) {
                for found in STEERING.captures_iter(&text_of(part)) {
                    conversation.add_prompt(found[1].to_owned());
                }
            }
        }
        Some(conversation)
    }

    /// A request with no tools is for a title or a summary.
    fn unscripted(&self, conversation: &Conversation) -> Option<Value> {
        let has_answered = conversation.last_result.as_ref().is_some_and(|it| it.step == ANSWERED);
        if !has_answered && self.tool(|_| true).is_some() {
            return None;
        }
        let value = self.0.pointer("/output_config/format/schema").map(smallest_value);
        Some(text(&value.map_or("done".into(), |it| it.to_string())))
    }

    fn item(&self, step: usize, action: Action) -> Option<Value> {
        let schema = self.tool(|name| name == ANSWER_TOOL).map(|tool| &tool["input_schema"]);
        Some(match (action, schema) {
            (Action::Say(None), Some(schema)) => {
                call(ANSWERED, ANSWER_TOOL, &smallest_value(schema))
            }
            (Action::Say(Some(said)), Some(_)) => match serde_json::from_str(said) {
                Ok(value @ Value::Object(_)) => call(ANSWERED, ANSWER_TOOL, &value),
                _ => text(said),
            },
            (Action::Say(said), None) => text(said.unwrap_or("done")),
            (Action::Note(said), _) => text(said),
            (Action::Run(command), _) => {
                let shell = self.tool(|name| name.eq_ignore_ascii_case("bash"));
                let name = shell.and_then(|shell| shell["name"].as_str()).unwrap_or("Bash");
                let required =
                    shell.into_iter().flat_map(|it| elements(&it["input_schema"]["required"]));
                let mut input: Value =
                    required.filter_map(Value::as_str).map(|it| (it, "scripted")).collect();
                input["command"] = command.into();
                call(step, name, &input)
            }
            (Action::Call(tool, input), _) => call(step, tool, &input),
            (Action::Patch(_) | Action::Js(_), _) => return None,
        })
    }

    fn opening(&self, id: &str) -> Value {
        let mut message = self.message(id, &[]);
        (message["stop_reason"], message["usage"]["output_tokens"]) = (Value::Null, 1.into());
        json!({"type": "message_start", "message": message})
    }

    fn events(&self, index: usize, block: &Value) -> Vec<Value> {
        let mut empty = block.clone();
        let delta = if block["type"] == "text" {
            json!({"type": "text_delta", "text": std::mem::replace(&mut empty["text"], "".into())})
        } else {
            let input = std::mem::replace(&mut empty["input"], json!({}));
            json!({"type": "input_json_delta", "partial_json": input.to_string()})
        };
        vec![
            json!({"type": "content_block_start", "index": index, "content_block": empty}),
            json!({"type": "content_block_delta", "index": index, "delta": delta}),
            json!({"type": "content_block_stop", "index": index}),
        ]
    }

    fn closing(&self, id: &str, blocks: &[Value]) -> Vec<Value> {
        let message = self.message(id, blocks);
        let delta = json!({"stop_reason": message["stop_reason"], "stop_sequence": null});
        let usage = json!({"output_tokens": message["usage"]["output_tokens"]});
        vec![
            json!({"type": "message_delta", "delta": delta, "usage": usage}),
            json!({"type": "message_stop"}),
        ]
    }

    fn failure(&self, _id: &str, code: &str) -> Value {
        json!({"type": "error", "error": {"type": code, "message": format!("scripted {code}")}})
    }

    fn unstreamed(&self, id: &str, blocks: &[Value]) -> Option<Value> {
        (self.0["stream"] != true).then(|| self.message(id, blocks))
    }
}

/// The step of a call that ends the script.
const ANSWERED: usize = 1 << 30;

impl Messages {
    fn tool(&self, is_wanted: impl Fn(&str) -> bool) -> Option<&Value> {
        elements(&self.0["tools"]).find(|tool| tool["name"].as_str().is_some_and(&is_wanted))
    }

    fn message(&self, id: &str, blocks: &[Value]) -> Value {
        let calls = blocks.iter().any(|block| block["type"] == "tool_use");
        json!({
            "type": "message", "id": id, "role": "assistant", "model": self.0["model"],
            "content": blocks, "stop_reason": if calls { "tool_use" } else { "end_turn" },
            "stop_sequence": null,
            "usage": {
                "input_tokens": 55, "cache_creation_input_tokens": 5,
                "cache_read_input_tokens": 40, "output_tokens": 10,
            },
        })
    }
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn call(step: usize, tool: &str, input: &Value) -> Value {
    json!({"type": "tool_use", "id": unique(&format!("toolu_step{step}")), "name": tool, "input": input})
}
