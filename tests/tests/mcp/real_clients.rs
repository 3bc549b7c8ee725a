//! The real Codex as the parent, set up as the manual says, and the official SDK's client.

use serde_json::{Value, json};
use subjail_tests::{TestHost, as_user, wait_until};

/// Each step's result, or the text of its error.
const DELEGATE: &str = "\
    const out = {}; \
    const call = async (step, tool, args) => { \
        const result = await tools['mcp__subjail__' + tool](args); \
        return out[step] = result.structuredContent ?? result.content[0].text; }; \
    await call('read', 'run_command', {command: ['cat', 'seed.txt']}); \
    await call('full', 'run_command', {command: ['true'], sandbox: 'full'}); \
    const agent = await call('spawn', 'spawn_agent', {task: 'RUN: echo child > a.txt', sandbox: 'workspace-write'}); \
    await call('wait', 'wait_agent', {}); \
    await call('apply', 'apply_changes', {ids: [agent.id ?? out.read.id]}); \
    text(JSON.stringify(out));";

fn documented_setup(host: &TestHost) -> String {
    let manual = host.read(host.checkout().join("docs/mcp.md"));
    manual.split_once("```toml\n").unwrap().1.split_once("```").unwrap().0.to_owned()
}

fn parent(host: &TestHost, sandbox: &str, script: &str) -> String {
    host.command("codex", ["exec", "-s", sandbox, &format!("{script}\nSAY: {{output}}")])
        .ok()
        .stdout
}

fn delegate(host: &TestHost, sandbox: &str) -> Value {
    host.write("seed.txt", "seed");
    host.git_init();
    let (host, _model) = host.with_codex();
    host.configure_codex(&documented_setup(&host));
    let said = parent(&host, sandbox, &format!("JS: {DELEGATE}"));
    let steps: Value = serde_json::from_str(&said).unwrap_or_else(|_| panic!("{said}"));
    assert_eq!(steps["read"]["stdout"], "seed", "{steps}");
    wait_until("nothing is left", || host.processes().is_empty());
    steps
}

fn is_above_the_sandbox(step: &Value) -> bool {
    step.as_str().is_some_and(|error| error.contains("the ceiling of your own sandbox"))
}

#[test]
fn a_read_only_codex_only_reads() {
    as_user(|host| {
        let steps = delegate(host, "read-only");
        assert!(
            ["full", "spawn", "apply"].iter().all(|it| is_above_the_sandbox(&steps[it])),
            "{steps}"
        );
        assert!(!host.exists("a.txt"));
    });
}

#[test]
fn a_writable_codex_spawns_a_writer_and_applies_its_work() {
    as_user(|host| {
        let steps = delegate(host, "workspace-write");
        assert!(is_above_the_sandbox(&steps["full"]), "{steps}");
        assert_eq!(steps["apply"]["applied"], true, "{steps}");
        assert_eq!(host.read("a.txt"), "child\n");
    });
}

#[test]
fn an_unconfined_codex_gets_full_by_name() {
    as_user(|host| {
        let steps = delegate(host, "danger-full-access");
        assert_eq!(steps["full"]["direct_writes"], json!(true), "{steps}");
        assert_eq!(host.read("a.txt"), "child\n");
    });
}

#[test]
fn a_shell_in_codexs_sandbox_is_pointed_to_the_server() {
    as_user(|host| {
        host.git_init();
        let (host, _model) = host.with_codex();
        for sandbox in ["read-only", "workspace-write"] {
            for command in ["run -- true", "codex run -t hello"] {
                // Plain Codex's login shell resets `PATH`.
                let path = host.sh("printf %s \"$PATH\"").ok().stdout;
                let task = format!("RUN: PATH={path} subjail {command} 2>&1");
                let said = parent(&host, sandbox, &task);
                assert!(said.contains("`subjail mcp`"), "{sandbox}, {command}: {said}");
            }
            // With a store that exists, another step is the first to fail.
            host.jailed(&[], "true").ok();
        }
    });
}

#[test]
fn the_official_sdk_delegates_hears_progress_and_cancels() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let script = host.checkout().join("tests/tests/mcp/sdk_client.mjs");
        host.command("node", [&script, host.tools()]).ok().stdout_is("wrote\n");
        assert_eq!(host.read("a.txt"), "child\n");
        wait_until("nothing is left", || host.processes().is_empty());
    });
}

#[test]
fn a_codex_permission_profile_binds_its_children() {
    as_user(|host| {
        for file in ["open.txt", "private/a", "deep/b.pem"] {
            host.write(file, format!("{file}\n"));
        }
        host.git_init();
        let (host, _model) = host.with_codex();
        host.configure_codex(&documented_setup(&host));
        let script = "JS: const result = await tools.mcp__subjail__run_command({sandbox: \
            'workspace-write', command: ['cat', 'open.txt', 'private/a', 'deep/b.pem']}); \
            text(result.structuredContent?.stdout ?? result);\nSAY: {output}";
        let said = host.command("codex", ["exec", "-s", "workspace-write", script]).ok().stdout;
        assert_eq!(said.trim(), "open.txt\nprivate/a\ndeep/b.pem");

        host.configure_codex(
            r#"default_permissions = "narrow"
            [permissions.narrow.filesystem]
            ":root" = "read"
            ":workspace_roots" = {"." = "write", private = "deny", "**/*.pem" = "deny"}"#,
        );
        assert_eq!(host.command("codex", ["exec", script]).ok().stdout.trim(), "open.txt");
    });
}
