//! A follow-up keeps the conversation, the directory and the unapplied edits.

use serde_json::Value;
use subjail_tests::{Cmd, TestHost, as_user, wait_until};

use super::AGENT;

fn start(host: &TestHost, script: &str, flags: &[&str]) -> String {
    let printed =
        host.subjail(["agent", "run", "--with", AGENT.name, "-t", script]).args(flags).ok().json();
    printed["results"][0]["SESSION_ID"].as_str().unwrap().to_owned()
}

fn resume(host: &TestHost, session: &str, script: &str) -> Cmd {
    host.subjail(["agent", "resume", "-s", session, "-t", script])
}

fn changed(result: &Value) -> Vec<&str> {
    let changes = result["run"]["changes"].as_array().unwrap();
    changes.iter().map(|change| change["path"].as_str().unwrap()).collect()
}

#[test]
fn turns_share_one_conversation_and_one_diff() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        let session = start(&host, "RUN: echo 1 > one", &["-w"]);
        let script = "RUN: cat one > two; pwd\nSAY: turn {turns} in {output}";
        let printed = resume(&host, &session, script).arg("-w").cwd(host.outside()).ok().json();
        let result = &printed["results"][0];
        assert_eq!(result["SESSION_ID"], session);
        assert_eq!(result["agent_messages"], "turn 2 in /home/tester/project");
        assert_eq!(result["tokens"]["input_tokens"], 200);
        assert_eq!(changed(result), ["one", "two"]);

        // A bare `apply` would stop if the first run were still pending.
        host.subjail(["apply"]).ok();
        assert_eq!(host.read("two"), "1\n");
        let printed = resume(&host, &session, "RUN: touch three").arg("-w").ok().json();
        assert_eq!(changed(&printed["results"][0]), ["three"]);
    });
}

#[test]
fn a_follow_up_gets_only_the_mode_it_asks_for_and_loses_no_edit() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        start(&host, "RUN: echo kept > one", &["-w", "--name", "fix"]);
        let script = "RUN: cat one; touch two 2>/dev/null || echo refused\nSAY: {output}";
        let output = resume(&host, "fix", script).arg("--text").ok();
        output.stdout_is("kept\nrefused\n").stderr_has("add `-T workspace-write`");
        assert!(model.requests().last().unwrap().text().contains("`read-only` jail"));

        resume(&host, "fix", "RUN: touch three").arg("-w").ok();
        host.subjail(["apply"]).ok();
        assert!(host.exists("one") && !host.exists("two") && host.exists("three"));
    });
}

#[test]
fn a_follow_up_is_told_which_files_hold_conflict_markers() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        host.write("both.txt", "old\n");
        let session = start(&host, "RUN: echo agent | tee both.txt calm.txt", &["-w"]);
        resume(&host, &session, "hello").arg("-w").ok();
        let told = || model.requests().last().unwrap().text();
        assert!(!told().contains("conflict markers"));

        host.write("both.txt", "user\n");
        let script = "RUN: grep -v '^[<|=>]' both.txt; echo merged > both.txt\nSAY: {output}";
        let seen = resume(&host, &session, script).args(["-w", "--text"]).ok().stdout;
        assert!(seen.starts_with("user\n") && seen.ends_with("agent\n"), "{seen}");
        let listed = |name| told().contains(&format!("- {}", host.path_str(name)));
        assert!(told().contains("conflict markers") && listed("both.txt") && !listed("calm.txt"));
        host.subjail(["apply"]).ok();
        assert_eq!(host.read("both.txt"), "merged\n");
    });
}

#[test]
fn a_follow_up_keeps_its_role_model_and_hidden_paths() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        host.write("notes/secret.txt", "classified");
        let flags =
            ["--agent", "explorer", "--model", AGENT.models[0], "--hide", "notes/secret.txt"];
        let session = start(&host, "hello", &flags);
        let again = resume(&host, &session, "RUN: cat notes/secret.txt\nSAY: {output}");
        let output = again.arg("-w").cwd(host.outside()).ok();
        assert_eq!(
            output.lacks("classified").json()["results"][0]["run"]["policy"]["mode"],
            "read-only"
        );
        assert_eq!(model.requests().last().unwrap().json()["model"], AGENT.models[0]);

        resume(&host, &session, "hello").args(["--model", AGENT.models[1]]).ok();
        assert_eq!(model.requests().last().unwrap().json()["model"], AGENT.models[1]);
    });
}

