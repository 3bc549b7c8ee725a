//! Screens a client's requests to a `codex app-server` that runs whole in one jail.
//!
//! Every thread of that server has the jail's mode, so one that asks for less must be refused.

use serde_json::{Map, Value, json};
use subjail_policy::Mode;

use super::choices::{Destination, mode_named, other_provider};
use crate::files;
use crate::kind::Kind;
use crate::wrap::{Verdict, lowering_note};

/// JSON-RPC's code for invalid parameters.
const INVALID_PARAMS: i32 = -32602;

pub(super) struct Screen {
    pub jail: Mode,
    /// What the server's flags and settings ask for a thread that names no mode.
    pub default: Option<Mode>,
    pub provider: Destination,
}

impl Screen {
    pub fn judge(&self, line: Vec<u8>) -> Verdict {
        let Ok(mut request) = serde_json::from_slice::<Value>(&line) else {
            return Verdict::Pass { line, note: None };
        };
        let starts_thread = request["method"] == "thread/start";
        let Some(params) = request.get_mut("params").and_then(Value::as_object_mut) else {
            return Verdict::Pass { line, note: None };
        };
        let (named, routing) = (take_mode(params), take_provider(params));
        if !self.provider.is_kept_by(&routing) {
            let error = other_provider("this request");
            return refuse(&request, &format!("subjail: {error}; {}", error.hints.join("; ")));
        }
        let jail = self.jail;
        let asked = named.or(self.default.filter(|_| starts_thread)).unwrap_or(jail);
        if asked >= jail {
            let note = (asked > jail).then(|| lowering_note(Kind::Codex, asked, jail));
            return Verdict::Pass { line: format!("{request}\n").into(), note };
        }
        let message = format!(
            "subjail: this request asks for `{asked}`, but `codex app-server` runs whole in one \
             `{jail}` jail, which cannot hold a thread to less. Ask for `{jail}`, or start the \
             orchestrator with `subjail wrap -s {asked}`"
        );
        refuse(&request, &message)
    }
}

fn refuse(request: &Value, message: &str) -> Verdict {
    let reply = json!({"id": request["id"], "error": {"code": INVALID_PARAMS, "message": message}});
    Verdict::Refuse(format!("{reply}\n").into())
}

/// Removes each choice of a provider, and returns them as settings.
fn take_provider(params: &mut Map<String, Value>) -> toml::Table {
    let mut chosen = Map::new();
    if let Some(config) = params.get_mut("config").and_then(Value::as_object_mut) {
        let routes = |key: &String| key.starts_with("model_provider") || key.ends_with("_base_url");
        (chosen, *config) = std::mem::take(config).into_iter().partition(|(key, _)| routes(key));
    }
    let named = take(params, &["modelProvider"]).pop();
    chosen.extend(named.map(|id| ("model_provider".into(), id)));
    let mut settings = toml::Table::new();
    for (key, value) in files::from_json(chosen.into()) {
        files::merge(&mut settings, files::nested(&key.splitn(3, '.').collect::<Vec<_>>(), value));
    }
    settings
}

/// Removes each request for Codex's own sandbox, which cannot start here. Returns the lowest.
fn take_mode(params: &mut Map<String, Value>) -> Option<Mode> {
    let mut named = take(params, &["sandbox", "sandboxPolicy", "permissions", "permissionProfile"]);
    if let Some(config) = params.get_mut("config").and_then(Value::as_object_mut) {
        named.extend(take(config, &["sandbox_mode", "default_permissions"]));
    }
    named.iter().map(|it| mode_named(it.get("type").unwrap_or(it).as_str())).min()
}

fn take(object: &mut Map<String, Value>, keys: &[&str]) -> Vec<Value> {
    keys.iter().filter_map(|key| object.remove(*key)).filter(|value| !value.is_null()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judge(default: Option<Mode>, method: &str, params: Value) -> Verdict {
        let line = json!({"id": 1, "method": method, "params": params}).to_string();
        let provider = serde_json::from_value(json!({"id": "openai", "addresses": [null, null]}));
        Screen { jail: Mode::WorkspaceWrite, default, provider: provider.unwrap() }
            .judge(line.into())
    }

    #[test]
    fn every_way_to_ask_for_less_or_for_another_provider_is_refused() {
        let refusals = [
            judge(None, "thread/start", json!({"modelProvider": "other"})),
            judge(None, "thread/start", json!({"config": {"openai_base_url": "http://a.test"}})),
            judge(None, "thread/start", json!({"sandbox": "read-only"})),
            judge(None, "thread/resume", json!({"config": {"sandbox_mode": "read-only"}})),
            judge(None, "thread/fork", json!({"permissions": "a-profile-of-its-own"})),
            judge(None, "turn/start", json!({"sandboxPolicy": {"type": "readOnly"}})),
            judge(Some(Mode::ReadOnly), "thread/start", json!({"sandbox": null})),
        ];
        for verdict in refusals {
            assert!(matches!(verdict, Verdict::Refuse(_)), "{verdict:?}");
        }
    }

    #[test]
    fn a_higher_mode_is_lowered_with_a_note() {
        let verdict =
            judge(None, "turn/start", json!({"sandboxPolicy": {"type": "dangerFullAccess"}}));
        let Verdict::Pass { line, note: Some(_) } = verdict else { panic!("{verdict:?}") };
        assert_eq!(serde_json::from_slice::<Value>(&line).unwrap()["params"], json!({}));
    }
}
