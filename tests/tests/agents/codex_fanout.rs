//! Many Codex children from one command, and the merging of their work.

use serde_json::{Value, json};
use subjail_tests::{Cmd, Signal, TestHost, as_user, wait_until};

fn fan_out(host: &TestHost, scripts: &[&str], flags: &[&str]) -> Cmd {
    let tasks = scripts.iter().flat_map(|script| ["-t", script]);
    host.subjail(["codex", "run"]).args(flags).args(tasks)
}

/// One field of every result.
fn each(printed: &Value, pointer: &str) -> Value {
    let results = printed["results"].as_array().unwrap();
    results.iter().map(|result| result.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn error_of(printed: &Value, index: usize) -> &str {
    printed["results"][index]["error"].as_str().unwrap()
}

#[test]
fn results_keep_task_order_and_one_failure_stops_no_other() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.write("second.md", "\u{feff}HTTP: 400\r\n");
        let command = fan_out(&host, &["HOLD: a\nSAY: first"], &["--events"]);
        let mut running =
            command.args(["--task-file", "second.md", "-t", "-"]).stdin("SAY: third").spawn();
        running.close_stdin();
        wait_until("the later tasks end", || running.stdout().matches(r#""ended""#).count() == 2);
        model.release("a");

        let lines = running.wait().exits(1).json_lines();
        let (printed, events) = lines.split_last().unwrap();
        assert_eq!(each(printed, "/final_message"), json!(["first", "", "third"]));
        assert_eq!(each(printed, "/success"), json!([true, false, true]));
        let of_first = events.iter().filter(|event| event["index"] == 0);
        let types: Value = of_first.map(|event| event["type"].clone()).collect();
        assert_eq!(types, json!(["started", "session", "message", "tokens", "ended"]));
    });
}

#[test]
fn the_flag_or_the_users_setting_bounds_how_many_run() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.configure_codex("agents.max_threads = 1");
        for (hold, flags, expected) in
            [("a", &[][..], "1 running, 2 queued"), ("b", &["-p", "2"], "2 running, 1 queued")]
        {
            let script = format!("HOLD: {hold}");
            let running = fan_out(&host, &[script.as_str(); 3], flags)
                .args(["--heartbeat-secs", "1"])
                .spawn();
            running.wait_for_stderr(expected);
            model.release(hold);
            running.wait().exits(0);
        }
    });
}

#[test]
fn ctrl_c_ends_every_child_and_still_prints_the_results() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let scripts = ["RUN: touch done", "RUN: touch half\nHOLD: a", "never"];
        let running = fan_out(&host, &scripts, &["-w", "-p", "1", "--apply"]).spawn();
        wait_until("the second is at work", || model.held("a") == 1);
        running.signal(Signal::SIGINT);
        let printed = running.wait().exits(1).json();
        assert_eq!(each(&printed, "/run/outcome"), json!(["exited", "cancelled", null]));
        assert_eq!(each(&printed, "/run/changes/0/path"), json!(["done", "half", null]));
        assert!(error_of(&printed, 2).contains("not started") && !host.exists("done"));
        wait_until("no process is left", || host.processes().is_empty());
    });
}

#[test]
fn when_the_quota_is_spent_no_more_tasks_start() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let scripts = ["RUN: touch half\nFAIL: insufficient_quota", "never"];
        let printed = fan_out(&host, &scripts, &["-w", "-p", "1"]).exits(1).json();
        assert_eq!(each(&printed, "/run/changes/0/path"), json!(["half", null]));
        assert!(error_of(&printed, 1).contains("quota"));
        assert_eq!(model.requests().len(), 2);
    });
}

#[test]
fn a_terminal_shows_each_child_live() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let flags = ["--name", "scout", "--agent", "explorer", "--text"];
        let mut terminal = fan_out(&host, &["RUN: echo hi\nHOLD: a\nSAY: over"], &flags).terminal();
        terminal.expect("scout  explorer  running         110  $ echo hi");
        model.release("a");
        terminal.expect("over");
        terminal.wait().exits(0);
    });
}

