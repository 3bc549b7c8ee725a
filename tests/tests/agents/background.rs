//! Fan-outs that are left alone: `--detach`, `send`, `stop`, and what is stored of each task.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use subjail_tests::{TestHost, as_user, wait_until};

/// Starts one named task for each script, and returns their runs' ids.
fn detach(host: &TestHost, flags: &[&str], tasks: &[(&str, &str)]) -> Vec<String> {
    let tasks = tasks.iter().flat_map(|(name, script)| ["--name", name, "-t", script]);
    let started = host.subjail(["codex", "run", "--detach"]).args(flags).args(tasks).ok();
    started.stdout.lines().map(String::from).collect()
}

fn task(host: &TestHost, run: &str) -> Value {
    host.report(run)["task"].clone()
}

fn group_of(host: &TestHost, run: &str) -> String {
    task(host, run)["group"].as_str().unwrap().to_owned()
}

#[test]
fn detach_returns_with_tasks_queued_and_then_checks_and_applies_them() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let tasks = [
            ("good", "HOLD: a\nRUN: touch good\nSAY: made it"),
            ("bad", "RUN: touch bad\nSAY: broke it"),
        ];
        let flags = ["-w", "-p", "1", "--verify", "! ls bad", "--apply"];
        let ids = detach(
            &host,
            &[&flags[..], &["--agent", "worker", "--agent", "default"]].concat(),
            &tasks,
        );
        assert_eq!((ids.len(), &task(&host, &ids[1])["phase"]), (2, &json!("queued")));
        host.subjail(["list"]).ok().stdout_has("queued");
        host.subjail(["exec", "bad", "--", "true"]).exits(125).stderr_has("is queued");
        model.release("a");

        host.subjail(["wait", "good"]).ok();
        assert!(host.exists("good") && !host.exists("bad"));
        host.subjail(["wait", &group_of(&host, "good")]).exits(1).stdout_is("good\nbad\n");
        let listed = host.subjail(["list", "--json"]).ok().json();
        let fields =
            ["/id", "/state", "/task/role", "/task/answer", "/task/tokens", "/check/passed"];
        let of = |index: usize| fields.map(|field| listed[index].pointer(field).unwrap().clone());
        assert_eq!(json!(of(0)), json!([ids[0], "applied", "worker", "made it", 220, true]));
        assert_eq!(json!(of(1)), json!([ids[1], "pending", "default", "broke it", 220, false]));
        for command in [&["list"][..], &["show", "bad"]] {
            host.subjail(command)
                .ok()
                .stdout_has("broke it")
                .stdout_has("220")
                .stdout_has("failed");
        }
        wait_until("no process is left", || host.processes().is_empty());
    });
}

#[test]
fn send_steers_a_running_turn_queues_behind_a_waiting_one_and_resumes_an_ended_one() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let tasks = [("first", "HOLD: a\nRUN: true"), ("second", "RUN: touch one\nSAY: turn one")];
        detach(&host, &["-w", "-p", "1", "--verify", "true"], &tasks);
        wait_until("the first is at work", || model.held("a") == 1);
        let send = |run, message| host.subjail(["send", run, message]);
        send("first", "SAY: steered").ok().stderr_has("running turn");
        send("second", "RUN: cp one two\nSAY: turn two").ok().stderr_has("queued");
        model.release("a");
        host.subjail(["wait", "first", "second"]).ok();
        assert_eq!(task(&host, "first")["answer"], "steered");

        send("second", "RUN: cp two three\nSAY: turn {turns}").ok().stderr_has("background");
        let log = host.subjail(["logs", "-f", "second"]).ok();
        assert_eq!(log.stdout.matches("task: ").count(), 3, "{log}");
        log.stdout_has("turn one").stdout_has("turn two").stdout_has("turn 3");
        assert_eq!(host.report("second")["check"]["passed"], true);
        host.subjail(["apply", "second"]).ok();
        host.sh("ls").ok().stdout_is("one\nthree\ntwo\n");

        send("first", "SAY: again").ok();
        host.subjail(["wait", "first"]).ok().stdout_is("first\n");
        assert_eq!(task(&host, "first")["answer"], "again");
        send("first", " ").exits(125).stderr_has("empty");
        send("nobody", "hello").exits(125).stderr_has("subjail list");
        host.jailed(&["--name", "plain"], "true").ok();
        send("plain", "hello").exits(125).stderr_has("no agent's conversation");
    });
}

