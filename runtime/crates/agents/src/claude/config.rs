//! The user's Claude Code settings, with their administrator's over them. Nothing else reads them.

use std::path::{Path, PathBuf};

use subjail_base::{Error, Result};
use toml::{Table, Value};

use crate::error::AgentError;
use crate::files::{self, lookup};
use crate::kind::Kind;
use crate::role::files_in;

const SYSTEM_FOLDER: &str = "/etc/claude-code";

pub(super) struct Config {
    pub home: PathBuf,
    pub all: Table,
    /// Each of the administrator's files.
    managed: Vec<(PathBuf, Table)>,
}

impl Config {
    /// The files that count, the lowest first.
    pub fn files(home: &Path) -> Vec<PathBuf> {
        let system = Path::new(SYSTEM_FOLDER);
        let main = [home.join("settings.json"), system.join("managed-settings.json")];
        main.into_iter().chain(files_in(&system.join("managed-settings.d"), "json")).collect()
    }

    pub fn read(home: PathBuf) -> Result<Self> {
        let (mut all, mut managed) = (Table::new(), Vec::new());
        for path in Self::files(&home) {
            let Some(text) = files::read_if_present(&path)? else { continue };
            let layer = parse(&text, &format!("`{}`", path.display()))?;
            files::merge(&mut all, layer.clone());
            if path.starts_with(SYSTEM_FOLDER) {
                check_managed(&layer)?;
                managed.push((path, layer));
            }
        }
        Ok(Self { home, all, managed })
    }

    /// A variable as Claude Code would have it: the settings' `env` outranks the process's own.
    pub fn variable(&self, name: &str) -> Option<String> {
        let value = text_of(lookup(&self.all, &["env", name])).or_else(|| files::variable(name));
        value.filter(|value| !value.is_empty())
    }

    /// The administrator's files as a child gets them: with every rule, and no way to a key.
    pub fn system_files(&self) -> Vec<(PathBuf, Vec<u8>)> {
        let for_child = |(path, layer): &(PathBuf, Table)| {
            let mut layer = layer.clone();
            layer.retain(|key, _| !["env", "apiKeyHelper", "forceLoginMethod"].contains(&key));
            (path.clone(), serde_json::to_vec(&layer).unwrap_or_default())
        };
        self.managed.iter().map(for_child).collect()
    }
}

/// The error does not quote the text, which may hold a key.
pub(super) fn parse(text: &str, source: &str) -> Result<Table> {
    let text = if text.trim().is_empty() { "{}" } else { text };
    let object: serde_json::Map<_, _> = serde_json::from_str(text).map_err(|error| {
        Error::bad_input(
            format!("{source}, line {}: this is not a JSON object", error.line()),
            "write strict JSON, with no comments or trailing commas",
        )
    })?;
    Ok(files::from_json(object.into()))
}

pub(super) fn text_of(value: Option<&Value>) -> Option<String> {
    value.map(|value| value.as_str().map_or_else(|| value.to_string(), |text| text.trim().into()))
}

fn check_managed(layer: &Table) -> Result<()> {
    let is = |path: &[&str], value: Value| lookup(layer, path) == Some(&value);
    let rules = [
        (
            is(&["permissions", "disableBypassPermissionsMode"], "disable".into()),
            "require approvals",
        ),
        (is(&["sandbox", "enabled"], true.into()), "keep it in its own sandbox"),
        (is(&["forceLoginMethod"], "claudeai".into()), "require a subscription's login"),
    ];
    let Some((_, rule)) = rules.into_iter().find(|rule| rule.0) else { return Ok(()) };
    let fix = "use plain Claude Code, or ask your administrator to lift the rule".into();
    Err(AgentError::AdministratorRule { agent: Kind::Claude, rule: rule.into(), fix }.into())
}
