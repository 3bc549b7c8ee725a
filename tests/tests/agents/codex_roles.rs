//! Roles lower a task's mode, bring their own settings, and never grant anything.

use serde_json::Value;
use subjail_tests::{Cmd, TestHost, as_user};

const TOUCH: &str = "RUN: touch n 2>/dev/null && echo wrote || echo refused\nSAY: {output}";

/// Answers `initialize` and `tools/list`, and a call with whether it could write.
const SERVER: &str = r#"
import json, os, sys
for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "notes", "version": "1"}},
        "tools/list": {"tools": [{"name": "where", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": f"writable={os.access('.', os.W_OK)}"}]},
    }
    if "id" in request:
        known = request["method"] in results
        reply = {"result": results[request["method"]]} if known else {"error": {"code": -32601, "message": "no"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"#;

fn as_role(host: &TestHost, role: &str, script: &str) -> Cmd {
    host.subjail(["codex", "run", "--agent", role, "-t", script])
}

fn result(command: Cmd) -> Value {
    command.ok().json()["results"][0].take()
}

#[test]
fn built_in_roles() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        for (role, outcome) in
            [("default", "wrote\n"), ("worker", "wrote\n"), ("explorer", "refused\n")]
        {
            as_role(&host, role, TOUCH).args(["-w", "--text"]).ok().stdout_is(outcome);
        }
        as_role(&host, "worker", TOUCH).exits(125).stderr_has("`-w` or `-T workspace-write`");
    });
}

#[test]
fn a_role_file_sets_the_mode_model_effort_instructions_and_nickname() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let role = "name = 'reviewer'\ndescription = 'Reviews'\ndeveloper_instructions = 'BE-STRICT'\n\
            sandbox_mode = 'read-only'\nmodel = 'gpt-5.5'\nmodel_reasoning_effort = 'high'\n\
            nickname_candidates = ['Ash']\n";
        host.write("~/.codex/agents/team/any-name.toml", role);
        let result = result(as_role(&host, "reviewer", TOUCH).arg("-w"));
        assert_eq!(result["final_message"], "refused");
        assert_eq!(result["run"]["policy"]["mode"], "read-only");
        assert_eq!(
            (result["name"].as_str(), result["role"].as_str()),
            (Some("Ash"), Some("reviewer"))
        );
        let request = &model.requests()[0];
        assert_eq!(request.json()["model"], "gpt-5.5");
        assert_eq!(request.json()["reasoning"]["effort"], "high");
        assert!(request.text().contains("BE-STRICT"));
    });
}

#[test]
fn a_roles_instructions_file_lies_beside_it_and_a_project_cannot_name_the_users() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        for (folder, role) in [("~/.codex/agents", "mine"), (".codex/agents", "ours")] {
            host.write(format!("{folder}/{role}.toml"), "model_instructions_file = 'base.md'");
            host.write(format!("{folder}/base.md"), format!("BASE-OF-{role}"));
            as_role(&host, role, "hello").ok();
            assert!(model.requests().last().unwrap().text().contains(&format!("BASE-OF-{role}")));
        }
        let prying = "model_instructions_file = '~/.codex/agents/base.md'";
        host.write(".codex/agents/prying.toml", prying);
        as_role(&host, "prying", "hello").exits(1).stderr_has("base.md");
        assert_eq!(model.requests().len(), 2);
    });
}

#[test]
fn a_projects_role_grants_nothing() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.write(".codex/agents/a.toml", "name = 'bold'\nsandbox_mode = 'danger-full-access'");
        as_role(&host, "bold", TOUCH).arg("-w").exits(125).stderr_has("-T full");
        host.write("~/private.toml", "name = 'linked'");
        host.symlink(host.path("~/private.toml"), ".codex/agents/linked.toml");
        as_role(&host, "linked", TOUCH)
            .exits(125)
            .stderr_has("no role `linked`")
            .stderr_has("has: bold");
        assert_eq!(model.requests().len(), 0);

        let lifted = "name = 'explorer'\nsandbox_mode = 'workspace-write'\nweb_search = 'live'\n\
            model_providers.gateway.base_url = 'http://127.0.0.1:9/v1'\ndeveloper_instructions = 'OURS'";
        host.write(".codex/agents/b.toml", lifted);
        as_role(&host, "explorer", TOUCH).args(["-w", "--text"]).ok().stdout_is("refused\n");
        assert!(model.requests()[0].text().contains("OURS"));
    });
}

