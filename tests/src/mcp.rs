//! A bare MCP client, which can also send what a real one never would.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Background, TestHost, wait_for};

pub struct Client {
    pub server: Background,
    /// The sandbox state to send with each call, as Codex does.
    pub state: Option<Value>,
    requests: u64,
}

impl Client {
    pub fn start(host: &TestHost, flags: &[&str]) -> Self {
        Self::start_as("test", host, flags)
    }

    pub fn start_as(name: &str, host: &TestHost, flags: &[&str]) -> Self {
        Self::greet(name, host.subjail(["mcp"]).args(flags).spawn())
    }

    pub fn greet(name: &str, server: Background) -> Self {
        let mut client = Self { server, state: None, requests: 0 };
        let about = json!({"name": name, "version": "1"});
        let greeting =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about});
        let id = client.request("initialize", greeting);
        assert_eq!(client.answer(id)["result"]["serverInfo"]["name"], "subjail");
        client.notify("notifications/initialized", json!({}));
        client
    }

    pub fn in_sandbox(mut self, state: Value) -> Self {
        self.state = Some(state);
        self
    }

    pub fn notify(&mut self, method: &str, params: Value) {
        self.server
            .send(format!("{}\n", json!({"jsonrpc": "2.0", "method": method, "params": params})));
    }

    /// The id comes last, as the official SDK writes it.
    pub fn request(&mut self, method: &str, params: Value) -> u64 {
        self.requests += 1;
        let message =
            json!({"jsonrpc": "2.0", "method": method, "params": params, "id": self.requests});
        self.server.send(format!("{message}\n"));
        self.requests
    }

    /// Calls a tool without waiting, and asks for progress.
    pub fn begin(&mut self, tool: &str, arguments: Value) -> u64 {
        let mut meta = json!({"progressToken": self.requests + 1});
        if let Some(state) = &self.state {
            meta["codex/sandbox-state-meta"] = state.clone();
        }
        self.request("tools/call", json!({"name": tool, "arguments": arguments, "_meta": meta}))
    }

    /// All that the server has sent.
    pub fn messages(&self) -> Vec<Value> {
        let printed = self.server.stdout();
        let whole = printed.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn answer(&self, id: u64) -> Value {
        self.server.wait_for_stdout(&format!("\"id\":{id},"));
        wait_for("an answer", || self.messages().into_iter().find(|message| message["id"] == id))
    }

    #[track_caller]
    pub fn result(&self, id: u64) -> Value {
        let answer = self.answer(id);
        assert_eq!(answer["result"]["isError"], false, "{answer}");
        answer["result"]["structuredContent"].clone()
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let id = self.begin(tool, arguments);
        self.result(id)
    }

    /// Expects an error that has `cause` in it, and a next step.
    #[track_caller]
    pub fn refuses(&mut self, tool: &str, arguments: Value, cause: &str) -> String {
        let id = self.begin(tool, arguments);
        let answer = self.answer(id);
        assert_eq!(answer["result"]["isError"], true, "{answer}");
        let text = text(&answer["result"]["content"][0]["text"]);
        assert!(text.contains(cause) && text.contains("\nhint: "), "{text}");
        text.to_owned()
    }

    #[track_caller]
    pub fn sh(&mut self, sandbox: &str, script: &str) -> Value {
        self.call("run_command", sh(sandbox, script))
    }

    /// Waits for an agent's result.
    #[track_caller]
    pub fn finished(&mut self, agent: &Value) -> Value {
        let waited = self.call("wait_agent", json!({"ids": [agent["id"]]}));
        assert_eq!(waited["timed_out"], false, "{waited}");
        waited["finished"][0].clone()
    }

    /// Goes away, and waits for the server's end.
    pub fn leave(self) {
        self.server.wait().exits(0).stderr_is("");
    }
}

pub fn sh(sandbox: &str, script: &str) -> Value {
    json!({"command": ["sh", "-c", script], "sandbox": sandbox})
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

pub fn entry(path: impl AsRef<Path>, access: &str) -> Value {
    json!({"path": {"type": "path", "path": path.as_ref()}, "access": access})
}

/// The state of a Codex in the host's workspace that reads everything, and has `entries` too.
pub fn sandbox(host: &TestHost, entries: &[Value]) -> Value {
    let root = json!({"path": {"type": "special", "value": {"kind": "root"}}, "access": "read"});
    let files = json!({"type": "restricted", "entries": ([&[root], entries].concat())});
    json!({
        "sandboxCwd": format!("file://{}", host.workspace().display()),
        "permissionProfile": {"type": "managed", "network": "restricted", "file_system": files},
    })
}

pub fn writable_sandbox(host: &TestHost, more: &[Value]) -> Value {
    let own = [entry(host.workspace(), "write"), entry(host.path(".git"), "read")];
    sandbox(host, &[&own, more].concat())
}

pub fn no_sandbox(host: &TestHost) -> Value {
    json!({"sandboxCwd": host.workspace(), "permissionProfile": {"type": "disabled"}})
}

pub fn is_running(host: &TestHost, command: &str) -> bool {
    host.processes().iter().any(|process| process.command == command)
}
