//! The MCP server.

use serde_json::json;
use subjail_tests::mcp::{Client, text};
use subjail_tests::{TestHost, as_user, wait_until};

use super::{MIB, capped};

fn server(host: &TestHost) -> Client {
    Client::greet("test", capped(host.subjail(["mcp"])).spawn())
}

#[test]
fn an_mcp_message_has_16_mib() {
    as_user(|host| {
        let mut client = server(host);
        for (size, answer) in [(16 * MIB - 100, r#""result":{}"#), (100 * MIB, "16 MiB")] {
            client.request("ping", json!({"padding": "x".repeat(size)}));
            client.server.wait_for_stdout(answer);
        }
        assert_eq!(client.sh("read-only", "echo alive")["stdout"], "alive\n");
    });
}

#[test]
fn an_mcp_output_has_8_mib_and_the_latest_64_are_kept() {
    as_user(|host| {
        let mut client = server(host);
        let mut print = |size| {
            let run = client.sh("read-only", &format!("yes '{:100}' | head -c {size}", ""));
            run["shortened"]["stdout"]["id"].clone()
        };
        let [forgotten, whole, clipped] = ["20K", "8M", "500M"].map(&mut print);
        (0..62).for_each(|_| drop(print("20K")));
        client.refuses("read_output", json!({"id": forgotten}), text(&forgotten));
        for (id, is_clipped) in [(whole, false), (clipped, true)] {
            let middle = client.call("read_output", json!({"id": id, "offset": 4 * MIB - 100}));
            assert_eq!(text(&middle["text"]).contains("bytes were dropped"), is_clipped);
        }
    });
}

#[test]
fn an_mcp_server_has_1024_calls_under_way_and_runs_8() {
    as_user(|host| {
        let mut client = server(host);
        let sleep = json!({"name": "run_command", "arguments": {"command": ["sleep", "600"]}});
        for _ in 0..5000 {
            client.request("tools/call", sleep.clone());
        }
        let refused = || client.server.stdout().matches("\"isError\":true").count();
        wait_until("the rest are refused", || refused() == 5000 - 1024);
        assert!(client.server.stdout().contains("1024 calls are already waiting"));
        let running = || host.processes().iter().filter(|it| it.command == "sleep 600").count();
        wait_until("8 commands run", || running() >= 8);
        assert_eq!(running(), 8);
        client.leave();
    });
}

#[test]
fn an_mcp_server_has_256_turns() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let mut client =
            Client::greet("test", capped(host.subjail(["mcp", "--max-children=1"])).spawn());
        let group = |size| json!({"tasks": vec![json!({"task": "HOLD: all"}); size]});
        client.refuses("spawn_agent", group(100_000), "256");
        let at_once = [(); 8].map(|()| client.begin("spawn_agent", group(254)));
        let answers = at_once.map(|id| client.answer(id)["result"].take());
        let started: Vec<_> = answers.iter().filter(|it| it["isError"] == false).collect();
        assert_eq!(started.len(), 1);
        let follow_up = json!({"id": started[0]["structuredContent"]["ids"][0], "message": "more"});
        client.call("send_input", follow_up.clone());
        client.call("spawn_agent", group(1));
        client.refuses("spawn_agent", group(1), "256");
        client.refuses("send_input", follow_up.clone(), "256");
        client.call("close_agent", json!({"id": follow_up["id"]}));
        client.call("spawn_agent", group(2));
        client.leave();
    });
}

#[test]
fn an_mcp_server_runs_6_agents() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let mut client = server(&host);
        client.call("spawn_agent", json!({"tasks": vec![json!({"task": "HOLD: all"}); 50]}));
        wait_until("6 agents are at work", || model.held("all") >= 6);
        let listed = client.call("list_agents", json!({}))["agents"].take();
        let queued = listed.as_array().unwrap().iter().filter(|it| it["status"] == "queued");
        assert_eq!(queued.count(), 44);
        client.leave();
    });
}

#[test]
fn an_mcp_result_shows_16_000_bytes() {
    as_user(|host| {
        let mut client = server(host);
        for (size, is_whole) in [(16_000, true), (16_001, false)] {
            let run = client.sh("read-only", &format!("yes | head -c {size}"));
            assert_eq!(run["shortened"].is_null(), is_whole);
        }
    });
}

#[test]
fn an_agents_answer_has_1_mib() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let mut client = server(&host);
        // The model says the task, of 64 KiB, so many times.
        for (times, dropped) in [(16, None), (128, Some(7 * MIB))] {
            let script = format!("SAY: {}\n", "{first}".repeat(times));
            let task = script.clone() + &"x".repeat(MIB / 16 - script.len());
            let agent = client.call("spawn_agent", json!({"task": task}));
            let done = client.finished(&agent);
            assert_eq!(done["status"], "completed", "{}", done["error"]);
            let rest = &done["shortened"]["final_message"];
            let note = dropped.map(|bytes| format!("\n[{bytes} bytes were dropped here]\n"));
            assert_eq!(rest["total_bytes"], MIB + note.as_ref().map_or(0, String::len));
            let middle = client.call("read_output", json!({"id": rest["id"], "offset": MIB / 2}));
            assert!(text(&middle["text"]).starts_with(note.as_deref().unwrap_or("SAY: ")));
        }
    });
}
