//! Jails that stay open, and further commands in a jail.

use std::net::{TcpListener, TcpStream};

use rustix::process::{Pid, kill_process};
use subjail_tests::{Cmd, Errno, Signal, TestHost, as_user, wait_for, wait_until};

fn open(host: &TestHost, flags: &[&str]) -> String {
    host.subjail(["open", "--name", "j"]).args(flags).ok().stdout.trim().to_owned()
}

fn exec(host: &TestHost, script: &str) -> Cmd {
    host.subjail(["exec", "j", "--", "sh", "-c", script])
}

fn is_running(host: &TestHost, command: &str) -> bool {
    host.processes().iter().any(|process| process.command == command)
}

#[test]
fn files_and_servers_stay_between_commands_and_land_after_stop() {
    as_user(|host| {
        host.write("sub/a.txt", "old\n");
        let id = open(host, &["-w", "--env", "OWN=value"]);
        exec(host, "echo new > sub/a.txt; echo t > /tmp/t; echo h > ~/h").ok().stderr_is("");
        let server = "(until [ -e /tmp/go ]; do sleep 0.02; done; echo later; exec sleep 600) &";
        exec(host, &format!("{server} echo $! > /tmp/pid; echo now")).ok().stdout_is("now\n");
        exec(host, "touch /tmp/go; cat a.txt /tmp/t ~/h -; echo $OWN $LEAK; echo e >&2; exit 3")
            .cwd(host.path("sub"))
            .env("LEAK", "secret")
            .stdin("in\n")
            .exits(3)
            .stdout_is("new\nt\nh\nin\nvalue\n")
            .stderr_is("e\n");
        wait_until("the server's output is logged", || {
            host.subjail(["logs", "j"]).ok().stdout == "later\n" && is_running(host, "sleep 600")
        });
        exec(host, "kill $(cat /tmp/pid)").ok();
        wait_until("the server is gone", || !is_running(host, "sleep 600"));
        host.subjail(["exec", &id[..6], "--", "no-such-program"]).exits(127);
        exec(host, "kill -TERM $$").exits(143);

        assert_eq!(host.read("sub/a.txt"), "old\n");
        host.subjail(["stop", "j"]).ok();
        wait_until("nothing is left", || host.processes().is_empty());
        host.subjail(["apply", "j"]).ok();
        assert_eq!(host.read("sub/a.txt"), "new\n");
        exec(host, "true").exits(125).stderr_has("has ended").stderr_has("subjail open");
        host.subjail(["exec", "other", "--", "true"]).exits(125).stderr_has("subjail list");
    });
}

#[test]
fn every_command_is_confined_as_a_first_one_is() {
    as_user(|host| {
        let _service = TcpListener::bind("127.0.0.1:8000").unwrap();
        let state = "grep -E '^(Cap|NoNewPrivs|Seccomp|SigBlk)' /proc/self/status; \
                     cat /proc/self/cgroup; ls /proc/self/fd; ulimit -n";
        let first = host.jailed(&[], state).ok().stdout;
        let starts: [&[&str]; 2] =
            [&["open", "--name", "j"], &["run", "--detach", "--name", "j", "sleep", "600"]];
        for start in starts {
            host.subjail(start).ok();
            exec(host, state).ok().stdout_is(&first);
            let probe = "probe tcp 127.0.0.1:8000";
            assert_eq!(host.sh(probe).run().probe_result(), Ok(()));
            assert_eq!(exec(host, probe).run().probe_result(), Err(Errno::ECONNREFUSED));
            exec(host, "touch a").exits(1).stderr_has("Read-only");
            exec(host, "ls /proc/self/fd/ && ! ls /proc/$PPID/fd/ && ! ls /proc/1/fd/").ok();
            host.subjail(["exec", "j", "-w", "--", "true"]).exits(125);
            host.subjail(["stop", "j"]).ok();
        }
    });
}

#[test]
fn commands_run_at_once_and_each_has_its_own_signals() {
    as_user(|host| {
        open(host, &[]);
        let [interrupted, killed, stopped] = ["601", "602", "603"].map(|seconds| {
            let command = exec(host, &format!("sleep {seconds}; true")).spawn();
            wait_until("it runs", || is_running(host, &format!("sleep {seconds}")));
            command
        });
        interrupted.signal(Signal::SIGTERM);
        interrupted.wait().exits(143);
        killed.signal(Signal::SIGKILL);
        wait_until("both are gone", || {
            !is_running(host, "sleep 601") && !is_running(host, "sleep 602")
        });
        assert!(is_running(host, "sleep 603"));
        host.subjail(["stop", "j"]).ok();
        stopped.wait().exits(137).stderr_has("cut short");
    });
}

