//! Codex children, from spawn to resume.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use subjail_tests::mcp::{Client, is_running, sandbox, text, writable_sandbox};
use subjail_tests::{as_user, wait_until};

fn writer(task: &str) -> Value {
    json!({"task": task, "sandbox": "workspace-write"})
}

#[test]
fn an_agent_works_takes_a_follow_up_and_has_its_edits_applied() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let mut client = Client::start(&host, &[]).in_sandbox(writable_sandbox(&host, &[]));
        let task = json!({
            "task": "RUN: echo one > a.txt\nSAY: wrote", "sandbox": "workspace-write",
            "role": "worker", "model": "gpt-5.5", "effort": "low",
        });
        let agent = client.call("spawn_agent", task);
        let done = client.finished(&agent);
        assert_eq!(
            json!([done["status"], done["final_message"]]),
            json!(["completed", "wrote"]),
            "{done}"
        );
        assert_eq!(done["changes"][0]["path"], "a.txt");
        let request = model.requests()[0].json();
        assert_eq!(
            json!([request["model"], request["reasoning"]["effort"]]),
            json!(["gpt-5.5", "low"])
        );

        let more =
            json!({"id": agent["id"], "message": "RUN: echo two >> a.txt\nSAY: turn {turns}"});
        assert_eq!(client.call("send_input", more)["delivery"], "started");
        assert_eq!(client.finished(&agent)["final_message"], "turn 2");
        let listed = &client.call("list_agents", json!({}))["agents"][0];
        assert_eq!(json!([listed["role"], listed["tokens"]]), json!(["worker", 440]));
        assert!(listed["timeline"].to_string().contains("echo two"), "{listed}");

        assert!(!host.exists("a.txt"));
        host.subjail(["diff", text(&agent["id"])]).ok().stdout_has("+one\n+two\n");
        client.call("apply_changes", json!({"ids": [agent["id"]]}));
        assert_eq!(host.read("a.txt"), "one\ntwo\n");
    });
}

#[test]
fn a_group_is_awaited_one_by_one_or_together() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let mut client = Client::start(&host, &[]);
        let refused = json!({"tasks": [{"task": "SAY: a"}, writer("SAY: b")]});
        client.refuses("spawn_agent", refused, "task 2");
        client.refuses("spawn_agent", json!({"task": "x", "role": "worker"}), "`sandbox: ");
        assert_eq!(client.call("list_agents", json!({}))["agents"], json!([]));

        let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}});
        let tasks =
            json!([{"task": "NOTE: thinking\nHOLD: slow\nSAY: no json"}, {"task": "count"}]);
        let group = client.call("spawn_agent", json!({"tasks": tasks, "output_schema": schema}));
        let first = client.call("wait_agent", json!({"ids": group["ids"], "mode": "any"}));
        assert_eq!(first["finished"][0]["output"], json!({"n": 0}), "{first}");
        assert_eq!(first["remaining_ids"], json!([group["ids"][0]]));

        client.begin("wait_agent", json!({}));
        client.server.wait_for_stdout(": agent: thinking");
        let late = client.call("wait_agent", json!({"timeout": 0.1}));
        assert_eq!(
            json!([late["timed_out"], late["pending"][0]["status"]]),
            json!([true, "running"])
        );
        client.refuses("get_diff", json!({"ids": group["ids"]}), "still at work");
        model.release("slow");
        let slow = client.finished(&group["agents"][0]);
        assert!(slow["status"] == "failed" && text(&slow["error"]).contains("JSON"), "{slow}");
    });
}