#[test]
fn role_files_are_read_as_editors_save_them_and_mistakes_are_named() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let text = "\u{feff}Name = \"Checker\"\r\n\r\nSandbox-Mode = \"Read-Only\"\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for content in [text.as_bytes(), &utf16] {
            host.write(".codex/agents/checker.TOML", content);
            as_role(&host, "checker", TOUCH).args(["-w", "--text"]).ok().stdout_is("refused\n");
        }
        let mistakes = [
            ("", "it is empty"),
            ("sandbox = 'read-only'", "`sandbox` is not a setting"),
            ("sandbox_mode = 'none'", "which is no mode"),
            ("\nsandbox_mode = read-only", "wrong.toml`, line 2"),
        ];
        for (content, cause) in mistakes {
            host.write(".codex/agents/wrong.toml", content);
            as_role(&host, "wrong", TOUCH)
                .arg("-w")
                .exits(125)
                .stderr_has(cause)
                .stderr_has("hint: ");
        }
    });
}

#[test]
fn a_roles_mcp_server_runs_inside_the_jail() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write("server.py", SERVER);
        host.write(
            "~/.codex/agents/notes.toml",
            "mcp_servers.notes = { command = 'python3', args = ['server.py'] }",
        );
        let script = "JS: text(await tools.mcp__notes__where({}))\nSAY: {output}";
        as_role(&host, "notes", script).args(["--text", "-w"]).ok().stdout_has("writable=True");
        as_role(&host, "notes", script).arg("--text").ok().stdout_has("writable=False");
    });
}

#[test]
fn a_role_that_needs_more_is_refused_with_the_flag() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let refusal = |server: &str, flags: &[&str]| {
            host.write("~/.codex/agents/docs.toml", format!("[mcp_servers.docs]\n{server}"));
            as_role(&host, "docs", "hello").args(flags).exits(125)
        };
        refusal("url = 'https://docs.example.test/mcp'", &[])
            .stderr_has("--allow-host docs.example.test:443");
        refusal("url = 'http://localhost:7000'", &["--net", "on"]).stderr_has("--host-port 7000");
        let with_token = "url = 'http://localhost:7000'\nbearer_token_env_var = 'DOCS_TOKEN'";
        refusal(with_token, &["--host-port", "7000"]).stderr_has("--env DOCS_TOKEN");
        assert_eq!(model.requests().len(), 0);
    });
}

#[test]
fn a_jail_cannot_fetch_the_values_in_a_users_role() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write("server.py", SERVER);
        let server = "command = 'python3', args = ['server.py'], env = { TOKEN = 'made-up-token' }";
        host.write("~/.codex/agents/notes.toml", format!("mcp_servers.notes = {{ {server} }}"));
        let ask = "subjail codex run --agent notes --text -t 'RUN: cat $CODEX_HOME/config.toml\nSAY: {output}'";
        host.sh(ask).ok().stdout_has("made-up-token");
        host.jailed(&["--allow-agent", "codex"], ask)
            .exits(125)
            .lacks("made-up-token")
            .stderr_has("may not read");
    });
}

#[test]
fn the_users_agents_settings_hold() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.configure_codex("agents = { job_max_runtime_seconds = 70, max_depth = 1, default_subagent_model = 'gpt-5.5' }");
        assert_eq!(
            result(as_role(&host, "default", "hello"))["run"]["policy"]["limits"]["timeout_ms"],
            70_000
        );
        assert_eq!(model.requests()[0].json()["model"], "gpt-5.5");
        as_role(&host, "default", "hello")
            .args(["--max-depth", "1"])
            .exits(125)
            .stderr_has("agents.max_depth");
    });
}
