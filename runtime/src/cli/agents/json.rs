//! The JSON that `subjail agent` prints, and its schemas.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use subjail_base::Result;

use crate::cli::output;
use crate::fanout::{Conclusion, News};

/// What `subjail agent run` and `resume` print at the end.
#[derive(Serialize, JsonSchema)]
pub(super) struct Results {
    /// Whether every task succeeded.
    pub success: bool,
    /// Why nothing was started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// In task order.
    pub results: Vec<Conclusion>,
}

/// One line of `--events`.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(super) enum EventLine<'a> {
    /// The last line.
    Results(&'a Results),
    #[serde(untagged)]
    News {
        #[serde(flatten)]
        news: &'a News,
        /// The task's place, from 0.
        index: usize,
        name: &'a str,
    },
}

impl EventLine<'_> {
    pub fn print(&self) -> Result<()> {
        let indented = output::json(self)?;
        output::print(&indented.lines().map(str::trim_start).chain(["\n"]).collect::<String>())
    }
}

pub(in crate::cli) fn results_schema() -> Schema {
    schema_of::<Results>()
}

pub(in crate::cli) fn event_schema() -> Schema {
    schema_of::<EventLine>()
}

fn schema_of<T: JsonSchema>() -> Schema {
    SchemaSettings::default().for_serialize().into_generator().into_root_schema_for::<T>()
}
