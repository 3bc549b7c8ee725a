//! The real agents, set up as a user would have them, with the scripted model as their provider.

use scripted_model::{ScriptedModel, claude_settings, codex_config};
use serde_json::Value;

use crate::TestHost;

/// The made-up credential of the scripted provider.
pub const MODEL_KEY: &str = "sk-made-up-0123456789abcdefghijklmnopqrstuvwxyz";

impl TestHost {
    /// The same host with npm's `codex`, `claude` and the other pinned tools on `PATH`, but not configured.
    pub fn with_codex_installed(&self) -> Self {
        self.with_path(self.tools().join("node_modules/.bin"))
    }

    /// Also starts a model that requires [`MODEL_KEY`], and writes `~/.codex/config.toml` for it.
    ///
    /// The model stops when it is dropped.
    pub fn with_codex(&self) -> (Self, ScriptedModel) {
        let model = ScriptedModel::start("127.0.0.1:0").unwrap();
        model.require_key(MODEL_KEY);
        self.write("~/.codex/config.toml", codex_config(&model.base_url(), MODEL_KEY));
        (self.with_codex_installed(), model)
    }

    /// The same, with Claude Code set up for that model too.
    pub fn with_agents(&self) -> (Self, ScriptedModel) {
        let (host, model) = self.with_codex();
        let origin = format!("http://{}", model.address());
        self.write("~/.claude/settings.json", claude_settings(&origin, MODEL_KEY));
        (host, model)
    }

    /// Edits `~/.claude/settings.json`.
    pub fn configure_claude(&self, edit: impl FnOnce(&mut Value)) {
        let mut settings = serde_json::from_str(&self.read("~/.claude/settings.json")).unwrap();
        edit(&mut settings);
        self.write("~/.claude/settings.json", settings.to_string());
    }

    /// Merges TOML `settings` into `~/.codex/config.toml`.
    pub fn configure_codex(&self, settings: &str) {
        let mut config = self.read("~/.codex/config.toml").parse().unwrap();
        merge(&mut config, settings.parse().unwrap());
        self.write("~/.codex/config.toml", config.to_string());
    }
}

fn merge(table: &mut toml::Table, additions: toml::Table) {
    for (key, addition) in additions {
        match (table.get_mut(&key), addition) {
            (Some(toml::Value::Table(inner)), toml::Value::Table(more)) => merge(inner, more),
            (_, value) => drop(table.insert(key, value)),
        }
    }
}
