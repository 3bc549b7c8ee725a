//! What Codex's terminal interface needs on top of a child's settings.

use std::path::Path;

use serde_json::Value as Json;
use subjail_launcher::plan::JailExtras;
use subjail_policy::{Mode, Policy};
use toml::{Table, Value};

use super::config::SYSTEM_FOLDER;
use crate::briefing;
use crate::files::{lookup, merge, nested};

/// The part of Codex's own default that every release knows.
const STATUS_LINE: [&str; 2] = ["model-with-reasoning", "current-dir"];

/// What the jail fixes, whatever a trusted project says.
const ABOVE_THE_PROJECT: [&[&str]; 7] = [
    &["model_provider"],
    &["approval_policy"],
    &["sandbox_mode"],
    &["default_permissions"],
    &["web_search"],
    &["agents", "enabled"],
    &["features", "hooks"],
];

/// Fits a child's `config` and jail for a person. Returns the flags that go with them. `models` is
/// Codex's list of those.
pub(super) fn equip(
    config: &mut Table,
    models: Option<&Json>,
    policy: &Policy,
    extras: &mut JailExtras,
) -> Vec<String> {
    answer_dialogs(config, models, &policy.workspace);
    // Under `full` the screen's "Full Access" is true, and `/etc` is the host's own.
    if policy.mode < Mode::Full {
        show_the_jail(config, policy, extras);
    }
    let flag = |key: &&[&str]| Some(format!("--config={}={}", key.join("."), lookup(config, key)?));
    ABOVE_THE_PROJECT.iter().filter_map(flag).collect()
}

/// A jail's Codex has a new home at each start, so it would ask these again and again.
fn answer_dialogs(config: &mut Table, models: Option<&Json>, workspace: &Path) {
    // The project's own settings then load, inside the jail.
    merge(config, nested(&["projects", &workspace.to_string_lossy(), "trust_level"], "trusted"));
    merge(config, nested(&["features", "daemon_auto_start"], false));
    merge(config, nested(&["tui", "show_tooltips"], false));
    let models = models.and_then(|list| list["models"].as_array());
    for model in models.into_iter().flatten() {
        if let (Some(old), Some(new)) = (model["slug"].as_str(), model["upgrade"]["model"].as_str())
        {
            merge(config, nested(&["notice", "model_migrations", old], new));
        }
    }
}

/// Makes the jail the only choice under `/permissions`, by its own name. Codex would call it "YOLO
/// mode", and offer modes that need its own sandbox, in which every command would fail.
fn show_the_jail(config: &mut Table, policy: &Policy, extras: &mut JailExtras) {
    let name = format!("subjail: {}", policy.mode);
    // With these, Codex leaves the confining to the jail.
    let mut profile = nested(&["filesystem", ":root"], "write");
    merge(&mut profile, nested(&["network", "enabled"], true));
    profile.insert("description".into(), briefing::for_the_user(policy).into());

    // Only an administrator's rules can take a choice away.
    let path = Path::new(SYSTEM_FOLDER).join("requirements.toml");
    let existing = extras.replaced.extract_if(.., |(at, _)| *at == path).next();
    let mut rules: Table =
        existing.and_then(|(_, text)| toml::from_slice(&text).ok()).unwrap_or_default();
    rules.remove("allowed_sandbox_modes");
    rules.insert("allowed_permission_profiles".into(), nested(&[&name], true).into());
    rules.insert("default_permissions".into(), name.as_str().into());
    merge(&mut rules, nested(&["permissions", &name], profile));
    extras.added_to_etc = Some((path, rules.to_string().into()));
    config.remove("sandbox_mode");
    // Under a profile, `never` would have Codex refuse the commands that it finds risky.
    config.insert("approval_policy".into(), "on-request".into());
    config.insert("default_permissions".into(), name.into());

    let chosen = lookup(config, &["tui", "status_line"]).and_then(Value::as_array).cloned();
    let mut items = chosen.unwrap_or_else(|| STATUS_LINE.map(Value::from).into());
    items.retain(|item| item.as_str() != Some("permissions"));
    items.insert(0, "permissions".into());
    merge(config, nested(&["tui", "status_line"], items));
}
