//! `run_command`, and the review of what it changed.

use serde_json::json;
use subjail_tests::as_user;
use subjail_tests::mcp::{Client, is_running, sandbox, sh, text, writable_sandbox};

const WRITE: &str = "workspace-write";

#[test]
fn changes_wait_for_review_and_are_then_applied_or_discarded() {
    as_user(|host| {
        host.write("a.txt", "old\n");
        let mut client = Client::start(host, &["-w"]);
        let run =
            client.sh(WRITE, "echo new > a.txt; echo b > b.txt; echo out; echo err >&2; exit 3");
        assert_eq!(
            json!([run["exit_code"], run["stdout"], run["stderr"]]),
            json!([3, "out\n", "err\n"])
        );
        assert_eq!(
            run["changes"][0],
            json!({"path": "a.txt", "kind": "modified", "sensitive": false})
        );
        let ids = json!({"ids": [run["id"]]});
        assert!(text(&client.call("get_diff", ids.clone())["diff"]).contains("-old\n+new\n"));

        let on_top =
            client.call("run_command", json!({"command": ["cat", "a.txt"], "from": run["id"]}));
        assert_eq!(on_top["stdout"], "new\n");
        let trial = client.call("apply_changes", json!({"ids": [run["id"]], "dry_run": true}));
        assert!(text(&trial["diff"]).contains("+new"));
        assert_eq!(host.read("a.txt"), "old\n");

        client.call("apply_changes", json!({"ids": [run["id"]], "paths": ["a.txt"]}));
        assert_eq!(host.read("a.txt"), "new\n");
        client.call("discard_changes", ids.clone());
        client.refuses("apply_changes", ids, text(&run["id"]));
        assert!(!host.exists("b.txt"));
    });
}

#[test]
fn the_runs_that_merge_can_be_applied_and_a_clashing_path_discarded() {
    as_user(|host| {
        let mut client = Client::start(host, &["-w"]);
        let scripts = ["echo one > shared", "echo two | tee shared > own"];
        let [one, two] = scripts.map(|script| client.sh(WRITE, script)["id"].take());
        let both = client.call("apply_changes", json!({"ids": [one, two], "keep_going": true}));
        assert_eq!((&both["applied"], &both["left_out"][0]["run"]), (&json!(true), &two));
        let dropped = client.call("discard_changes", json!({"ids": [two], "paths": ["shared"]}));
        assert_eq!(dropped["changes_left"], 1);
        client.call("apply_changes", json!({"ids": [two]}));
        host.sh("cat shared own").ok().stdout_is("one\ntwo\n");
    });
}

#[test]
fn a_conflict_or_a_sensitive_change_holds_everything_back() {
    as_user(|host| {
        host.write("a.txt", "old\n");
        let mut client = Client::start(host, &["-w"]);
        let run = client.sh(WRITE, "echo child > a.txt");
        host.write("a.txt", "user\n");
        client.refuses("apply_changes", json!({"ids": [run["id"]]}), "a.txt");
        assert_eq!(host.read("a.txt"), "user\n");

        let run = client.sh(WRITE, "echo x > .envrc; echo b > b.txt");
        client.refuses("apply_changes", json!({"ids": [run["id"]]}), ".envrc");
        client.refuses(
            "apply_changes",
            json!({"ids": [run["id"]], "allow_sensitive": true}),
            "unknown field",
        );
        assert!(!host.exists("b.txt"));
        client.call("apply_changes", json!({"ids": [run["id"]], "paths": ["b.txt"]}));
        assert!(host.exists("b.txt") && !host.exists(".envrc"));
    });
}

#[test]
fn a_timeout_is_reported_and_stays_under_the_servers() {
    as_user(|host| {
        let mut client = Client::start(host, &["--timeout", "1m"]);
        let run =
            client.call("run_command", json!({"command": ["sleep", "600"], "timeout": "100ms"}));
        assert_eq!(json!([run["outcome"], run["exit_code"]]), json!(["timeout", 124]));
        client.refuses("run_command", json!({"command": ["true"], "timeout": 61}), "above `1m`");
    });
}

#[test]
fn long_output_is_shortened_and_its_pages_add_up() {
    as_user(|host| {
        let script = "seq -f 'é%g€' 9000";
        let mut client = Client::start(host, &[]);
        let run = client.sh("read-only", script);
        let shown = text(&run["stdout"]);
        assert!(
            shown.len() < 17_000 && shown.contains("read_output") && shown.ends_with("é9000€\n")
        );

        let rest = &run["shortened"]["stdout"];
        let mut offset = rest["offset"].clone();
        let mut whole = shown[..offset.as_u64().unwrap() as usize].to_owned();
        while !offset.is_null() {
            let page = client.call("read_output", json!({"id": rest["id"], "offset": offset}));
            whole += text(&page["text"]);
            offset = page["next_offset"].clone();
        }
        assert_eq!(whole, host.sh(script).ok().stdout);
        client.refuses("read_output", json!({"id": rest["id"], "offset": 1 << 30}), "bytes");
    });
}

