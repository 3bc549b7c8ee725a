//! A jail on a terminal behaves as the bare command does, at the top level and one level down.

use rustix::termios::LocalModes;
use subjail_tests::{Signal, Terminal, TestHost, as_user, wait_until};

const PROMPT: &str = "outside> ";
/// A jail, and a jail in a jail.
const RUNS: [&str; 2] = ["subjail run -w --", "subjail run -w -- subjail run -w --"];
/// Prints `up` and stays, without the typed line containing that word.
const STAY: &str = "sh -c 'echo u$1p; exec sleep 600'";

fn shell(host: &TestHost) -> Terminal {
    let mut terminal = host.command("bash", ["--norc", "-i"]).env("PS1", PROMPT).terminal();
    terminal.expect(PROMPT);
    terminal
}

/// Types `line` at the outer prompt, and waits for `text`.
#[track_caller]
fn enter(terminal: &mut Terminal, line: &str, text: &str) {
    terminal.send(&format!("{line}\n"));
    terminal.expect(text);
}

#[track_caller]
fn expect_status(terminal: &mut Terminal, status: u8) {
    terminal.expect(PROMPT);
    enter(terminal, "echo status=$?", &format!("status={status}\r\n"));
    terminal.expect(PROMPT);
}

#[track_caller]
fn wait_for_sleeper(host: &TestHost, state: char) {
    wait_until(&format!("a sleeper in state {state}"), || {
        host.processes()
            .iter()
            .any(|process| process.command == "sleep 600" && process.state == state)
    });
}

#[test]
fn ctrl_c_ctrl_z_bg_and_fg_reach_the_command() {
    as_user(|host| {
        let mut terminal = shell(host);
        for run in RUNS {
            enter(&mut terminal, &format!("{run} {STAY}"), "up\r\n");
            wait_for_sleeper(host, 'S');
            terminal.send("\x1a");
            terminal.expect("Stopped");
            wait_for_sleeper(host, 'T');
            enter(&mut terminal, "bg", "&");
            wait_for_sleeper(host, 'S');
            enter(&mut terminal, "echo $((6 * 7)); fg", "42\r\nsubjail run");
            wait_until("the job has the terminal", || has_given_way(host, &terminal));
            terminal.send("\x03");
            expect_status(&mut terminal, 130);
        }
    });
}

fn has_given_way(host: &TestHost, shell: &Terminal) -> bool {
    let stat = host.read(format!("/proc/{}/stat", shell.pid()));
    stat.split(' ').nth(7) != Some(&shell.pid().to_string())
}

#[test]
fn a_jailed_shell_has_job_control_and_follows_the_size() {
    as_user(|host| {
        let mut terminal = shell(host);
        for (run, rows) in RUNS.into_iter().zip([30, 40]) {
            enter(&mut terminal, &format!("{run} env PS1=in\\\\163ide: bash --norc"), "inside:");
            enter(&mut terminal, STAY, "up\r\n");
            terminal.send("\x1a");
            terminal.expect("Stopped");
            terminal.expect("inside:");
            terminal.send("fg\n");
            wait_for_sleeper(host, 'S');
            terminal.send("\x03");
            terminal.expect("inside:");
            terminal.resize(rows, 100);
            let resized =
                format!("until [ \"$(stty size)\" = '{rows} 100' ]; do :; done; exit 7\n");
            terminal.send(&resized);
            expect_status(&mut terminal, 7);
        }
    });
}

#[test]
fn vim_edits_and_suspends() {
    as_user(|host| {
        let mut terminal = shell(host);
        enter(
            &mut terminal,
            "subjail run -w -- sh -c 'vim -u NONE -N note && tr a-z A-Z < note'",
            "[New]",
        );
        terminal.send("ihello\x1b\x1a");
        terminal.expect("Stopped");
        enter(&mut terminal, "fg", "hello");
        terminal.send(":wq\r");
        terminal.expect("HELLO");
        expect_status(&mut terminal, 0);
    });
}

#[test]
fn the_terminal_is_restored_however_the_run_ends() {
    as_user(|host| {
        let raw = "sh -c 'stty raw -echo; exec sleep 600'";
        for (flags, signal) in
            [("--timeout 2", None), ("", Some(Signal::SIGTERM)), ("", Some(Signal::SIGHUP))]
        {
            let mut terminal =
                host.sh(format!("stty -g; subjail run {flags} -- {raw}; stty -g")).terminal();
            wait_until("it is raw", || {
                !terminal.settings().local_modes.contains(LocalModes::ICANON)
            });
            let launcher =
                host.processes().into_iter().find(|process| process.parent == terminal.pid());
            nix::sys::signal::kill(nix::unistd::Pid::from_raw(launcher.unwrap().pid), signal)
                .unwrap();
            let screen = terminal.wait().stdout;
            assert_eq!(screen.lines().next(), screen.lines().last());
        }
    });
}

