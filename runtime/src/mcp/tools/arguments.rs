//! The arguments that several tools take.

use std::path::PathBuf;

use schemars::{JsonSchema, Schema};
use serde::Deserialize;
use subjail_launcher::Span;
use subjail_policy::Mode;

use crate::mcp::ceiling::JailArgs;

pub(super) fn mode_schema(_: &mut schemars::SchemaGenerator) -> Schema {
    schemars::json_schema!({"type": "string", "enum": ["read-only", "workspace-write", "full"]})
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
pub(super) struct Jail {
    /// `read-only` (the default), or `workspace-write` to edit files. Edits are staged until you
    /// call apply_changes. It can never be above your own sandbox.
    #[serde(default)]
    #[schemars(schema_with = "mode_schema")]
    sandbox: Option<Mode>,
    /// `true` lets a `read-only` jail write anywhere in the project, as some tests must. All that it
    /// writes is thrown away.
    scratch: Option<bool>,
    /// `true` gives the jail a private copy of ignored folders too, such as `node_modules`, so that
    /// later changes to them do not show in it. The copy takes time.
    snapshot: Option<bool>,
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
    pub from: Ids,
}

impl Jail {
    pub fn wish(&self) -> JailArgs {
        let Self { sandbox, scratch, cwd, network, timeout, .. } = self.clone();
        let (sandbox, scratch) = (sandbox.unwrap_or_default(), scratch.unwrap_or_default());
        JailArgs { sandbox, scratch, snapshot: self.snapshot == Some(true), cwd, network, timeout }
    }

    /// Whether an argument is given that only a new jail can take.
    pub fn shapes_a_jail(&self) -> bool {
        self.sandbox.is_some()
            || self.scratch.is_some()
            || self.snapshot.is_some()
            || self.network.is_some()
            || !self.from.0.is_empty()
    }

    /// These arguments, with the missing ones taken from `common`.
    pub fn or(self, common: Self) -> Self {
        Self {
            sandbox: self.sandbox.or(common.sandbox),
            scratch: self
                .scratch
                .or(common.scratch.filter(|_| self.sandbox.is_none_or(|it| !it.is_writable()))),
            snapshot: self.snapshot.or(common.snapshot),
            cwd: self.cwd.or(common.cwd),
            network: self.network.or(common.network),
            timeout: self.timeout.or(common.timeout),
            from: if self.from.0.is_empty() { common.from } else { self.from },
        }
    }
}

/// A list of ids. One id alone is taken for a list of it.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(from = "OneOrMany")]
#[schemars(!from, description = "")]
pub(super) struct Ids(pub Vec<String>);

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
