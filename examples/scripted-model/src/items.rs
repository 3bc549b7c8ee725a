//! The output items of an answer, in the form that the request's model would use.

use serde_json::{Value, json};

use crate::conversation::{Conversation, ToolResult};

pub fn unique(prefix: &str) -> String {
    format!("{prefix}_{:016x}", fastrand::u64(..))
}

pub fn message(phase: &str, text: &str) -> Value {
    json!({
        "type": "message", "id": unique("msg"), "role": "assistant", "phase": phase,
        "content": [{"type": "output_text", "text": text}],
    })
}

pub fn function_call(step: usize, tool: &str, arguments: &Value) -> Value {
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

pub fn text_call(step: usize, tool: &str, input: &str) -> Value {
    json!({
        "type": "custom_tool_call", "id": unique("ctc"), "call_id": unique(&format!("step{step}")),
        "name": tool, "input": input,
    })
}

pub fn shell_call(step: usize, command: &str, conversation: &Conversation) -> Value {
    let arguments = json!({"cmd": command});
    if conversation.offers("exec_command") {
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

pub fn patch_call(step: usize, body: &str, conversation: &Conversation) -> Value {
    let mut patch = body.replace("\\n", "\n").trim_matches('\n').to_owned();
    if !patch.starts_with("*** Begin Patch") {
        patch = format!("*** Begin Patch\n{patch}\n*** End Patch");
    }
    if conversation.offers("apply_patch") {
        text_call(step, "apply_patch", &patch)
    } else if conversation.offers("exec") {
        text_call(step, "exec", &format!("text(await tools.apply_patch({}));", json!(patch)))
    } else {
        shell_call(step, &format!("apply_patch <<'PATCH_END'\n{patch}\nPATCH_END"), conversation)
    }
}

/// The call that goes on waiting, if Codex says that the tool is still running.
pub fn wait_call(result: &ToolResult) -> Option<Value> {
    let id_after = |words| result.status.split_once(words)?.1.split_whitespace().next();
    if let Some(cell) = id_after("running with cell ID") {
        return Some(function_call(result.step, "wait", &json!({"cell_id": cell})));
    }
    let session: u64 = id_after("running with session ID")?.parse().ok()?;
    Some(function_call(result.step, "write_stdin", &json!({"session_id": session})))
}

pub fn smallest_value(schema: &Value) -> Value {
    if let Some(fixed) = schema.get("const").or(schema.pointer("/enum/0")) {
        return fixed.clone();
    }
    if let Some(choice) = schema.pointer("/anyOf/0") {
        return smallest_value(choice);
    }
    match schema.pointer("/type/0").unwrap_or(&schema["type"]).as_str() {
        Some("object") => {
            let fields = schema["properties"].as_object().into_iter().flatten();
            fields.map(|(name, field)| (name.clone(), smallest_value(field))).collect()
        }
        Some("array") => json!([]),
        Some("string") => json!("mock"),
        Some("integer" | "number") => json!(0),
        Some("boolean") => json!(true),
        _ => Value::Null,
    }
}
