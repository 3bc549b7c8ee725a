//! One turn of a real agent: what it can do, what it is given, and what comes back.

use serde_json::{Value, json};
use subjail_tests::{Cmd, MODEL_KEY, TestHost, as_root, as_user, wait_until};

use super::AGENT;

pub(super) const TOUCH: &str =
    "RUN: touch n 2>/dev/null && echo wrote || echo refused\nSAY: {output}";

pub(super) fn task(host: &TestHost, script: &str, flags: &[&str]) -> Cmd {
    host.subjail(["agent", "run", "--with", AGENT.name, "-t", script]).args(flags)
}

fn result(command: Cmd, status: i32) -> Value {
    command.exits(status).json()["results"][0].take()
}

#[test]
fn a_writable_child_returns_its_answer_tokens_and_diff() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        host.write("a.txt", "old\n");
        host.git_init();
        let script = &*format!("NOTE: looking\nRUN: echo new > a.txt\n{}\nSAY: fixed", AGENT.edit);
        let printed =
            task(&host, script, &["-T", "workspace-write", "-d", &host.path_str(".")]).ok().json();
        let result = &printed["results"][0];
        assert_eq!((&printed["success"], &result["success"]), (&json!(true), &json!(true)));
        assert_eq!(result["task"], script);
        assert_eq!(result["SESSION_ID"].as_str().unwrap().len(), 36);
        assert_eq!(result["agent_messages"], "looking\n\nfixed");
        assert_eq!(result["final_message"], "fixed");
        assert_eq!(result["tokens"]["input_tokens"], 300);
        assert_eq!(
            (&result["run"]["outcome"], &result["run"]["exit_code"]),
            (&json!("exited"), &json!(0))
        );
        assert_eq!(result["run"]["changes"].as_array().unwrap().len(), 2);

        assert_eq!(host.read("a.txt"), "old\n");
        let log = host.subjail(["logs", result["run"]["id"].as_str().unwrap()]).ok();
        log.stdout_has("$ echo new > a.txt\n")
            .stdout_has("agent: fixed\n")
            .stdout_has("b.txt")
            .lacks("{\"id");
        host.subjail(["apply"]).ok();
        assert_eq!((host.read("a.txt"), host.read("b.txt")), ("new\n".into(), "b\n".into()));
        wait_until("no process is left", || host.processes().is_empty());
    });
}

#[test]
fn only_the_mode_decides_whether_a_child_writes() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        let script = "RUN: touch n 2>/dev/null && echo wrote || echo refused\nSAY: {output}";
        task(&host, script, &["--text", "-w"]).ok().stdout_is("wrote\n");
        task(&host, script, &["--text", "-T", "danger-full-access"]).ok().stdout_is("wrote\n");
        task(&host, script, &["--text"]).ok().stdout_is("refused\n");
        task(&host, script, &["--text", "-w", "-T", "read-only"]).ok().stdout_is("refused\n");
        assert!(!host.exists("n"));
    });
}

#[test]
fn an_answer_is_held_to_the_output_schema() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        host.write(
            "s.json",
            "\u{feff}{\"type\": \"object\",\r\n\"properties\": {\"n\": {\"type\": \"integer\"}}}",
        );
        let answer = |text: &str, status| {
            result(task(&host, &format!("SAY: {text}"), &["--output-schema", "s.json"]), status)
        };
        assert_eq!(answer(r#"{"n": 3}"#, 0)["output"], json!({"n": 3}));
        assert!(model.requests()[0].text().contains(r#""n":{"type":"integer"}"#));
        for misfit in [r#"{"n": "three"}"#, "three"] {
            assert!(answer(misfit, 1)["error"].as_str().unwrap().contains("schema"));
        }
    });
}

#[test]
fn an_agents_words_cannot_drive_the_terminal() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        let script = "RUN: printf 'a\\033]0;title\\007b'\nSAY: {output}";
        task(&host, script, &["--text"]).ok().lacks("\u{1b}").stdout_has("title");
    });
}

#[test]
fn a_detached_agent_is_followed_waited_for_and_stopped() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        let flags = ["--detach", "-w", "--name", "quick", "--name", "stuck", "-t", "HOLD: never"];
        task(&host, "NOTE: begun\nHOLD: go\nRUN: touch made\nSAY: finished", &flags).ok();
        let follower = host.subjail(["logs", "-f", "quick"]).spawn();
        follower.wait_for_stdout("agent: begun");
        wait_until("both agents are at work", || model.held("never") == 1);
        model.release("go");
        host.subjail(["wait", "quick"]).ok();
        follower.wait().exits(0).stdout_has("agent: finished");
        assert_eq!(host.report("quick")["changes"][0]["path"], "made");

        host.subjail(["stop", "stuck"]).ok();
        assert_eq!(host.report("stuck")["outcome"], "cancelled");
        wait_until("nothing outlives the runs", || host.processes().is_empty());
    });
}