#[test]
fn a_hidden_name_that_is_not_utf8_stays_hidden_from_a_check_and_a_follow_up() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        host.sh(r#"echo classified > "$(printf 'a [\351].key')""#).ok();
        let look = "cat *.key 2>/dev/null || echo hidden";
        host.sh(look).ok().stdout_is("classified\n");
        let flags = ["-w", "--hide", "./*.key", "--verify", "! cat *.key"];
        start(&host, "RUN: touch edit", &flags);
        let session = start(&host, "hello", &flags);
        let script = format!("RUN: {look}\nSAY: {{output}}");
        resume(&host, &session, &script).arg("--text").ok().stdout_is("hidden\n");
    });
}

#[test]
fn an_unknown_or_busy_session_is_an_error_and_a_stopped_one_resumes() {
    as_user(|host| {
        let (host, model) = host.with_agents();
        for unknown in ["01a2d5d9-07af-72e0-9af0-1b507ad3968c", "nonsense", "../runs"] {
            resume(&host, unknown, "hello")
                .exits(125)
                .stderr_has(&format!("no session `{unknown}`"));
        }
        assert_eq!(model.requests().len(), 0);

        let busy = host
            .subjail([
                "agent",
                "run",
                "--with",
                AGENT.name,
                "-w",
                "--name",
                "busy",
                "-t",
                "RUN: touch half\nHOLD: a",
            ])
            .spawn();
        wait_until("the agent is at work", || model.held("a") == 1);
        resume(&host, "busy", "hello").exits(125).stderr_has("in the middle of a turn");
        host.subjail(["stop", "busy"]).ok();
        busy.wait().exits(1);
        resume(&host, "busy", "RUN: ls\nSAY: {turns} {output}")
            .arg("--text")
            .ok()
            .stdout_is("2 half\n");
    });
}

#[test]
fn a_jail_resumes_its_own_sessions_and_no_others() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        let users = start(&host, "hello", &[]);
        let own = "subjail agent run --with AGENT --name own -t hello >/dev/null \
            && subjail agent resume -s own --text -t 'SAY: {turns}'"
            .replace("AGENT", AGENT.name);
        host.jailed(&["--allow-agent", AGENT.name], own).ok().stdout_is("2\n");
        let other = format!("subjail agent resume -s {users} -t hello");
        host.jailed(&["--allow-agent", AGENT.name], other)
            .exits(125)
            .stderr_has("there is no session");
    });
}

#[test]
fn a_result_has_its_runs_name_task_and_last_state() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        start(&host, "RUN: touch one\nSAY: done", &["-w", "--name", "fix"]);
        host.subjail(["list"]).ok().stdout_has(&format!("{}: RUN: touch one\n", AGENT.name));
        let printed = resume(&host, "fix", "hello").args(["-w", "--apply"]).ok().json();
        let result = &printed["results"][0];
        assert_eq!(result["name"], "fix");
        assert_eq!(result["run"]["state"], "applied");
    });
}

#[test]
fn ignored_files_alone_are_carried_until_a_turn_removes_them() {
    as_user(|host| {
        let (host, _model) = host.with_agents();
        host.write(".gitignore", "deps/\n");
        host.git_init();
        let session = start(&host, "RUN: mkdir deps; echo installed > deps/a", &["-w"]);
        let look = |then: &str| {
            let script =
                format!("RUN: cat deps/a 2>/dev/null || echo gone; {then}\nSAY: {{output}}");
            resume(&host, &session, &script).arg("--text")
        };
        look("true").ok().stdout_is("installed\n");
        look("true").arg("-w").ok().stdout_is("installed\n");
        look("rm -r deps").arg("-w").ok().stdout_is("installed\n");
        look("true").ok().stdout_is("gone\n");
    });
}