#[test]
fn work_that_passes_is_merged_and_the_rest_stays_for_review() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write("list", "a\n1\n2\n3\n4\nz\n");
        let scripts = [
            "RUN: sed -i s/a/A/ list",
            "RUN: sed -i s/z/Z/ list",
            "RUN: sed -i s/a/other/ list",
            "RUN: touch broken",
            "RUN: touch .envrc",
        ];
        let check = "touch litter; ! ls broken";
        let printed =
            fan_out(&host, &scripts, &["-w", "--verify", check, "--apply"]).exits(1).json();
        assert_eq!(each(&printed, "/applied"), json!([true, true, false, false, false]));
        assert_eq!(each(&printed, "/verification/passed"), json!([true, true, true, false, true]));
        assert_eq!(printed["results"][3]["verification"]["output"], "broken");
        assert!(
            error_of(&printed, 2).contains("conflicts")
                && error_of(&printed, 4).contains("sensitive")
        );
        assert_eq!(host.read("list"), "A\n1\n2\n3\n4\nZ\n");
        host.sh("ls -A").ok().stdout_is("list\n");
        let conflicting = printed["results"][2]["run"]["id"].as_str().unwrap();
        host.subjail(["diff", conflicting]).ok().stdout_has("+other");
    });
}

#[test]
fn work_that_passes_alone_but_not_merged_is_held_back() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let flags = ["-w", "--verify", "[ $(ls | wc -l) = 1 ]", "--apply"];
        let printed =
            fan_out(&host, &["RUN: touch a", "RUN: touch b", "SAY: idle"], &flags).exits(1).json();
        assert_eq!(each(&printed, "/verification/passed"), json!([true, true, false]));
        assert!(error_of(&printed, 0).contains("merged whole"));
        host.sh("ls -A").ok().stdout_is("");
    });
}

#[test]
fn a_check_sees_only_what_would_be_applied() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write(".gitignore", "ignored\n");
        host.git_init();
        let scripts = ["RUN: touch a needed", "RUN: touch b ignored"];
        let flags = ["-w", "--verify", "test -e needed || test -e ignored"];
        let printed = fan_out(&host, &scripts, &flags).exits(1).json();
        assert_eq!(each(&printed, "/verification/passed"), json!([true, false]));
    });
}

#[test]
fn ctrl_c_during_the_last_check_applies_nothing() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let flags = ["-w", "--apply", "--verify", "if ls a b; then sleep 600; fi"];
        let running = fan_out(&host, &["RUN: touch a", "RUN: touch b"], &flags).spawn();
        wait_until("the merged whole is being checked", || {
            host.processes().iter().any(|process| process.command == "sleep 600")
        });
        running.signal(Signal::SIGINT);
        assert!(error_of(&running.wait().exits(1).json(), 0).contains("interrupted"));
        host.sh("ls -A").ok().stdout_is("");
    });
}

#[test]
fn the_published_schemas_are_current_and_fit_real_output() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let validator = |kind: &str| {
            let schema = host.subjail(["generate", "schema", kind]).ok();
            schema.stdout_is(&host.read(host.checkout().join(format!("docs/schemas/{kind}.json"))));
            jsonschema::validator_for(&schema.json()).unwrap()
        };
        let (event, results) = (validator("event"), validator("results"));
        let scripts = ["RUN: touch a\nPATCH: *** Add File: b\\n+b", "HTTP: 400"];
        let flags = ["-w", "--verify", "true", "--apply"];
        for line in fan_out(&host, &scripts, &flags).arg("--events").exits(1).json_lines() {
            event.validate(&line).unwrap();
        }
        results.validate(&fan_out(&host, &scripts, &[]).exits(1).json()).unwrap();
        results.validate(&fan_out(&host, &[" "], &[]).exits(125).json()).unwrap();
        assert!(!event.is_valid(&json!({"type": "message", "index": 0, "name": "no text"})));
        assert!(!results.is_valid(&json!({"success": true, "results": [{}]})));
    });
}
