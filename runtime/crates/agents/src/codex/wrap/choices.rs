//! The sandbox and the provider that settings ask for.

use std::collections::BTreeMap;
use std::fs;

use serde::{Deserialize, Serialize};
use subjail_base::Result;
use subjail_policy::Mode;
use toml::{Table, Value};

use crate::codex::config::Config;
use crate::codex::settings::{CARRIED, PROVIDER};
use crate::error::AgentError;
use crate::files;
use crate::kind::Kind;
use crate::wrap::fingerprint;

/// The settings by which an orchestrator asks for a sandbox.
const ASKING: &[&str] =
    &["sandbox_mode", "sandbox_workspace_write", "default_permissions", "web_search"];
/// The settings that choose where requests go.
const ROUTING: &[&str] =
    &["model_provider", "model_providers", "openai_base_url", "chatgpt_base_url"];

/// What a stand-in knows of the user's own Codex settings.
#[derive(Serialize, Deserialize)]
pub(in crate::codex) struct UserChoices {
    pub(super) asked: Table,
    /// `None` for a profile that leads to another provider.
    pub(super) profiles: BTreeMap<String, Option<Table>>,
    pub(super) provider: Destination,
}

/// The user's provider, told in a way that gives away no address, which may hold a key.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Destination {
    id: String,
    addresses: [Option<u64>; 2],
}

impl UserChoices {
    pub fn of(config: &Config) -> Self {
        let id = config.provider_id().to_owned();
        let provider = Destination { addresses: addresses(&config.all, &id), id };
        let profile = |entry: fs::DirEntry| {
            let name = entry.file_name().to_str()?.strip_suffix(".config.toml")?.to_owned();
            let all = files::read_toml(&entry.path()).ok()??;
            Some((name, provider.is_kept_by(&all).then(|| files::only(&all, &[ASKING, CARRIED]))))
        };
        let entries = fs::read_dir(&config.home).into_iter().flatten().flatten();
        let profiles = entries.filter_map(profile).collect();
        Self { asked: files::only(&config.all, &[ASKING]), profiles, provider }
    }
}

impl Destination {
    /// Whether `settings`, laid over the user's, still lead to the user's provider.
    pub fn is_kept_by(&self, settings: &Table) -> bool {
        let id = settings.get("model_provider").map_or(Some(&*self.id), Value::as_str);
        let mut pairs = addresses(settings, &self.id).into_iter().zip(self.addresses);
        id.is_some_and(|id| id == self.id || id == PROVIDER)
            && pairs.all(|(asked, own)| asked.is_none() || asked == own)
    }

    pub fn check(&self, settings: &Table) -> Result<()> {
        if self.is_kept_by(settings) { Ok(()) } else { Err(other_provider("this call of Codex")) }
    }
}

pub(super) fn other_provider(asked_by: &str) -> subjail_base::Error {
    AgentError::OtherProvider { agent: Kind::Codex, asked_by: asked_by.into() }.into()
}

/// Hashes of the addresses that `settings` give the provider `id`.
fn addresses(settings: &Table, id: &str) -> [Option<u64>; 2] {
    let paths: [&[&str]; 2] = match id {
        "openai" => [&["openai_base_url"], &["chatgpt_base_url"]],
        _ => [&["model_providers", id, "base_url"], &[]],
    };
    paths.map(|path| files::lookup(settings, path)?.as_str().map(fingerprint))
}

/// The settings of an orchestrator's own file that choose a model, a provider or a sandbox.
pub(super) fn relevant_part(all: &Table) -> Table {
    files::only(all, &[ASKING, CARRIED, ROUTING])
}

/// `settings` without their choice of a provider, which may hold the orchestrator's key.
pub(super) fn without_provider(mut settings: Table) -> Table {
    settings.retain(|key, _| !ROUTING.contains(&key));
    settings
}

/// The mode that `settings` ask for, if they do.
pub(super) fn mode_in(settings: &Table) -> Option<Mode> {
    let named = ["sandbox_mode", "default_permissions"].map(|key| settings.get(key));
    named.into_iter().flatten().map(|name| mode_named(Value::as_str(name))).min()
}

/// Reads any of Codex's names for a sandbox. One that is not known counts as the lowest.
pub(super) fn mode_named(name: Option<&str>) -> Mode {
    match name.unwrap_or_default().trim_start_matches(':') {
        "danger-full-access" | "dangerFullAccess" | "externalSandbox" => Mode::Full,
        "workspace-write" | "workspaceWrite" | "workspace" => Mode::WorkspaceWrite,
        _ => Mode::ReadOnly,
    }
}