#[test]
fn input_is_queued_steers_or_interrupts() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let mut client = Client::start(&host, &[]);
        let agent = client.call("spawn_agent", json!({"task": "HOLD: a\nSAY: first"}));
        let send = |client: &mut Client, mode: &str, message: &str| {
            let input = json!({"id": agent["id"], "mode": mode, "message": message});
            client.call("send_input", input)["delivery"].clone()
        };
        wait_until("the turn runs", || model.held("a") == 1);
        assert_eq!(send(&mut client, "queue", "SAY: followed"), "queued");
        assert_eq!(send(&mut client, "steer", "SAY: steered"), "steered");
        model.release("a");
        let done = client.finished(&agent);
        assert_eq!(
            json!([done["earlier_messages"], done["final_message"]]),
            json!(["steered", "followed"])
        );

        send(&mut client, "queue", "HOLD: never");
        wait_until("the turn runs", || model.held("never") == 1);
        assert_eq!(send(&mut client, "interrupt", "SAY: instead"), "interrupted");
        assert_eq!(client.finished(&agent)["final_message"], "instead");
    });
}

#[test]
fn a_closed_agent_keeps_its_edits_and_can_be_resumed() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let mut client = Client::start(&host, &["-w", "--max-children", "1"]);
        let agent = client.call("spawn_agent", writer("RUN: echo kept > a.txt; sleep 604; true"));
        wait_until("it works", || is_running(&host, "sleep 604"));
        let queued = client.call("spawn_agent", json!({"task": "SAY: late"}));
        let halted = client.call("send_input", json!({"id": queued["id"], "mode": "interrupt"}));
        assert_eq!(json!([halted["status"], halted["run"]]), json!(["interrupted", null]));

        let closed = client.call("close_agent", json!({"id": agent["id"]}));
        assert_eq!(
            json!([closed["status"], closed["changes"][0]["path"]]),
            json!(["closed", "a.txt"])
        );
        assert!(!is_running(&host, "sleep 604"));
        let more = json!({"id": agent["id"], "message": "RUN: cat a.txt\nSAY: {output}"});
        client.refuses("send_input", more.clone(), "resume_agent");
        client.call("resume_agent", more);
        assert_eq!(text(&client.finished(&agent)["final_message"]).trim(), "kept");
        client.call("send_input", json!({"id": queued["id"], "message": "go on"}));
        assert_eq!(client.finished(&queued)["final_message"], "late");
    });
}

#[test]
fn after_a_restart_only_the_same_caller_resumes_an_agent() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            let mut client = Client::start(&host, &["-w"]);
            let agent =
                client.call("spawn_agent", writer("RUN: echo kept > a.txt; sleep 605; true"));
            wait_until("it works", || is_running(&host, "sleep 605"));
            client.server.signal(signal);
            client.server.wait();
            wait_until("nothing is left", || host.processes().is_empty());

            let more =
                json!({"id": agent["id"], "message": "RUN: cat a.txt\nSAY: {turns} {output}"});
            let mut stranger = Client::start_as("another", &host, &["-w"]);
            assert_eq!(stranger.call("list_agents", json!({}))["agents"], json!([]));
            stranger.refuses("resume_agent", more.clone(), "you have no agent");
            stranger.leave();

            let mut client = Client::start(&host, &["-w"]);
            let listed = &client.call("list_agents", json!({}))["agents"][0];
            assert_eq!(
                json!([listed["id"], listed["status"]]),
                json!([agent["id"], "interrupted"])
            );
            client.call("resume_agent", more);
            let done = client.finished(&agent);
            assert_eq!(text(&done["final_message"]).trim(), "2 kept", "{done}");
            client.leave();
        }
    });
}

#[test]
fn a_caller_whose_sandbox_has_shrunk_cannot_direct_a_writer() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let mut client = Client::start(&host, &[]).in_sandbox(writable_sandbox(&host, &[]));
        let agent = client.call("spawn_agent", writer("HOLD: a"));
        wait_until("the turn runs", || model.held("a") == 1);
        client.state = Some(sandbox(&host, &[]));
        for mode in ["queue", "steer", "interrupt"] {
            let input = json!({"id": agent["id"], "mode": mode, "message": "RUN: touch a"});
            client.refuses("send_input", input, "your own sandbox");
        }
        client.call("close_agent", json!({"id": agent["id"]}));
        let lower = json!({"id": agent["id"], "message": "RUN: touch a", "sandbox": "read-only"});
        client.call("resume_agent", lower);
        let done = client.finished(&agent);
        assert_eq!(json!([done["status"], done["changes"]]), json!(["completed", []]));
    });
}