#[test]
fn secrets_are_redacted_in_results_and_not_in_files() {
    as_user(|host| {
        let key = "sk-made-up-0123456789abcdefghij";
        host.write("key.txt", key);
        let host = host.with_env("DEPLOY_TOKEN", "onlyplainwords");
        let mut client = Client::start(&host, &["-w", "--env", "DEPLOY_TOKEN"]);
        let script = "cat key.txt; cp key.txt copy.txt; echo $DEPLOY_TOKEN >&2";
        let run = client.call("run_command", sh(WRITE, script));
        assert_eq!(json!([run["stdout"], run["stderr"]]), json!(["[REDACTED]", "[REDACTED]\n"]));
        let ids = json!({"ids": [run["id"]]});
        assert!(text(&client.call("get_diff", ids.clone())["diff"]).contains("+[REDACTED]"));
        client.call("apply_changes", ids);
        assert_eq!(host.read("copy.txt"), key);
        assert!(!client.server.stdout().contains(key));
    });
}

#[test]
fn git_works_from_a_subfolder_and_from_a_linked_worktree() {
    as_user(|host| {
        host.write("sub/a.txt", "a");
        host.git_init();
        host.sh("git worktree add -q ../linked").ok();
        for folder in ["sub", "../linked"] {
            let host = host.with_workspace(host.path(folder).canonicalize().unwrap());
            let script = "touch b && git add b && git commit -qm child && git log -1 --format=%s";
            let mut client = Client::start(&host, &["-w"]);
            let run = client.sh(WRITE, script);
            assert_eq!(run["stdout"], "child\n", "{run}");
            client.call("apply_changes", json!({"ids": [run["id"]]}));
            assert!(host.exists("b"));
        }
    });
}

#[test]
fn a_server_in_a_jail_stays_under_that_jail() {
    as_user(|host| {
        let jailed =
            |flags: &[&str]| host.subjail(["run"]).args(flags).args(["--", "subjail", "mcp", "-w"]);
        jailed(&[]).exits(125).stderr_has("the enclosing jail");
        let mut client = Client::greet("test", jailed(&["-w"]).spawn());
        let run = client.sh(WRITE, "echo inner > a.txt");
        client.call("apply_changes", json!({"ids": [run["id"]]}));
        assert_eq!(client.sh("read-only", "cat a.txt")["stdout"], "inner\n");
        assert!(!host.exists("a.txt"));
    });
}

#[test]
fn an_open_jail_keeps_its_files_and_servers_until_it_is_closed() {
    as_user(|host| {
        let mut client = Client::start(host, &["-w"]).in_sandbox(writable_sandbox(host, &[]));
        let id = client.call("open_jail", json!({"sandbox": WRITE}))["id"].clone();
        let inside = |script: &str| json!({"jail": id, "command": ["sh", "-c", script]});
        client.call("run_command", inside("echo a > a.txt; echo t > /tmp/t; sleep 601 &"));
        assert_eq!(client.call("run_command", inside("cat a.txt /tmp/t"))["stdout"], "a\nt\n");
        assert!(client.call("get_diff", json!({"ids": [id]}))["diff"].to_string().contains("+a"));
        let fork = json!({"from": [id], "command": ["cat", "a.txt"]});
        assert_eq!(client.call("run_command", fork)["stdout"], "a\n");
        let slow = json!({"jail": id, "command": ["sleep", "602"], "timeout": 1});
        assert_eq!(client.call("run_command", slow)["outcome"], "timeout");
        assert!(is_running(host, "sleep 601") && !is_running(host, "sleep 602"));
        let wider = json!({"jail": id, "command": ["true"], "network": true});
        client.refuses("run_command", wider, "open_jail");

        let mut client = client.in_sandbox(sandbox(host, &[]));
        client.refuses("run_command", inside("touch b.txt"), "ceiling");
        let mut client = client.in_sandbox(writable_sandbox(host, &[]));
        assert_eq!(client.call("close_jail", json!({"id": id}))["changes"][0]["path"], "a.txt");
        client.call("apply_changes", json!({"ids": [id]}));
        assert_eq!(host.read("a.txt"), "a\n");
        client.refuses("run_command", inside("true"), "open_jail");

        let id = client.call("open_jail", json!({}))["id"].clone();
        client.call("run_command", json!({"jail": id, "command": ["sh", "-c", "sleep 603 &"]}));
        client.leave();
        assert!(!is_running(host, "sleep 601") && !is_running(host, "sleep 603"));
    });
}

#[test]
fn a_read_only_server_offers_writes_that_are_thrown_away() {
    as_user(|host| {
        let mut client = Client::start(host, &["-s", "read-only"]);
        let command = ["sh", "-c", "echo a > a.txt && cat a.txt"];
        assert_ne!(client.call("run_command", json!({"command": command}))["exit_code"], 0);
        let run = client.call("run_command", json!({"command": command, "scratch": true}));
        assert_eq!(run["stdout"], "a\n");
        assert!(!host.exists("a.txt"));
    });
}
