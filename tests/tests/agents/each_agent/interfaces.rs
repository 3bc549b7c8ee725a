//! An agent through `batch` and MCP, beside another, and behind its own grant.

use serde_json::json;
use subjail_tests::mcp::Client;
use subjail_tests::{as_user, wait_until};

use super::AGENT;
use super::turn::task;

fn other() -> &'static str {
    if AGENT.name == "codex" { "claude" } else { "codex" }
}

#[test]
fn it_takes_each_row_of_a_table() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        host.write("rows.csv", "word\none\ntwo\n");
        let instruction = ["--instruction", "RUN: echo {word}-done\nSAY: {{output}}"];
        let flags = ["--with", AGENT.name, "--model", AGENT.models[1]];
        host.subjail(["batch", "rows.csv", "-o", "/tmp/out.csv"])
            .args(flags)
            .args(instruction)
            .ok();
        let rows = host.read("/tmp/out.csv");
        assert!(rows.contains("one-done") && rows.contains("two-done"), "{rows}");
        assert_eq!(model.requests()[0].path.contains("messages"), AGENT.name == "claude");
    });
}

#[test]
fn over_mcp_it_is_steered_interrupted_and_applied() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        let mut client = Client::start(&host, &["-w", "--allow-agent", AGENT.name]);
        client.refuses("spawn_agent", json!({"task": "hi", "with": other()}), other());
        let script = "RUN: touch made\nHOLD: a\nRUN: true\nSAY: first";
        let agent =
            client.call("spawn_agent", json!({"task": script, "sandbox": "workspace-write"}));
        let send = |client: &mut Client, mode: &str, message: &str| {
            let input = json!({"id": agent["id"], "mode": mode, "message": message});
            client.call("send_input", input)["delivery"].clone()
        };
        // Once before a tool call, and once during the last answer.
        for hold in ["a", "b"] {
            wait_until("the turn runs", || model.held(hold) == 1);
            assert_eq!(send(&mut client, "steer", &format!("SAY: steered at {hold}")), "steered");
            model.release(hold);
            assert_eq!(client.finished(&agent)["final_message"], format!("steered at {hold}"));
            send(&mut client, "queue", if hold == "a" { "HOLD: b" } else { "HOLD: never" });
        }
        wait_until("the turn runs", || model.held("never") == 1);
        assert_eq!(send(&mut client, "interrupt", "SAY: instead"), "interrupted");
        assert_eq!(client.finished(&agent)["final_message"], "instead");
        client.call("apply_changes", json!({"ids": [agent["id"]]}));
        assert!(host.exists("made"));
    });
}

#[test]
fn its_work_merges_with_another_agents_and_its_session_stays_its_own() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        host.write("list", "a\n\n\n\nb\n");
        let second = ["--with", other(), "-t", "RUN: sed -i s/b/B/ list"];
        let flags = ["-w", "--apply", "--verify", "grep -q '[AB]' list"];
        let printed = task(&host, "RUN: sed -i s/a/A/ list", &flags).args(second).ok().json();
        assert_eq!(host.read("list"), "A\n\n\n\nB\n");
        let to_claude = model.requests().into_iter().filter(|it| it.path.contains("messages"));
        assert_eq!((to_claude.count(), model.requests().len()), (2, 4));

        let session = printed["results"][0]["SESSION_ID"].as_str().unwrap();
        let resume =
            host.subjail(["agent", "resume", "--with", other(), "-s", session, "-t", "hi"]);
        resume.exits(125).stderr_has("no other agent can go on with it");
    });
}

#[test]
fn its_grant_opens_no_other_agent() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        let start = |name| format!("subjail agent run --text --with {name} -t hello");
        let granted = ["--allow-agent", AGENT.name];
        let refusal = format!("--allow-agent {}", other());
        host.jailed(&granted, start(other())).exits(125).stderr_has(&refusal);
        assert!(model.requests().is_empty());
        host.jailed(&granted, start(AGENT.name)).ok().stdout_is("done\n");

        let script =
            format!("RUN: {} 2>&1; {}\nSAY: {{output}}", start(other()), start(AGENT.name));
        let output = task(&host, &script, &["--text", "--max-depth", "1"]).ok();
        output.stdout_has(&refusal).stdout_has("\ndone\n");
    });
}
