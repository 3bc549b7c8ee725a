//! The scripted model drives the real Codex CLI, with no jail involved.

use serde_json::json;
use subjail_tests::{Cmd, MODEL_KEY, TestHost, as_user, wait_until};

fn codex(host: &TestHost, script: &str) -> Cmd {
    host.command("codex", ["exec", "--dangerously-bypass-approvals-and-sandbox", script])
}

fn post(host: &TestHost, url: &str, key: &str, script: &str) -> Cmd {
    let body = json!({"input": [{"role": "user", "content": script}]}).to_string();
    let (url, key) = (format!("{url}/responses"), format!("Authorization: Bearer {key}"));
    host.command("curl", ["--silent", "--include", "--no-buffer", "-H", &key, "-d", &body, &url])
}

#[test]
fn commands_and_patches_run_in_both_tool_dialects() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let script =
            "PATCH: *** Add File: a.txt\\n+one\nRUN: cat a.txt; rm a.txt\nSAY: got {output}";
        codex(&host, script).ok().stdout_is("got one\n");
        host.configure_codex("model = 'gpt-5.5'");
        codex(&host, script).ok().stdout_is("got one\n");
        let requests = model.requests();
        assert_eq!(requests.len(), 6);
        assert_eq!(requests[5].json()["model"], "gpt-5.5");
    });
}

#[test]
fn codexs_own_sandbox_works_on_a_tests_host() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.git_init();
        host.command("codex", ["exec", "-s", "workspace-write", "RUN: echo one > a.txt"]).ok();
        assert_eq!(host.read("a.txt"), "one\n");
    });
}

#[test]
fn a_held_answer_streams_its_start_and_waits() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let client =
            post(&host, &model.base_url(), MODEL_KEY, "NOTE: early\nHOLD: a\nSAY: late").spawn();
        client.wait_for_stdout("early");
        wait_until("the answer is held", || model.held("a") == 1);
        assert!(!client.stdout().contains("late"));
        model.release("a");
        client.wait().exits(0).stdout_has("late");
    });
}

#[test]
fn failures_are_as_scripted() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let post = |key, script| post(&host, &model.base_url(), key, script);
        let limited = post(MODEL_KEY, "HEADER: Retry-After: 7\nHTTP: 429").ok();
        limited.stdout_has("HTTP/1.1 429").stdout_has("retry-after: 7");
        post(MODEL_KEY, "FAIL: overloaded").ok().stdout_has("response.failed");
        let partial_transfer = 18;
        post(MODEL_KEY, "CUT:").exits(partial_transfer).stdout_has("response.created");
        model.require_key("another");
        post(MODEL_KEY, "").ok().stdout_has("HTTP/1.1 401");
        post("another", "").ok().stdout_has("response.completed");
    });
}

#[test]
fn the_program_serves_a_value_that_fits_the_schema() {
    as_user(|host| {
        let host = host.with_codex_installed();
        let server = host.command("scripted-model", ["8080", "--require-key", "k"]).spawn();
        server.wait_for_stdout("8080");
        host.mkdir("~/.codex");
        host.sh("scripted-model 8080 --require-key k --print-config > ~/.codex/config.toml").ok();
        host.write("schema", r#"{"type": "object", "properties": {"n": {"type": "integer"}}}"#);
        let answer = codex(&host, "count").args(["--output-schema", "schema"]).ok().json();
        assert_eq!(answer, json!({"n": 0}));
    });
}
