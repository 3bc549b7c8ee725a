//! What a request says so far. An agent sends its whole history, so the server remembers nothing.

use serde_json::{Value, json};

#[derive(Default)]
pub struct Conversation {
    /// What the user asked, oldest first.
    pub prompts: Vec<String>,
    /// The newest tool result since the newest prompt.
    pub last_result: Option<ToolResult>,
}

pub struct ToolResult {
    /// The step that asked for it, which the call's id carries.
    pub step: usize,
    /// What the agent says about the call.
    pub status: String,
    pub output: String,
}

impl Conversation {
    pub fn add_prompt(&mut self, prompt: String) {
        self.prompts.push(prompt);
        self.last_result = None;
    }

    /// A slow command's output comes in parts, one for each time that it is waited for.
    pub fn add_result(&mut self, call_id: &Value, status: &str, output: &str) -> Option<()> {
        let step = call_id.as_str()?.split_once("step")?.1.split_once('_')?.0.parse().ok()?;
        let earlier = self.last_result.take().filter(|it| it.step == step);
        let output = earlier.map(|it| it.output).unwrap_or_default() + output;
        self.last_result = Some(ToolResult { step, status: status.into(), output });
        Some(())
    }
}

pub fn unique(prefix: &str) -> String {
    format!("{prefix}_{:016x}", fastrand::u64(..))
}

pub fn elements(array: &Value) -> impl DoubleEndedIterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn text_of(content: &Value) -> String {
    let parts = elements(content).filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n")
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
