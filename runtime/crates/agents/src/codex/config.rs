//! The user's Codex configuration, as plain Codex would have it. Nothing else reads it.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value as Json;
use subjail_base::paths::expand_home;
use subjail_base::{Error, Result};
use toml::{Table, Value};

use super::settings::{CARRIED, CARRIED_FILES, carried_features};
use crate::agent::{EFFORT, MODEL};
use crate::files;

/// Where an administrator configures Codex for all users.
pub(super) const SYSTEM_FOLDER: &str = "/etc/codex";
pub(super) const SYSTEM_FILES: [&str; 3] =
    ["config.toml", "managed_config.toml", "requirements.toml"];

pub(super) struct Config {
    pub home: PathBuf,
    pub all: Table,
}

/// The `[agents]` table.
#[derive(Default, Deserialize)]
pub(super) struct AgentSettings {
    pub max_concurrent_threads_per_session: Option<NonZeroUsize>,
    pub max_threads: Option<NonZeroUsize>,
    pub max_depth: Option<u64>,
    pub job_max_runtime_seconds: Option<NonZeroU64>,
    default_subagent_model: Option<String>,
    default_subagent_reasoning_effort: Option<String>,
}

impl Config {
    /// The user's own file, which is all there is unless an administrator or a workspace adds more.
    pub fn read(home: PathBuf) -> Result<Self> {
        Ok(Self { all: files::read_toml(&home.join("config.toml"))?.unwrap_or_default(), home })
    }

    /// Takes Codex's own answer to `config/read`, and lays the `required` provider over it.
    ///
    /// The layers are merged here because the merged answer is full of Codex's defaults.
    pub fn adopt(&mut self, mut answer: Json, required: &Table) {
        let layers = answer["layers"].as_array_mut().map(std::mem::take).unwrap_or_default();
        let counts =
            |it: &Json| it["name"]["type"] != "sessionFlags" && it["disabledReason"].is_null();
        for mut layer in layers.into_iter().rev().filter(counts) {
            files::merge(&mut self.all, files::from_json(layer["config"].take()));
        }
        let merged = files::from_json(answer["config"].take());
        let decided = ["model", "model_provider", "chatgpt_base_url", "cli_auth_credentials_store"];
        self.all.extend(files::only(&merged, &[&decided]));
        self.all
            .extend(required.get("modelProvider").map(|id| ("model_provider".into(), id.clone())));
        // A required provider replaces the user's of that name, and takes nothing over from it.
        let providers = required.get("modelProviders").and_then(Value::as_table).cloned();
        let own = self.all.entry("model_providers").or_insert(Table::new().into());
        own.as_table_mut()
            .into_iter()
            .for_each(|own| own.extend(providers.clone().unwrap_or_default()));
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.all.get(key)?.as_str().filter(|text| !text.is_empty())
    }

    pub fn path(&self) -> PathBuf {
        self.home.join("config.toml")
    }

    pub fn provider_id(&self) -> &str {
        // Older releases select a profile in the file itself.
        let of_profile = self.text("profile").and_then(|name| {
            files::lookup(&self.all, &["profiles", name, "model_provider"])?.as_str()
        });
        of_profile.or(self.text("model_provider")).unwrap_or("openai")
    }

    pub fn agents(&self) -> Result<AgentSettings> {
        let agents = self.all.get("agents").cloned().map(Value::try_into).transpose();
        agents.map(Option::unwrap_or_default).map_err(|error: toml::de::Error| {
            Error::bad_input(
                format!("`[agents]` in `{}`: {}", self.path().display(), error.message()),
                "write each of its limits as a whole number above zero",
            )
        })
    }

    /// The user's own `AGENTS.md`.
    pub fn instructions(&self) -> Result<Option<String>> {
        for name in ["AGENTS.override.md", "AGENTS.md"] {
            let text = files::read_if_present(&self.home.join(name))?;
            if text.as_ref().is_some_and(|text| !text.trim().is_empty()) {
                return Ok(text);
            }
        }
        Ok(None)
    }

    /// The part of these settings that a child gets. A chat is no sub-agent.
    pub fn carried(&self, is_interactive: bool) -> Result<Table> {
        let mut carried = files::only(&self.all, &[CARRIED, CARRIED_FILES]);
        let features = self.all.get("features").and_then(Value::as_table);
        carried.extend(features.map(|it| ("features".into(), carried_features(it).into())));
        if is_interactive {
            carried.extend(files::only(&self.all, &[&["tui", "notice"]]));
            return Ok(carried);
        }
        let agents = self.agents()?;
        let defaults = [
            (MODEL, agents.default_subagent_model),
            (EFFORT, agents.default_subagent_reasoning_effort),
        ];
        for (key, default) in defaults {
            carried.extend(default.map(|value| (key.to_owned(), value.into())));
        }
        Ok(carried)
    }
}

/// A path as Codex reads it in a settings file that lies in `folder`.
pub(super) fn resolve(folder: &Path, named: &str) -> PathBuf {
    folder.join(expand_home(named.as_ref(), &std::env::home_dir().unwrap_or_default()))
}
