//! Codex's own terminal interface, under `chat` and under `wrap`.

use scripted_model::ScriptedModel;
use subjail_tests::{Cmd, Output, Terminal, TestHost, as_user};

/// Types `line`, and then presses Enter, which Codex would take for part of a paste if it came along.
fn enter(terminal: &mut Terminal, line: &str) {
    terminal.send(&format!("\x1b[200~{line}\x1b[201~\r"));
}

/// Starts a chat that runs `script` as its session's turn number `turn`, and ends. Its screen must
/// name `mode`, and ask nothing.
fn chat(command: Cmd, mode: &str, turn: u8, script: &str) -> Output {
    let mut terminal = command.env("TERM", "xterm-256color").terminal();
    terminal.expect(mode);
    enter(&mut terminal, &format!("{script}\nSAY: over-after-{{turns}}"));
    terminal.expect(&format!("over-after-{turn}"));
    enter(&mut terminal, "/permissions");
    terminal.expect("(disabled)");
    terminal.send("\x1b[27u\x04");
    let screen = terminal.wait();
    screen.exits(0).lacks("YOLO").lacks("denied");
    screen
}

fn resume_command(host: &TestHost, screen: &Output) -> Cmd {
    let (_, rest) = screen.stdout.rsplit_once("resume this session: ").unwrap();
    host.sh(format!("exec {}", rest.trim()))
}

fn assert_attended(host: &TestHost, model: &ScriptedModel) {
    let told = model.requests()[0].text();
    assert!(told.contains("The user is here") && !told.contains("Nobody can answer"));
    for run in host.subjail(["list", "--json"]).ok().json().as_array().unwrap() {
        let report = host.report(run["id"].as_str().unwrap());
        assert!(report["policy"]["limits"]["timeout_ms"].is_null(), "{report}");
    }
}

#[test]
fn a_chat_shows_its_mode_stages_its_edits_and_prints_a_command_that_resumes_it() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        // Plain Codex would offer a newer model for this one.
        host.configure_codex("model = 'gpt-5.5'");
        host.git_init();
        let first = host.subjail(["codex", "chat", "-w", "--name", "talk", "--env", "WORD=a b"]);
        let screen = chat(first, "workspace-write", 1, "RUN: echo $WORD > one");
        screen.stdout_has("added    one").stdout_has("subjail apply talk");
        assert!(!host.exists("one"));

        let script = "PATCH: *** Add File: two\\n+b\nRUN: echo $WORD >> one";
        chat(resume_command(&host, &screen), "workspace-write", 2, script);
        assert_attended(&host, &model);
        let lower = host.subjail(["agent", "chat", "-s", "talk"]);
        chat(lower, "subjail: read-only", 3, "RUN: touch three")
            .stdout_has("this turn is read-only");
        host.subjail(["apply", "talk"]).ok();
        host.sh("cat one two; ls").ok().stdout_is("a b\na b\nb\none\ntwo\n");
        host.subjail(["agent", "chat"]).exits(125).stderr_has("needs a terminal");
    });
}

#[test]
fn a_wrapped_codex_is_such_a_chat_even_if_it_asks_for_approvals() {
    as_user(|host| {
        let (host, model) = host.with_codex();
        let wrapped = host.subjail(["wrap", "-w", "--", "codex", "-a", "on-request"]);
        let screen = chat(wrapped, "workspace-write", 1, "RUN: echo a > one");
        chat(resume_command(&host, &screen), "workspace-write", 2, "RUN: cp one two");
        assert_attended(&host, &model);
        host.subjail(["apply"]).ok();
        host.sh("cat one two").ok().stdout_is("a\na\n");
    });
}
