//! The tools. Each is the type of its arguments, whose doc comments are what a model reads.

mod command;
mod input;
mod review;
mod spawn;
mod watch;

use std::path::PathBuf;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::call::Call;
use super::ceiling::{Flags, Wish};
use crate::{Error, Mode, Result, Span};

pub(super) const ALL: &[Entry] = &[
    entry::<spawn::SpawnAgent>(),
    entry::<input::SendInput>(),
    entry::<watch::WaitAgent>(),
    entry::<input::CloseAgent>(),
    entry::<input::ResumeAgent>(),
    entry::<watch::ListAgents>(),
    entry::<command::RunCommand>(),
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

fn mode_schema(_: &mut schemars::SchemaGenerator) -> Schema {
    schemars::json_schema!({"type": "string", "enum": ["read-only", "workspace-write", "full"]})
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
struct Jail {
    /// `read-only` (the default), or `workspace-write` to edit files. Edits are staged until you
    /// call apply_changes. It can never be above your own sandbox.
    #[serde(default)]
    #[schemars(schema_with = "mode_schema")]
    sandbox: Option<Mode>,
    /// The folder to work in; yours by default. For `workspace-write`, yours or one below it.
    cwd: Option<PathBuf>,
    /// `true` asks for the network, if you have it yourself; `false` turns it off. By default the
    /// jail reaches only the hosts that the user gave the server, which is usually none.
    network: Option<bool>,
    /// Seconds after which the jail is ended. Its edits are kept.
    #[schemars(with = "Option<u64>")]
    timeout: Option<Span>,
    /// Ids of finished agents or runs whose unapplied changes this one starts on top of, for
    /// example to test them. Its own changes then include theirs.
    #[serde(default)]
    from: Ids,
}

impl Jail {
    fn wish(&self) -> Wish {
        let Self { sandbox, cwd, network, timeout, .. } = self.clone();
        Wish { sandbox: sandbox.unwrap_or_default(), cwd, network, timeout }
    }
}

/// A list of ids. One id alone is taken for a list of it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(from = "OneOrMany")]
#[schemars(!from, description = "")]
struct Ids(Vec<String>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an id, or a list of ids")]
enum OneOrMany {
    One(String),
    Many(Vec<String>),
}

impl From<OneOrMany> for Ids {
    fn from(written: OneOrMany) -> Self {
        let mut ids = match written {
            OneOrMany::One(id) => vec![id],
            OneOrMany::Many(ids) => ids,
        };
        let mut seen = std::collections::HashSet::new();
        ids.retain(|id| seen.insert(id.clone()));
        Self(ids)
    }
}
