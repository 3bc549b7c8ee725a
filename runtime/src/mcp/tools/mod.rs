//! The tools. Each is the type of its arguments, whose doc comments are what a model reads.

mod arguments;
mod command;
mod input;
mod jail;
mod results;
mod review;
mod spawn;
mod watch;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::Value;
use subjail_base::{Error, Result};

use super::call::Call;
use super::ceiling::Flags;

pub(super) const ALL: &[Entry] = &[
    entry::<spawn::SpawnAgent>(),
    entry::<input::SendInput>(),
    entry::<watch::WaitAgent>(),
    entry::<input::CloseAgent>(),
    entry::<input::ResumeAgent>(),
    entry::<watch::ListAgents>(),
    entry::<command::RunCommand>(),
    entry::<jail::OpenJail>(),
    entry::<jail::CloseJail>(),
    entry::<review::GetDiff>(),
    entry::<review::ApplyChanges>(),
    entry::<review::DiscardChanges>(),
    entry::<review::ReadOutput>(),
];

trait Tool: DeserializeOwned + JsonSchema + Send + 'static {
    const NAME: &'static str;
    const EFFECT: Effect;

    fn call(self, call: Arc<Call>) -> impl Future<Output = Result<Value>> + Send;
}

/// What a tool can do, for its annotations.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    Reads,
    /// Changes the server's own state, and loses no work.
    Manages,
    RunsCommands,
    /// As `RunsCommands`, and talks to a model provider.
    RunsAgents,
    /// Overwrites or deletes files.
    Destroys,
}

/// A [`Tool`] with its type erased.
pub(super) struct Entry {
    pub name: &'static str,
    pub describe: fn(&Flags) -> rmcp::model::Tool,
    pub call: fn(JsonObject, Arc<Call>) -> BoxFuture<'static, Result<Value>>,
}

const fn entry<T: Tool>() -> Entry {
    Entry {
        name: T::NAME,
        describe: describe::<T>,
        call: |arguments, call| Box::pin(async { parse::<T>(arguments)?.call(call).await }),
    }
}

fn parse<T: Tool>(mut arguments: JsonObject) -> Result<T> {
    // Models write `null` for an argument that they leave out.
    arguments.retain(|_, value| !value.is_null());
    serde_json::from_value(arguments.into()).map_err(|cause| {
        let schema = schema::<T>();
        let fields = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        let typed = fields.map(|(name, field)| format!("`{name}` ({})", kind_of(field)));
        Error::bad_input(
            format!("the arguments do not fit `{}`: {cause}", T::NAME),
            format!("it takes: {}", typed.collect::<Vec<_>>().join(", ")),
        )
    })
}

fn kind_of(field: &Value) -> &str {
    field["type"].as_str().unwrap_or("any")
}

fn describe<T: Tool>(flags: &Flags) -> rmcp::model::Tool {
    let mut schema = schema::<T>();
    schema.remove("title");
    let description = schema.remove("description");
    let description = description.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
    let runs = matches!(T::EFFECT, Effect::RunsCommands | Effect::RunsAgents);
    // A `full` child writes outside its workspace at once, and has the user's network.
    let is_unconfined = runs && flags.allow_full();
    let annotations = ToolAnnotations::new()
        .read_only(T::EFFECT == Effect::Reads)
        .destructive(T::EFFECT == Effect::Destroys || is_unconfined)
        .open_world(
            T::EFFECT == Effect::RunsAgents || is_unconfined || runs && flags.allow_network(),
        );
    rmcp::model::Tool::new(T::NAME, description, schema).annotate(annotations)
}

/// A flat schema with one type a field, which every client's model can take.
fn schema<T: Tool>() -> JsonObject {
    let plain = |schema: &mut Schema| {
        let Some(fields) = schema.as_object_mut() else { return };
        fields.retain(|key, _| key != "default" && key != "format");
        for (key, value) in fields {
            match (key.as_str(), &mut *value) {
                ("type", Value::Array(kinds)) if !kinds.is_empty() => *value = kinds.remove(0),
                ("enum", Value::Array(choices)) => choices.retain(|choice| !choice.is_null()),
                ("description", Value::String(text)) => *text = text.replace('\n', " "),
                _ => {}
            }
        }
    };
    let mut settings = SchemaSettings::draft2020_12()
        .with_transform(schemars::transform::RecursiveTransform(plain));
    (settings.inline_subschemas, settings.meta_schema) = (true, None);
    let schema = settings.into_generator().into_root_schema_for::<T>();
    schema.as_object().cloned().unwrap_or_default()
}