#[test]
fn lines_are_echoed_once_and_end_in_one_return() {
    as_user(|host| {
        for run in RUNS {
            let mut terminal = host
                .sh(format!("{run} sh -c 'echo ready >&2; cat' > /srv/outside/typed"))
                .terminal();
            terminal.expect("ready\r\n");
            terminal.send("one\ntwo\n");
            wait_until("both lines arrive", || host.read("/srv/outside/typed") == "one\ntwo\n");
            terminal.send("\x04");
            terminal.wait().exits(0).stdout_is("ready\r\none\r\ntwo\r\n");
        }
    });
}

#[test]
fn a_password_is_not_echoed() {
    as_user(|host| {
        let ask = r#"subjail run -- sh -c 'stty -echo; read word; stty echo; echo ${#word}' | cat"#;
        let mut terminal = host.sh(ask).terminal();
        wait_until("echo is off", || !terminal.settings().local_modes.contains(LocalModes::ECHO));
        terminal.send("secret\n");
        terminal.wait().exits(0).stdout_has("6").lacks("secret");
    });
}

#[test]
fn a_pager_in_the_pipeline_keeps_its_keys() {
    as_user(|host| {
        let pager = "stty -icanon <&2; echo pa$1ging; head -c 3 <&2 | tr a-z A-Z; stty icanon <&2";
        let mut terminal = host.sh(format!("subjail run -- cat | ({pager})")).terminal();
        terminal.expect("paging");
        wait_until("the jail reads", || {
            host.processes().iter().any(|process| process.command == "cat")
        });
        terminal.send("abc");
        terminal.expect("ABC");
    });
}

#[test]
fn what_is_typed_ahead_stays_for_the_shell() {
    as_user(|host| {
        let mut terminal = shell(host);
        enter(&mut terminal, "subjail run -- sleep 1.5\necho $((6 * 7))", "42");
        for script in ["read a; sleep 0.3", "stty -echo; read a; sleep 0.3", "read -n 1 a; sleep 1"]
        {
            enter(
                &mut terminal,
                &format!("subjail run -- bash -c 'echo u$1p; {script}'"),
                "up\r\n",
            );
            if script.contains("-n") {
                wait_until("it is raw", || {
                    !terminal.settings().local_modes.contains(LocalModes::ICANON)
                });
                terminal.send("k");
                wait_until("it has lines", || {
                    terminal.settings().local_modes.contains(LocalModes::ICANON)
                });
            } else {
                terminal.send("first\n");
            }
            enter(&mut terminal, "echo $((6 * 8))", "48");
        }
    });
}

#[test]
fn a_command_that_waits_in_poll_select_or_epoll_gets_its_line() {
    as_user(|host| {
        for selector in ["Poll", "Select", "Epoll"] {
            let code = format!(
                "import selectors; s = selectors.{selector}Selector(); s.register(0, 1); s.select(); print(input().upper())"
            );
            let mut terminal = host.subjail(["run", "--", "python3", "-c", &code]).terminal();
            enter(&mut terminal, "line", "LINE");
        }
        let peek = "until read -t 0; do sleep 0.05; done; read";
        let script = format!("{peek}; echo more; {peek}; echo ${{REPLY^^}}");
        let mut terminal = host.subjail(["run", "--", "bash", "-c", &script]).terminal();
        enter(&mut terminal, "", "more");
        enter(&mut terminal, "line", "LINE");
    });
}

/// A host's kernel threads are in group 0, and so is a process whose leader is in an outer namespace.
#[test]
fn a_process_in_group_zero_does_not_cost_the_command_its_line() {
    as_user(|host| {
        let code = "import select; select.select([0], [], []); print(input().upper())";
        host.write("reader.py", code);
        let script = "echo group=$(cut -d' ' -f5 /proc/1/stat)
                      script -qec 'subjail run -- python3 reader.py' /dev/null; echo status=$?";
        let namespace = ["--map-current-user", "--pid", "--fork", "--mount-proc"];
        let arguments = namespace.into_iter().chain(["sh", "-c", script]);
        let mut terminal = host.command("unshare", arguments).terminal();
        terminal.expect("group=0");
        enter(&mut terminal, "line", "LINE");
        terminal.expect("status=0");
    });
}

