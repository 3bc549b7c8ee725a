//! One real Codex child: what it can do, what it is given, and what comes back.

use serde_json::{Value, json};
use subjail_tests::{Cmd, MODEL_KEY, TestHost, as_user, wait_until};

fn task(host: &TestHost, script: &str, flags: &[&str]) -> Cmd {
    host.subjail(["codex", "run", "-t", script]).args(flags)
}

fn result(command: Cmd, status: i32) -> Value {
    command.exits(status).json()["results"][0].take()
}

#[test]
fn a_writable_child_returns_its_answer_tokens_and_diff() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write("a.txt", "old\n");
        host.git_init();
        let script =
            "NOTE: looking\nRUN: echo new > a.txt\nPATCH: *** Add File: b.txt\\n+b\nSAY: fixed";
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
        log.stdout_has("$ echo new > a.txt\n").stdout_has("agent: fixed\n").lacks("turn/");
        host.subjail(["apply"]).ok();
        assert_eq!((host.read("a.txt"), host.read("b.txt")), ("new\n".into(), "b\n".into()));
        wait_until("no process is left", || host.processes().is_empty());
    });
}

#[test]
fn only_the_mode_decides_whether_a_child_writes() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let script = "RUN: touch n 2>/dev/null && echo wrote || echo refused\nSAY: {output}";
        task(&host, script, &["--text", "-w"]).ok().stdout_is("wrote\n");
        task(&host, script, &["--text", "-T", "danger-full-access"]).ok().stdout_is("wrote\n");
        task(&host, script, &["--text"]).ok().stdout_is("refused\n");
        task(&host, script, &["--text", "-w", "-T", "read-only"]).ok().stdout_is("refused\n");
        assert!(!host.exists("n"));
        assert!(host.read("~/.codex/config.toml").contains(MODEL_KEY));
    });
}

#[test]
fn no_secret_of_the_users_codex_set_up_enters_the_jail() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.configure_codex(
            "mcp_servers.own = { command = 'false', env = { TOKEN = 'sk-made-up-2' } }",
        );
        let search =
            r#"grep -rlsa 'sk-made-u[p]-' ~ "$CODEX_HOME" /proc/[0-9]*/environ; echo searched"#;
        host.sh(search).ok().stdout_has("config.toml");
        let script = format!("RUN: {search}\nSAY: {{output}}");
        task(&host, &script, &["--text"]).ok().stdout_is("searched\n");
        assert_eq!(
            model.requests()[0].header("authorization"),
            Some(format!("Bearer {MODEL_KEY}").as_str())
        );
    });
}

#[test]
fn children_start_from_ready_databases_that_hold_nobodys_words() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let search = |folder| format!("grep -rqa 'PRIVAT[E]' {folder} && echo found || echo none");
        host.command("codex", ["exec", "--skip-git-repo-check", "PRIVATE"]).ok();
        host.sh(search("~/.codex/state_*")).ok().stdout_is("found\n");
        let look = format!("RUN: {}\nSAY: {{output}}", search("/.subjail/codex/databases"));
        task(&host, &format!("PRIVATE\n{look}"), &["--text"]).ok().stdout_is("found\n");
        task(&host, &look, &["--text"]).ok().stdout_is("none\n");
        assert_eq!(model.requests().len(), 5, "making the databases must not call the model");

        // A launcher's jail has them before any Codex has run in it.
        host.subjail(["wrap", "--", "ls", "/.subjail/codex/databases"]).ok().stdout_has("state_");
        assert_eq!(host.subjail(["list", "--json"]).ok().json().as_array().unwrap().len(), 3);
    });
}

#[test]
fn a_child_gets_instructions_skills_and_settings_but_no_project_config() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.configure_codex("model = 'gpt-5.5'\nmodel_instructions_file = 'base.md'");
        host.write("~/.codex/base.md", "USER-BASE");
        host.write("~/.codex/AGENTS.md", "USER-RULES");
        host.write("AGENTS.md", "PROJECT-RULES");
        host.write(".codex/config.toml", "developer_instructions = 'PROJECT-CONFIG'");
        host.write("~/.codex/skills/one/SKILL.md", "---\nname: one\ndescription: SKILL-ONE\n---\n");
        host.write("~/dotfiles/two/SKILL.md", "---\nname: two\ndescription: SKILL-TWO\n---\n");
        host.symlink(host.path("~/dotfiles/two"), "~/.agents/skills/two");
        host.git_init();
        task(&host, "hello", &["--allow-host", "docs.example.test:443"]).ok();

        let request = &model.requests()[0];
        assert_eq!(request.json()["model"], "gpt-5.5");
        let told = [
            "USER-BASE",
            "USER-RULES",
            "PROJECT-RULES",
            "one/SKILL.md",
            "two/SKILL.md",
            "`read-only` jail",
        ];
        for text in told.into_iter().chain(["reach only: docs.example.test:443"]) {
            assert!(request.text().contains(text), "{text}");
        }
        for text in ["PROJECT-CONFIG", "spawn_agent", "Network access is enabled"] {
            assert!(!request.text().contains(text), "{text}");
        }
    });
}