#[test]
fn a_child_of_root_has_the_users_path_and_no_key() {
    as_root(|host| {
        let (host, model) = host.with_agents();
        let search = r#"grep -rlsa 'sk-made-u[p]-' ~ /.subjail/*/home /.subjail/*/*.json /proc/[0-9]*/environ; tool"#;
        host.write_script("~/.local/bin/tool", "echo searched");
        let host = host.with_path("~/.local/bin").with_env("ANTHROPIC_API_KEY", MODEL_KEY);
        host.sh(search).ok().stdout_has(&format!(".{}/", AGENT.name));
        task(&host, &format!("RUN: {search}\nSAY: {{output}}"), &["--text"])
            .ok()
            .stdout_is("searched\n");
        assert!(format!("{:?}", model.requests()[0].headers).contains(MODEL_KEY));
        host.sh(format!("grep -r {MODEL_KEY} {}", host.store().display())).exits(1);
    });
}

#[test]
fn a_child_gets_instructions_skills_a_model_an_effort_and_images() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        host.write(AGENT.instructions, "USER-RULES");
        host.write(AGENT.project_instructions, "PROJECT-RULES");
        let skill = "---\nname: own-skill\ndescription: Helps\n---\n";
        host.write(format!("{}/own-skill/SKILL.md", AGENT.skills), skill);
        host.git_init();
        let pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
        host.sh(format!("echo {pixel} | base64 -d > /tmp/shot.png")).ok();
        let flags = ["--model", AGENT.models[0], "--effort", "low", "--image", "/tmp/shot.png"];
        task(&host, "/cost is only text", &flags).ok();

        let request = &model.requests()[0];
        assert_eq!(request.json()["model"], AGENT.models[0]);
        assert_eq!(request.json().pointer(AGENT.effort).unwrap(), "low");
        for text in [
            "USER-RULES",
            "PROJECT-RULES",
            "own-skill",
            "`read-only` jail",
            "image/png",
            "/cost is",
        ] {
            assert!(request.text().contains(text), "{text}");
        }
    });
}

#[test]
fn events_tell_what_the_child_does() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        let script = format!("RUN: echo out; exit 3\n{}\nSAY: bye", AGENT.edit);
        let mut events = task(&host, &script, &["-w", "--events"]).ok().json_lines();
        let counted =
            events.iter().rfind(|event| event["type"] == "tokens").unwrap()["total"].clone();
        events.retain(|event| event["type"] != "tokens");
        let kinds: Vec<_> = events.iter().map(|event| event["type"].as_str().unwrap()).collect();
        assert_eq!(
            kinds.join(" "),
            "started session command command-ended edit message ended results"
        );
        assert_eq!(events[3]["exit_code"], 3);
        assert_eq!(events[3]["output"].as_str().unwrap().trim(), "out");
        assert_eq!(events[4]["paths"], json!([host.path_str("b.txt")]));
        assert_eq!(events[6]["tokens"], 330);
        assert!(counted.as_u64().unwrap() >= 300);
    });
}

#[test]
fn a_failure_names_its_cause_and_keeps_the_edits() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        let script = "RUN: touch half\nHTTP: 400 {\"error\":{\"message\":\"no way\"}}";
        let refused = result(task(&host, script, &["-w"]), 1);
        assert!(refused["error"].as_str().unwrap().ends_with("no way"), "{refused}");
        assert_eq!(refused["run"]["exit_code"], 1);
        assert_eq!(refused["run"]["changes"][0]["path"], "half");

        for budget in [["--max-turns", "1"], ["--max-tokens", "100"]] {
            let spent = result(task(&host, "RUN: true\nRUN: true", &budget), 1);
            assert_eq!(spent["run"]["outcome"], "budget");
            assert_eq!(spent["run"]["usage"]["model_requests"], 1);
            assert!(spent["error"].as_str().unwrap().contains(&budget.join(" ")), "{spent}");
        }
        let slow = result(task(&host, "HOLD: never", &["--timeout", "1"]), 1);
        assert_eq!(slow["run"]["outcome"], "timeout");
        wait_until("no process is left", || host.processes().is_empty());
    });
}

#[test]
fn the_kernel_holds_a_role_to_read_only() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        let as_role = |role| task(&host, TOUCH, &["-w", "--text", "--agent", role]);
        as_role("worker").ok().stdout_is("wrote\n");
        as_role("explorer").ok().stdout_is("refused\n");
        as_role("reviewer").exits(125).stderr_has("no role `reviewer`");
        let (file, text) = AGENT.role;
        for file in [format!("~/{file}"), file.to_owned()] {
            let file = host.write(file, format!("\u{feff}{}", text.replace('\n', "\r\n")));
            as_role("reviewer").ok().stdout_is("refused\n");
            assert!(model.requests().last().unwrap().text().contains("BE-STRICT"));
            std::fs::remove_file(file).unwrap();
        }
    });
}