#[test]
fn a_jail_cannot_write_the_clipboard_or_leave_the_terminal_changed() {
    as_user(|host| {
        let print = r"printf 'a\033]52;c;eA==\007\033]0;title\007b\033[?1049h\033[?25l\033[8m'";
        host.sh(print).terminal().wait().stdout_has("\x1b]52;c;eA==");
        for run in RUNS {
            host.sh(format!("{run} {print}"))
                .terminal()
                .wait()
                .stdout_is("ab\x1b[?1049h\x1b[?25l\x1b[8m\x1b[?1049l\x1b[?25h\x1b[m\x1b(B\x0f");
        }
        let mut terminal = shell(host);
        enter(
            &mut terminal,
            r#"subjail run -- sh -c 'printf "\033[?25l"; exec sleep 600'"#,
            "\x1b[?25l",
        );
        wait_for_sleeper(host, 'S');
        terminal.send("\x1a");
        terminal.expect("\x1b[?25h");
        terminal.expect("Stopped");
    });
}

#[test]
fn a_background_job_leaves_the_keys_alone_until_fg() {
    as_user(|host| {
        let mut terminal = shell(host);
        enter(
            &mut terminal,
            "subjail run -- sh -c 'echo u$1p; read word; echo got $word' &",
            "up\r\n",
        );
        enter(&mut terminal, "echo $((6 * 7)); fg", "42\r\nsubjail run");
        enter(&mut terminal, "this", "got this");
        expect_status(&mut terminal, 0);
    });
}

#[test]
fn a_command_that_stops_itself_does_not_stop_its_watchdog() {
    as_user(|host| {
        let script = "subjail run --cpu-time 1s -- sh -c 'setsid yes > /dev/null & kill -TSTP $$'";
        let mut terminal = shell(host);
        enter(&mut terminal, script, "reached its limit");
        expect_status(&mut terminal, 137);
    });
}

#[test]
fn without_a_shell_to_return_to_ctrl_z_does_nothing() {
    as_user(|host| {
        let mut terminal =
            host.jailed(&[], "trap 'exit 3' CONT; echo up; while :; do sleep 0.1; done").terminal();
        terminal.expect("up");
        terminal.send("\x1a");
        terminal.wait().exits(3);
    });
}

#[test]
fn nohup_keeps_a_run_alive() {
    as_user(|host| {
        let mut run = host.jailed(&[], "echo up; cat").under(&["nohup"]).spawn();
        run.wait_for_stdout("up");
        run.signal(Signal::SIGHUP);
        run.send("still here");
        run.wait().exits(0).stdout_has("still here");
    });
}

#[test]
fn the_answer_to_a_question_is_not_left_for_the_shell() {
    as_user(|host| {
        let left_after = |run: &str| {
            let script =
                format!(r#"{run} printf '\033[6n'; echo over; read left; echo "left=$left.""#);
            let mut terminal = host.sh(script).terminal();
            terminal.expect("\x1b[6n");
            terminal.send("\x1b[1;1R");
            terminal.expect("over");
            terminal.send("\n");
            terminal.wait()
        };
        left_after("").stdout_has("left=\x1b[1;1R.");
        for run in RUNS {
            left_after(run).stdout_has("left=.");
        }
    });
}

#[test]
fn an_answer_that_comes_after_ctrl_z_is_not_left_for_the_shell() {
    as_user(|host| {
        let mut terminal = shell(host);
        enter(
            &mut terminal,
            r#"subjail run -- sh -c 'printf "\033[6n"; exec sleep 600'"#,
            "\x1b[6n",
        );
        wait_for_sleeper(host, 'S');
        terminal.send("\x1a");
        terminal.expect("\x1b[5n");
        terminal.send("answer\x1b[0n");
        terminal.expect("Stopped");
        enter(&mut terminal, "echo $((6 * 7))", "42");
    });
}

#[test]
fn a_background_job_cannot_ask_the_terminal_anything() {
    as_user(|host| {
        let mut terminal = shell(host);
        enter(&mut terminal, r"printf '\033[6n' &", "\x1b[6n");
        enter(&mut terminal, r"subjail run -- printf '\033[6n' &", "\x1b[6\x18");
    });
}
