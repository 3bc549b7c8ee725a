//! Screens a client's requests to a `codex app-server` that runs whole in one jail.
//!
//! Every thread of that server has the jail's mode, so one that asks for less must be refused.

use serde_json::{Map, Value, json};
use subjail_policy::Mode;

use super::{lowering_note, mode_named};

/// JSON-RPC's code for invalid parameters.
const INVALID_PARAMS: i32 = -32602;

pub struct Screen {
    jail: Mode,
    /// What the server's flags and settings ask for a thread that names no mode.
    default: Option<Mode>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Send this line to the server, and tell the user if a mode was lowered.
    Pass { line: Vec<u8>, note: Option<String> },
    /// Send this line to the client.
    Refuse(Vec<u8>),
}

impl Screen {
    pub(super) fn new(jail: Mode, default: Option<Mode>) -> Self {
        Self { jail, default }
    }

    pub fn judge(&self, line: Vec<u8>) -> Verdict {
        let Ok(mut request) = serde_json::from_slice::<Value>(&line) else {
            return Verdict::Pass { line, note: None };
        };
        let starts_thread = request["method"] == "thread/start";
        let named = request.get_mut("params").and_then(Value::as_object_mut).and_then(take_mode);
        let Some(asked) = named.or(self.default.filter(|_| starts_thread)) else {
            return Verdict::Pass { line, note: None };
        };
        let jail = self.jail;
        if asked >= jail {
            let note = (asked > jail).then(|| lowering_note(asked, jail));
            return Verdict::Pass { line: format!("{request}\n").into(), note };
        }
        let message = format!(
            "subjail: this request asks for `{asked}`, but `codex app-server` runs whole in one \
             `{jail}` jail, which cannot hold a thread to less. Ask for `{jail}`, or start the \
             launcher with `subjail wrap -s {asked}`"
        );
        let reply =
            json!({"id": request["id"], "error": {"code": INVALID_PARAMS, "message": message}});
        Verdict::Refuse(format!("{reply}\n").into())
    }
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
        Screen::new(Mode::WorkspaceWrite, default).judge(line.into())
    }

    #[test]
    fn every_way_to_ask_for_less_is_refused() {
        let refusals = [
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
