//! `wrap` on programs that start Claude Code: each becomes a jailed child.

use serde_json::{Value, json};
use subjail_tests::{Cmd, MODEL_KEY, TestHost, as_user};

fn touch(name: &str) -> String {
    format!("RUN: touch {name} 2>/dev/null && echo wrote || echo refused\nSAY: {{output}}")
}

fn wrap(host: &TestHost, flags: &[&str]) -> Cmd {
    host.subjail(["wrap", "-w", "--name", "outer", "--allow-agent", "claude"]).args(flags).arg("--")
}

fn changed(host: &TestHost) -> Value {
    host.report("outer")["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["path"].clone())
        .collect()
}

#[test]
fn a_script_of_both_agents_gives_one_diff() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        host.write(".claude/agents/r.md", "---\nname: r\ndescription: d\ntools: Bash\n---\nLook.");
        host.git_init();
        let script = r#"set -e; exec </dev/null
            claude --version; env | grep -c made-up || true
            claude -p --allowedTools Bash -- "$1"
            claude -p --dangerously-skip-permissions --agent r "$2"
            claude -p --continue 'SAY: turn {turns}'
            codex exec -s workspace-write "$3" 2>/dev/null
            claude -p 'HTTP: 403' >/dev/null || echo "status $?"
            ANTHROPIC_BASE_URL=http://a.test claude -p hi || echo "status $?""#;
        let command = wrap(&host, &["--allow-agent", "codex"]).args(["bash", "-c", script, "bash"]);
        let output =
            command.args(["a", "b", "c"].map(touch)).env("ANTHROPIC_API_KEY", MODEL_KEY).ok();
        output
            .stdout_has("(Claude Code)\n0\nwrote\nrefused\nturn 2\nwrote\nstatus 1\nstatus 125\n");
        output.stderr_has("another model provider");
        assert_eq!(changed(&host), json!(["a", "c"]));
        host.subjail(["wrap", "--", "claude", "-p", "SAY: alone"]).ok().stdout_is("alone\n");
    });
}

#[test]
fn the_agent_sdk_and_its_bundled_binary() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        host.symlink(host.tools().join("node_modules"), "node_modules");
        let program = r#"
            import { query, tool, createSdkMcpServer } from "@anthropic-ai/claude-agent-sdk";
            import { existsSync } from "node:fs";
            const ask = async (prompt, options) => {
                let result;
                for await (const message of query({ prompt, options })) {
                    if (message.type === "result") result = message;
                }
                console.log(result.result);
                return result.session_id;
            };
            const canUseTool = async (_, input) => ({ behavior: "allow", updatedInput: input });
            const resume = await ask(process.argv[2], { permissionMode: "default", canUseTool });
            console.log(existsSync("a"));
            await ask("SAY: turn {turns}", { resume });
            const answer = async () => ({ content: [{ type: "text", text: "from the program" }] });
            const own = createSdkMcpServer({ name: "own", tools: [tool("ask", "Asks", {}, answer)] });
            await ask("CALL: mcp__own__ask {}\nSAY: {output}", { mcpServers: { own }, allowedTools: ["mcp__own__ask"] });
            const veto = { hookEventName: "PreToolUse", permissionDecision: "deny", permissionDecisionReason: "VETO" };
            const hooks = { PreToolUse: [{ hooks: [async () => ({ hookSpecificOutput: veto })] }] };
            await ask("RUN: touch vetoed\nSAY: {output}", { hooks, allowedTools: ["Bash"] });
        "#;
        host.write("program.mjs", program);
        let command =
            wrap(&host, &["--read", "/srv/tools"]).args(["node", "program.mjs", &touch("a")]);
        command.ok().stdout_has("wrote\ntrue\nturn 2\nfrom the program\n").stdout_has("VETO");
        assert_eq!(changed(&host), json!(["a"]));
        assert_eq!(host.subjail(["list", "--json"]).ok().json().as_array().unwrap().len(), 5);
    });
}

#[test]
fn with_no_level_left_it_runs_in_the_same_jail_unless_it_asks_for_less() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        let script =
            r#"claude -p --dangerously-skip-permissions "$0"; claude -p --permission-mode plan hi"#;
        let output =
            wrap(&host, &["--max-depth", "0"]).args(["sh", "-c", script, &touch("a")]).exits(125);
        output.stdout_is("wrote\n").stderr_has("needs a jail of its own");
    });
}