#[test]
fn a_jail_outlives_a_command_that_kills_all_its_processes() {
    as_user(|host| {
        open(host, &[]);
        // Its input arrives only once the launcher knows that it has started.
        exec(host, "read go; echo kept > /tmp/t; kill -9 -1").stdin("go\n").exits(137);
        exec(host, "cat /tmp/t").ok().stdout_is("kept\n");
    });
}

#[test]
fn limits_cover_all_commands_together() {
    as_user(|host| {
        open(host, &["--max-output", "1000"]);
        exec(host, "head -c 600 /dev/zero").ok();
        exec(host, "head -c 600 /dev/zero; sleep 600").exits(137).stderr_has("--max-output");
        host.subjail(["wait", "j"]).exits(137);

        open(host, &["--memory", "40M"]);
        exec(host, "head -c 25000000 /dev/zero > /tmp/a").ok();
        exec(host, "head -c 25000000 /dev/zero > /tmp/b; sleep 600")
            .exits(137)
            .stderr_has("--memory");
    });
}

#[test]
fn a_shell_gets_a_terminal_with_job_control_and_leaves_its_jobs_running() {
    as_user(|host| {
        open(host, &["--env", "SHELL=/bin/bash"]);
        let mut terminal = host.subjail(["exec", "j"]).terminal();
        terminal.send("stty size; sleep 600\n");
        terminal.expect("24 80");
        wait_until("it runs", || is_running(host, "sleep 600"));
        terminal.send("\x1a");
        terminal.expect("Stopped");
        terminal.send("bg; exit 7\n");
        terminal.wait().exits(7);
        exec(host, "sleep 601 &").terminal().wait().exits(0);
        exec(host, "sleep 0.1").ok();
        assert!(is_running(host, "sleep 600") && is_running(host, "sleep 601"));
    });
}

#[test]
fn an_idle_jail_and_one_whose_keeper_is_killed_keep_their_changes() {
    as_user(|host| {
        open(host, &["-w", "--idle", "1s"]);
        exec(host, "sleep 1.2; echo 1 > a.txt").ok();
        host.subjail(["wait", "j"]).ok();
        host.subjail(["apply", "j"]).ok();

        // These come to rest first, and must still wake in time.
        for (flag, status) in [("--idle", 0), ("--timeout", 124)] {
            open(host, &[flag, "2s"]);
            host.subjail(["wait", "j"]).exits(status);
        }

        open(host, &["-w"]);
        exec(host, "echo 2 >> a.txt; sleep 600 &").ok();
        let keeper = host.processes().into_iter().find(|process| process.parent == 1).unwrap();
        kill_process(Pid::from_raw(keeper.pid).unwrap(), rustix::process::Signal::KILL).unwrap();
        wait_until("nothing is left", || host.processes().is_empty());
        exec(host, "echo 3 >> a.txt").ok();
        host.subjail(["apply", "j"]).ok();
        assert_eq!(host.read("a.txt"), "1\n2\n3\n");
    });
}

#[test]
fn exec_on_an_ended_run_goes_on_under_its_name_and_policy() {
    as_user(|host| {
        host.write("hidden.txt", "x");
        host.write("fixed.txt", "x");
        let flags = ["-w", "--name", "j", "--hide", "hidden.txt", "--protect", "fixed.txt"];
        host.jailed(&flags, "echo 1 > a.txt").ok();
        let first = host.report("j")["id"].as_str().unwrap().to_owned();
        exec(host, "! cat hidden.txt && ! tee fixed.txt && cp a.txt b.txt").ok();

        let mut second = exec(host, "echo up; cat > c.txt").spawn();
        second.wait_for_stdout("up");
        exec(host, "true").exits(125).stderr_has("busy").stderr_has("subjail wait j");
        second.close_stdin();
        second.wait().exits(0);
        host.subjail(["exec", &first, "--", "cat", "b.txt"]).ok().stdout_is("1\n");

        let runs = host.subjail(["list", "--json"]).ok().json();
        let pending = runs.as_array().unwrap().iter().filter(|run| run["state"] == "pending");
        assert_eq!(pending.map(|run| &run["name"]).collect::<Vec<_>>(), ["j"]);
        host.subjail(["apply", "j"]).ok();
        assert!(["a.txt", "b.txt", "c.txt"].iter().all(|file| host.exists(file)));
    });
}