#[test]
fn stop_ends_one_task_or_the_whole_group() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let script = "RUN: touch half\nHOLD: a";
        detach(
            &host,
            &["-w", "-p", "1", "--apply"],
            &["a", "b", "c", "d"].map(|name| (name, script)),
        );
        wait_until("the first is at work", || model.held("a") == 1);
        host.subjail(["stop", "b", "a"]).ok().stdout_is("b\na\n");
        wait_until("the third is at work", || model.held("a") == 2);
        host.subjail(["stop", &group_of(&host, "a")]).ok().stdout_is("b\nd\na\nc\n");
        wait_until("no process is left", || host.processes().is_empty());

        let listed = host.subjail(["list", "--json"]).ok().json();
        let ends = listed.as_array().unwrap().iter().map(|run| (&run["outcome"], &run["changed"]));
        assert!(ends.clone().all(|(outcome, _)| outcome == "cancelled"), "{listed}");
        assert_eq!(ends.filter(|(_, changed)| **changed == 1).count(), 2);
        assert!(model.held("a") == 2 && !host.exists("half"));
    });
}

#[test]
fn the_tasks_of_a_killed_launcher_end_and_say_why() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        detach(&host, &["-w", "-p", "1"], &[("a", "RUN: touch half\nHOLD: a"), ("b", "never")]);
        wait_until("the first is at work", || model.held("a") == 1);
        let launcher = host.processes().into_iter().find(|it| it.command.contains("--detach"));
        kill_process(Pid::from_raw(launcher.unwrap().pid).unwrap(), Signal::KILL).unwrap();
        host.subjail(["wait", "a", "b"]).exits(125).stderr_has("while it was queued");
        host.subjail(["diff", "a"]).ok().stdout_has("half");
    });
}

#[test]
fn a_jail_has_background_tasks_of_its_own_and_reaches_no_others() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let outer = detach(&host, &[], &[("outer", "HOLD: a")]).remove(0);
        let script = format!(
            "set -e; subjail codex run -w --detach -p 1 --name a -t 'HOLD: a' --name b -t 'RUN: touch b'
             subjail send b 'RUN: cp b c'; subjail stop a; subjail wait b; subjail apply b; ls
             for order in 'send {outer} x' 'stop {outer}' 'stop {}'; do
                 subjail $order 2>&1 | grep -c 'there is no'
             done",
            group_of(&host, &outer)
        );
        let flags = ["-w", "--allow-agent", "codex", "--max-depth", "2"];
        host.jailed(&flags, script).ok().stdout_has("b\nc\n1\n1\n1\n");
        model.release("a");
        host.subjail(["wait", "outer"]).ok();
    });
}

#[test]
fn exec_looks_into_a_running_agent_and_its_edits_reach_the_next_turn() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        detach(&host, &["-w"], &[("a", "RUN: echo agent > one\nHOLD: a")]);
        wait_until("it is at work", || model.held("a") == 1);
        host.subjail(["exec", "a", "--", "cat", "one"]).ok().stdout_is("agent\n");
        host.subjail(["diff", "a"]).ok().stdout_has("+agent");
        model.release("a");
        host.subjail(["wait", "a"]).ok();
        host.subjail(["exec", "a", "--", "cp", "one", "two"]).ok();
        host.subjail(["codex", "resume", "-w", "-s", "a", "-t", "RUN: cp two three"]).ok();
        host.subjail(["apply", "a"]).ok();
        host.sh("cat one two three").ok().stdout_is("agent\nagent\nagent\n");
    });
}

#[test]
fn a_file_lists_the_tasks_and_a_terminal_gets_a_table() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let tasks = "\u{feff}[[task]]\r\nname = 'fix'\r\nmode = 'workspace-write'\r\n\
                     task = '''\r\nRUN: touch a\r\nSAY: fixed'''\r\n\r\n\
                     [[task]]\r\nrole = 'explorer'\r\ntask = 'SAY: found'\r\n";
        host.write("tasks.toml", tasks);
        let screen = host.subjail(["codex", "run", "--tasks", "tasks.toml"]).terminal().wait();
        screen.exits(0).stdout_has("1 run to review").lacks("SESSION_ID");
        screen.stdout_has("done    -      1        220     fixed").stdout_has("explorer  done");

        let resume = || host.subjail(["codex", "resume", "--tasks", "-"]);
        for _ in 0..2 {
            let piped = resume().stdin(r#"[{"session": "fix", "task": "SAY: {turns}"}]"#).ok();
            assert_eq!(piped.stderr_has("this turn is read-only").json()["success"], true);
        }
        resume().stdin(r#"["a"]"#).exits(125).stderr_has("needs a session");
        resume().args(["-t", "a"]).exits(125).stderr_has("cannot be used with");
    });
}
