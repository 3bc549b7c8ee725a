//! The user's settings files, and the layers that are made of them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::Deserialize;
use subjail_base::threads::lock;
use subjail_base::{Error, Result, text};
use toml::{Table, Value};

use crate::error::AgentError;
use crate::kind::Kind;

/// A variable of the launcher's, unless it is empty.
pub(crate) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub(crate) fn read_if_present(path: &Path) -> Result<Option<String>> {
    match text::read_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|cause| {
            let message = format!("cannot read `{}`: {cause}", path.display());
            Error::bad_input(message, "save it as a readable text file in UTF-8")
        }),
    }
}

/// Reads a TOML file. `None` if there is none.
pub(crate) fn read_toml(path: &Path) -> Result<Option<Table>> {
    read_if_present(path)?.map(|text| parse_toml(&text, path)).transpose()
}

/// The error names the line and does not quote it: it may hold a secret, and a jail may be asking.
pub(crate) fn parse_toml(text: &str, path: &Path) -> Result<Table> {
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().map_or(0, |span| span.start);
        let line = text.bytes().take(before).filter(|&byte| byte == b'\n').count() + 1;
        Error::bad_input(
            format!("`{}`, line {line}: {}", path.display(), error.message()),
            "write that line as TOML, such as `key = \"value\"`",
        )
    })
}

/// A JSON object as a layer of settings. A `null` sets nothing.
pub(crate) fn from_json(mut json: serde_json::Value) -> Table {
    fn drop_nulls(json: &mut serde_json::Value) {
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        } else if let Some(items) = json.as_array_mut() {
            items.retain(|value| !value.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
    }
    drop_nulls(&mut json);
    Table::deserialize(json).unwrap_or_default()
}

/// Reads `a.b=VALUE` as `codex -c` does: the value is TOML if it can be, and else a string.
pub(crate) fn parse_assignment(assignment: &str) -> Result<Table> {
    const MAX_KEY_PARTS: usize = 16;
    let malformed = || {
        Error::bad_input(
            format!("`{assignment}` is not a setting"),
            "write `-c KEY=VALUE`, such as `-c model_verbosity=low`",
        )
    };
    let (key, value) = assignment.split_once('=').ok_or_else(malformed)?;
    let parts: Vec<_> = key.split('.').map(str::trim).collect();
    if parts.contains(&"") || parts.len() > MAX_KEY_PARTS {
        return Err(malformed());
    }
    let value = value.trim();
    let value = value.parse().unwrap_or_else(|_| Value::from(value.trim_matches(['"', '\''])));
    Ok(nested(&parts, value))
}

/// A layer that sets only the key at `path`.
pub(crate) fn nested(path: &[&str], value: impl Into<Value>) -> Table {
    let nest = |inner, part: &&str| Value::Table(Table::from_iter([((*part).to_owned(), inner)]));
    match path.iter().rev().fold(value.into(), nest) {
        Value::Table(layer) => layer,
        _ => Table::new(),
    }
}

/// The value at `path`.
pub(crate) fn lookup<'a>(layer: &'a Table, path: &[&str]) -> Option<&'a Value> {
    let (first, rest) = path.split_first()?;
    rest.iter().try_fold(layer.get(*first)?, |value, key| value.get(key))
}

/// `layer` with only the listed keys.
pub(crate) fn only(layer: &Table, lists: &[&[&str]]) -> Table {
    let mut kept = layer.clone();
    kept.retain(|key, _| lists.iter().any(|keys| keys.contains(&key)));
    kept
}

/// Lays `layer` over `base`, table by table.
pub(crate) fn merge(base: &mut Table, layer: Table) {
    for (key, value) in layer {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(inner)), Value::Table(more)) => merge(inner, more),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

/// Settings that the jail decides, each with what to use in their place.
pub(crate) struct Reserved(pub &'static [(&'static [&'static str], &'static str)]);

impl Reserved {
    pub fn contains(&self, key: &str) -> bool {
        self.0.iter().any(|(keys, _)| keys.contains(&key))
    }

    pub fn check(&self, agent: Kind, layer: &Table) -> Result<()> {
        for (keys, fix) in self.0 {
            if let Some(&key) = keys.iter().find(|key| layer.contains_key(**key)) {
                let (key, fix) = (key.into(), (*fix).into());
                return Err(AgentError::ReservedSetting { agent, key, fix }.into());
            }
        }
        Ok(())
    }
}

/// The last value that was loaded, so that a fan-out reads a set-up once and shares one token.
pub(crate) struct Cache<T>(Mutex<Option<(Instant, Contents, Arc<T>)>>);

type Contents = Vec<Option<Vec<u8>>>;

impl<T> Cache<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    /// Loads again when one of `files` has changed, and after a while for what a server decides.
    pub fn get(&self, files: &[PathBuf], load: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        const FRESH_FOR: Duration = Duration::from_secs(300);
        let mut last = lock(&self.0);
        let contents: Vec<_> = files.iter().map(|file| std::fs::read(file).ok()).collect();
        match &*last {
            Some((when, read, value)) if *read == contents && when.elapsed() < FRESH_FOR => {
                Ok(value.clone())
            }
            _ => Ok(last.insert((Instant::now(), contents, Arc::new(load()?))).2.clone()),
        }
    }
}