#[test]
fn a_running_jail_can_be_read_and_forked_and_goes_on_undisturbed() {
    as_user(|host| {
        host.write(".gitignore", "/deps\n");
        host.write("kept.txt", "old\n");
        host.write("gone/a.txt", "old\n");
        host.git_init();
        open(host, &["-w"]);
        host.subjail(["diff", "j"]).ok().stdout_is("");
        let work =
            "echo 1 > kept.txt; git commit -qam mine; rm -r gone; mkdir deps; echo 1 > deps/lib";
        exec(host, work).ok();
        let diff = host.subjail(["diff"]).ok();
        diff.stdout_has("+1\n").stdout_has("deleted file").stdout_has("mine").lacks("deps/lib");
        host.subjail(["diff", "--ignored", "j"]).ok().stdout_has("deps/lib");
        host.subjail(["show", "j"]).ok().stdout_has("running").stdout_has("modified kept.txt");
        host.subjail(["apply", "j"]).exits(125).stderr_has("subjail stop j");

        host.subjail(["open", "-w", "--name", "fork", "--from", "j"]).ok();
        exec(host, "echo 2 | tee -a kept.txt deps/lib").ok();
        let look = "test ! -e gone && cat kept.txt deps/lib && git log -1 --format=%s";
        let in_fork = |script: &str| host.subjail(["exec", "fork", "--", "sh", "-c", script]).ok();
        in_fork(&format!("{look}; echo fork | tee new.txt >> deps/lib")).stdout_is("1\n1\nmine\n");
        exec(host, look).ok().stdout_is("1\n2\n1\n2\nmine\n");
        host.subjail(["diff", "--name-only", "j..fork"]).ok().stdout_is("kept.txt\nnew.txt\n");

        host.subjail(["stop", "j"]).ok();
        host.subjail(["discard", "j"]).ok();
        host.subjail(["gc", "--older-than", "0s"]).ok();
        in_fork(look).stdout_is("1\n1\nfork\nmine\n");
        host.subjail(["stop", "fork"]).ok();
        host.subjail(["apply", "fork"]).ok();
        assert!(host.read("kept.txt") == "1\n" && host.exists("new.txt") && !host.exists("gone"));
        assert_eq!(host.subjail(["list", "--json"]).ok().json().as_array().unwrap().len(), 1);
    });
}

#[test]
fn a_jail_enters_only_its_own_descendants() {
    as_user(|host| {
        let outer = open(host, &["-w"]);
        let sibling = host.subjail(["open", "-w"]).ok().stdout;
        exec(host, "subjail open -w --name inner").ok();
        exec(host, "echo in | subjail exec inner -- tee a.txt; test ! -e a.txt")
            .ok()
            .stdout_is("in\n");
        exec(host, "subjail diff inner; subjail run --from inner -- cat a.txt")
            .ok()
            .stdout_has("+in\nin\n");
        for other in [outer.as_str(), "j", sibling.trim()] {
            host.subjail(["exec", other, "--", "true"]).ok();
            exec(host, &format!("subjail exec {other} -- true")).exits(125).stderr_has("no run");
        }
        host.subjail(["exec", "inner", "--", "cat", "a.txt"]).ok().stdout_is("in\n");
        exec(
            host,
            "subjail stop inner && subjail exec inner -- cp a.txt b.txt && subjail apply inner",
        )
        .ok();
        exec(host, "cat b.txt").ok().stdout_is("in\n");
    });
}

#[test]
fn two_jails_publish_one_port_under_two_numbers() {
    as_user(|host| {
        let serve = "import socket, sys\nown = socket.create_server(('127.0.0.1', 3000))\n\
                     while True: own.accept()[0].sendall(sys.argv[1].encode())";
        for port in ["8001", "8002"] {
            host.subjail(["open", "--name", port, "--publish", &format!("{port}:3000")]).ok();
            let script = r#"python3 -c "$0" "$1" &"#;
            host.subjail(["exec", port, "--", "sh", "-c", script, serve, port]).ok();
        }
        for port in ["8001", "8002"] {
            let connect = || TcpStream::connect(format!("127.0.0.1:{port}")).ok();
            assert_eq!(wait_for("an answer", || std::io::read_to_string(connect()?).ok()), port);
        }
        let twice = ["--publish", "9000:1", "--publish", "9000:2"];
        host.jailed(&twice, "true").exits(125).stderr_has("twice");
        host.jailed(&["--publish", "9000:"], "true").exits(125).stderr_has("8080:3000");
    });
}

#[test]
fn commands_leave_nothing_behind_in_the_keeper_or_the_jail() {
    as_user(|host| {
        open(host, &[]);
        let keeper = host.processes().into_iter().find(|process| process.parent == 1).unwrap().pid;
        let count =
            |what: &str| std::fs::read_dir(format!("/proc/{keeper}/{what}")).unwrap().count();
        // The keeper starts some of its threads only once a jail has lived for a moment.
        exec(host, "sleep 0.5").ok();
        let (descriptors, threads) = (count("fd"), count("task"));
        host.sh("for n in $(seq 50); do echo x | subjail exec j -- cat; done").ok();
        wait_until("all is freed", || count("fd") <= descriptors + 1 && count("task") <= threads);
        // PID 1, the spawner, this command and its monitor.
        exec(host, "set -- /proc/[0-9]*; echo $#").ok().stdout_is("4\n");
    });
}
