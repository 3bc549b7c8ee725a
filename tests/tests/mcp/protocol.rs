//! Tool descriptions, bad messages, queueing, progress, cancellation and the end.

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use subjail_tests::mcp::{Client, is_running, sh, text};
use subjail_tests::{as_user, wait_until};

fn tools_marked(client: &mut Client, hint: &str) -> Vec<String> {
    let id = client.request("tools/list", json!({}));
    let answer = client.answer(id);
    let tools = answer["result"]["tools"].as_array().unwrap().iter();
    let marked = tools.filter(|tool| tool["annotations"][hint].as_bool().unwrap());
    marked.map(|tool| text(&tool["name"]).to_owned()).collect()
}

#[test]
fn every_tool_and_argument_is_described() {
    as_user(|host| {
        let mut client = Client::start(host, &[]);
        let id = client.request("tools/list", json!({}));
        let answer = client.answer(id);
        let tools = answer["result"]["tools"].as_array().unwrap();
        assert_eq!(tools.len(), 13);
        for tool in tools {
            assert!(text(&tool["description"]).len() > 100, "{tool}");
            jsonschema::meta::validate(&tool["inputSchema"]).unwrap();
            for field in tool["inputSchema"]["properties"].as_object().unwrap().values() {
                assert!(field["type"].is_string() && field["description"].is_string(), "{tool}");
            }
        }
    });
}

#[test]
fn annotations_follow_what_the_flags_allow() {
    as_user(|host| {
        let mut confined = Client::start(host, &["-w"]);
        let reading = tools_marked(&mut confined, "readOnlyHint");
        assert_eq!(reading, ["wait_agent", "list_agents", "get_diff", "read_output"]);
        let destructive = tools_marked(&mut confined, "destructiveHint");
        assert_eq!(destructive, ["apply_changes", "discard_changes"]);
        let destructive =
            tools_marked(&mut Client::start(host, &["-s", "full"]), "destructiveHint");
        assert!(destructive.contains(&"run_command".to_owned()));
    });
}

#[test]
fn a_bad_message_gets_an_error_and_the_server_goes_on() {
    as_user(|host| {
        let mut client = Client::start(host, &[]);
        client.server.send(b"not json\n\xff\xfe\n\r\n[1, 2]\n{\"id\": 900, \"method\": 5}\n");
        client.server.send(format!("{}\n", "[".repeat(100_000)));
        let oversized = client.begin("run_command", json!({"command": ["x".repeat(17 << 20)]}));
        assert!(text(&client.answer(oversized)["error"]["message"]).contains("16 MiB"));
        let errors: Vec<Value> = client.messages()[1..5]
            .iter()
            .map(|it| json!([it["id"], it["error"]["code"]]))
            .collect();
        assert_eq!(
            json!(errors),
            json!([[null, -32700], [null, -32700], [null, -32600], [900, -32600]])
        );

        let unknown = client.begin("run", json!({}));
        assert!(text(&client.answer(unknown)["error"]["message"]).contains("run_command"));
        client.refuses("run_command", json!({"command": "ls -l"}), "`command` (array)");
        client.refuses("run_command", json!({"command": []}), "is empty");
        client.refuses("run_command", json!({"command": ["ls"], "mode": "full"}), "unknown field");
        client.refuses("run_command", json!({"command": ["no-such-program"]}), "not found");
        client.refuses("get_diff", json!({"ids": ["../../x"]}), "you have no run");
        client.refuses("get_diff", json!({"ids": []}), "is empty");
        let left_out = json!({"command": ["echo", "alive"], "cwd": null, "from": null});
        assert_eq!(client.call("run_command", left_out)["stdout"], "alive\n");
        client.leave();
    });
}

#[test]
fn a_hundred_calls_at_once_are_all_answered() {
    as_user(|host| {
        let mut client = Client::start(host, &[]);
        let echo = |n| json!({"command": ["echo", format!("{n}")]});
        let calls: Vec<_> = (0..100).map(|n| client.begin("run_command", echo(n))).collect();
        for (n, id) in calls.into_iter().enumerate() {
            assert_eq!(client.result(id)["stdout"], format!("{n}\n"));
        }
    });
}

#[test]
fn calls_report_progress_wait_their_turn_and_can_be_cancelled() {
    as_user(|host| {
        let mut client = Client::start(host, &["--max-children", "1"]);
        let slow = client.begin("run_command", json!({"command": ["sleep", "601"]}));
        wait_until("the command runs", || is_running(host, "sleep 601"));
        let dropped = client.begin("run_command", json!({"command": ["sleep", "602"]}));
        let queued = client.begin("run_command", json!({"command": ["echo", "next"]}));
        for (id, news) in [(slow, "running"), (queued, "queued behind other jails")] {
            let tells =
                |it: &Value| it["params"]["progressToken"] == id && it["params"]["message"] == news;
            wait_until("progress comes", || client.messages().iter().any(tells));
        }
        client.notify("notifications/cancelled", json!({"requestId": dropped}));
        client.notify("notifications/cancelled", json!({"requestId": slow}));
        assert_eq!(client.result(queued)["stdout"], "next\n");
        assert!(!is_running(host, "sleep 601") && !is_running(host, "sleep 602"));
    });
}

#[test]
fn however_the_client_goes_its_children_end_and_their_changes_stay() {
    as_user(|host| {
        for signal in [None, Some(Signal::SIGTERM), Some(Signal::SIGKILL)] {
            let mut client = Client::start(host, &["-w"]);
            let script = format!("echo 'kept {signal:?}' > a.txt; sleep 603");
            client.begin("run_command", sh("workspace-write", &script));
            wait_until("the command runs", || is_running(host, "sleep 603"));
            signal.into_iter().for_each(|signal| client.server.signal(signal));
            client.server.wait();
            wait_until("nothing is left", || host.processes().is_empty());
            host.subjail(["diff"]).ok().stdout_has(&format!("+kept {signal:?}"));
        }
    });
}

#[test]
fn a_bad_flag_stops_the_start_but_a_bare_server_starts_anywhere() {
    as_user(|host| {
        host.subjail(["mcp", "--read", "missing"]).exits(125).stderr_has("missing");
        let mut client = Client::start(&host.with_workspace(host.home()), &[]);
        client.refuses("run_command", json!({"command": ["true"]}), "`cwd` sets the workspace");
        let result = client.call("run_command", json!({"command": ["true"], "cwd": "project"}));
        assert_eq!(result["exit_code"], 0);
    });
}

#[test]
fn a_message_behind_endless_spaces_gets_an_error() {
    as_user(|host| {
        let mut client = Client::start(host, &[]);
        client.server.send(" ".repeat(65 << 20) + "{}\n");
        client.server.wait_for_stdout("16 MiB");
    });
}