#[test]
fn flags_choose_the_model_effort_settings_and_images() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
        host.sh(format!("echo {pixel} | base64 -d > /tmp/shot.png")).ok();
        let flags =
            ["--model", "gpt-5.5", "--effort", "high", "-c", "developer_instructions=BE-BRIEF"];
        task(&host, "hello", &flags).args(["--image", "/tmp/shot.png"]).ok();
        let request = &model.requests()[0];
        assert_eq!(request.json()["model"], "gpt-5.5");
        assert_eq!(request.json()["reasoning"]["effort"], "high");
        assert!(request.text().contains("BE-BRIEF") && request.text().contains("data:image/png"));
    });
}

#[test]
fn an_answer_is_held_to_the_output_schema() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        host.write(
            "s.json",
            "\u{feff}{\"type\": \"object\",\r\n\"properties\": {\"n\": {\"type\": \"integer\"}}}",
        );
        let answer = |text: &str, status| {
            result(task(&host, &format!("SAY: {text}"), &["--output-schema", "s.json"]), status)
        };
        assert_eq!(answer(r#"{"n": 3}"#, 0)["output"], json!({"n": 3}));
        assert_eq!(model.requests()[0].json()["text"]["format"]["schema"]["type"], "object");
        assert!(answer(r#"{"n": "3"}"#, 1)["error"].as_str().unwrap().contains("at `/n`"));
        assert!(answer("three", 1)["error"].as_str().unwrap().contains("not the JSON"));
    });
}

#[test]
fn a_failure_names_its_cause_and_keeps_the_edits() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let refused = result(
            task(&host, "RUN: touch half\nHTTP: 400 {\"error\":{\"message\":\"no way\"}}", &["-w"]),
            1,
        );
        assert_eq!(
            (&refused["error"], &refused["run"]["exit_code"]),
            (&json!("no way"), &json!(1))
        );
        assert_eq!(refused["run"]["changes"][0]["path"], "half");

        let unstarted = result(task(&host, "hello", &["-c", "model_verbosity=3"]), 1);
        assert!(
            unstarted["error"].as_str().unwrap().contains("check the `-c` flags"),
            "{unstarted}"
        );
        let spent = result(task(&host, "RUN: true\nRUN: true", &["--max-turns", "1"]), 1);
        assert_eq!(spent["run"]["outcome"], "budget");
        assert!(spent["error"].as_str().unwrap().contains("--max-turns 1"), "{spent}");
        let slow = result(task(&host, "HOLD: never", &["--timeout", "1"]), 1);
        assert_eq!(slow["run"]["outcome"], "timeout");
        wait_until("no process is left", || host.processes().is_empty());
    });
}

#[test]
fn bad_input_gets_a_cause_and_a_fix_before_anything_starts() {
    as_user(|bare| {
        task(bare, "hello", &[])
            .exits(125)
            .stderr_has("`codex` is not on `PATH`")
            .stderr_has("npm install");
        task(&bare.with_codex_installed(), "hello", &[]).exits(125).stderr_has("codex login");

        let (host, model) = bare.with_codex();
        host.write("notes.txt", "{");
        let mistakes: [(&[&str], &str); 10] = [
            (&["-d", "sub"], "`-d sub` is not an absolute path"),
            (&["-d", "/no/such/folder"], "/no/such/folder"),
            (&["-t", "two", "-T", "read-only"], "number of `-T` flags is 1"),
            (&["-t", " "], "task 2: the task is empty"),
            (&["-t", "two", "--name", "a", "--name", "a"], "`a` is given to two tasks"),
            (&["-s", "workspace-write"], "names a session here"),
            (&["-c", "sandbox_mode=danger-full-access"], "`sandbox_mode` cannot be set"),
            (&["--image", "notes.txt"], "image `notes.txt`"),
            (&["--output-schema", "notes.txt"], "line 1"),
            (&["-w", "--parent", "read-only"], "above `read-only`"),
        ];
        for (flags, cause) in mistakes {
            let output = task(&host, "hello", flags).exits(125);
            output.stderr_has(cause).stderr_has("\nhint: ");
            assert_eq!(output.json()["success"], false);
        }
        host.write("~/.codex/AGENTS.md", b"caf\xe9");
        task(&host, "hello", &[]).run().stderr_has("AGENTS.md").stderr_has("UTF-8");
        assert_eq!(model.requests().len(), 0);
    });
}

#[test]
fn an_agents_words_cannot_drive_the_terminal() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let script = "RUN: printf 'a\\033]0;title\\007b'\nSAY: {output}";
        task(&host, script, &["--text"]).ok().lacks("\u{1b}").stdout_has("title");
    });
}

#[test]
fn a_detached_agent_is_followed_waited_for_and_stopped() {
    as_user(|host| {
        let (host, model) = host.with_codex();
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
