//! The real Codex CLI, set up as a user would have it, with the scripted model as its provider.

use scripted_model::{ScriptedModel, codex_config};

use crate::TestHost;

/// The made-up credential of the scripted provider.
pub const MODEL_KEY: &str = "sk-made-up-0123456789abcdefghijklmnopqrstuvwxyz";

impl TestHost {
    /// The same host with npm's `codex` and `codex-mcp-server` on `PATH`, but not configured.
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
