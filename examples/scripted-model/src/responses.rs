//! OpenAI's Responses API, which Codex speaks.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::{Value, json};

use crate::TOKENS_PER_ANSWER;
use crate::conversation::{Conversation, ToolResult, elements, smallest_value, text_of, unique};
use crate::script::{Action, Api};

/// Codex files its own context under the user's role too, in tags or under this heading.
static CONTEXT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^\s*(<[a-z_]+[ >]|# AGENTS\.md)").unwrap());

/// One request.
pub struct Responses(pub Value);

impl Api for Responses {
    fn conversation(&self) -> Option<Conversation> {
        let mut conversation = Conversation::default();
        for item in self.0["input"].as_array()? {
            let text = text_of(&item["content"]);
            let is_context = CONTEXT.is_match(&text) && !text.trim_start().starts_with("<stdin>");
            if item["role"] == "user" && !is_context {
                conversation.add_prompt(text);
            } else if item["type"].as_str().is_some_and(|kind| kind.ends_with("_output")) {
                let text = text_of(&item["output"]);
                let (status, output) = text.split_once("Output:\n").unwrap_or(("", &text));
                conversation.add_result(&item["call_id"], status, output);
            }
        }
        Some(conversation)
    }

    fn unscripted(&self, conversation: &Conversation) -> Option<Value> {
        if elements(&self.0["input"]).any(|item| item["type"] == "compaction_trigger") {
            return Some(json!({"type": "compaction", "encrypted_content": "scripted"}));
        }
        // A compaction drops the tool results, so the script would start over for ever.
        let mut since_prompt =
            elements(&self.0["input"]).rev().take_while(|item| item["role"] != "user");
        if since_prompt.any(|item| item["type"] == "compaction") {
            return self.item(0, Action::Say(None));
        }
        conversation.last_result.as_ref().and_then(wait_call)
    }

    fn item(&self, step: usize, action: Action) -> Option<Value> {
        Some(match action {
            Action::Note(text) => message("commentary", text),
            Action::Say(Some(text)) => message("final_answer", text),
            Action::Say(None) => {
                let value = self.0.pointer("/text/format/schema").map(smallest_value);
                message("final_answer", &value.map_or("done".into(), |it| it.to_string()))
            }
            Action::Run(command) => shell_call(step, command, self),
            Action::Patch(body) => patch_call(step, body, self),
            Action::Js(source) => text_call(step, "exec", source),
            Action::Call(tool, arguments) => function_call(step, tool, &arguments),
        })
    }

    fn opening(&self, id: &str) -> Value {
        json!({"type": "response.created", "response": {"id": id}})
    }

    fn events(&self, index: usize, item: &Value) -> Vec<Value> {
        vec![json!({"type": "response.output_item.done", "output_index": index, "item": item})]
    }

    fn closing(&self, id: &str, _items: &[Value]) -> Vec<Value> {
        let usage = json!({
            "input_tokens": 100, "input_tokens_details": {"cached_tokens": 40},
            "output_tokens": 10, "output_tokens_details": {"reasoning_tokens": 2},
            "total_tokens": TOKENS_PER_ANSWER,
        });
        vec![json!({"type": "response.completed", "response": {"id": id, "usage": usage}})]
    }

    fn failure(&self, id: &str, code: &str) -> Value {
        let error = json!({"code": code, "message": format!("scripted {code}")});
        json!({"type": "response.failed", "response": {"id": id, "error": error}})
    }
}

impl Responses {
    /// Code-mode models get their tools as input items, the others at the top level.
    fn offers(&self, tool: &str) -> bool {
        lists(&self.0, tool) || elements(&self.0["input"]).any(|item| lists(item, tool))
    }
}

fn lists(holder: &Value, name: &str) -> bool {
    elements(&holder["tools"]).any(|tool| tool["name"] == name || lists(tool, name))
}

fn message(phase: &str, text: &str) -> Value {
    json!({
        "type": "message", "id": unique("msg"), "role": "assistant", "phase": phase,
        "content": [{"type": "output_text", "text": text}],
    })
}

fn function_call(step: usize, tool: &str, arguments: &Value) -> Value {
    let mut call = json!({
        "type": "function_call", "id": unique("fc"), "call_id": unique(&format!("step{step}")),
        "name": tool, "arguments": arguments.to_string(),
    });
    if let Some((namespace, name)) = tool.rsplit_once('.') {
        call["namespace"] = namespace.into();
        call["name"] = name.into();
    }
    call
}

fn text_call(step: usize, tool: &str, input: &str) -> Value {
    json!({
        "type": "custom_tool_call", "id": unique("ctc"), "call_id": unique(&format!("step{step}")),
        "name": tool, "input": input,
    })
}

fn shell_call(step: usize, command: &str, request: &Responses) -> Value {
    let arguments = json!({"cmd": command});
    if request.offers("exec_command") {
        return function_call(step, "exec_command", &arguments);
    }
    let source = format!(
        "const parts = [await tools.exec_command({arguments})];
         for (let last; (last = parts.at(-1)).exit_code == null && last.session_id != null; )
           parts.push(await tools.write_stdin({{session_id: last.session_id}}));
         text(parts.map(part => part.output).join(''));"
    );
    text_call(step, "exec", &source)
}

fn patch_call(step: usize, body: &str, request: &Responses) -> Value {
    let mut patch = body.replace("\\n", "\n").trim_matches('\n').to_owned();
    if !patch.starts_with("*** Begin Patch") {
        patch = format!("*** Begin Patch\n{patch}\n*** End Patch");
    }
    if request.offers("apply_patch") {
        text_call(step, "apply_patch", &patch)
    } else if request.offers("exec") {
        text_call(step, "exec", &format!("text(await tools.apply_patch({}));", json!(patch)))
    } else {
        shell_call(step, &format!("apply_patch <<'PATCH_END'\n{patch}\nPATCH_END"), request)
    }
}

/// The call that goes on waiting, if Codex says that the tool is still running.
fn wait_call(result: &ToolResult) -> Option<Value> {
    let id_after = |words| result.status.split_once(words)?.1.split_whitespace().next();
    if let Some(cell) = id_after("running with cell ID") {
        return Some(function_call(result.step, "wait", &json!({"cell_id": cell})));
    }
    let session: u64 = id_after("running with session ID")?.parse().ok()?;
    Some(function_call(result.step, "write_stdin", &json!({"session_id": session})))
}
