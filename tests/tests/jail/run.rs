//! `subjail run`: the three modes, the jail's make-up, exit statuses and the report.

use subjail_tests::{Errno, Signal, as_user, wait_until};

#[test]
fn a_read_only_jail_reads_the_workspace_and_writes_only_to_its_own_folders() {
    as_user(|host| {
        host.write("a.txt", "old\n");
        assert_eq!(host.sh("probe write b.txt").run().probe_result(), Ok(()));
        host.jailed(&[], "cat a.txt").ok().stdout_is("old\n").stderr_is("");
        assert_eq!(host.jailed(&[], "probe write a.txt").run().probe_result(), Err(Errno::EROFS));
        host.jailed(&[], "touch ~/mine /tmp/mine /var/tmp/mine /dev/shm/mine").ok();
        assert!(!host.exists("~/mine") && !host.exists("/tmp/mine"));
    });
}

#[test]
fn a_write_is_staged_until_it_is_applied() {
    as_user(|host| {
        host.write("a.txt", "old\n");
        host.git_init();
        host.jailed(&["-w"], "echo new > a.txt; cat a.txt")
            .ok()
            .stdout_is("new\n")
            .stderr_has("subjail diff");
        assert_eq!(host.read("a.txt"), "old\n");
        host.subjail(["diff"]).ok().stdout_has("-old\n+new\n");
        host.subjail(["apply"]).ok();
        assert_eq!(host.read("a.txt"), "new\n");
    });
}

#[test]
fn apply_and_discard_flags_settle_the_run_at_once() {
    as_user(|host| {
        host.jailed(&["-w", "--apply"], "touch kept").ok();
        host.jailed(&["-w", "--apply"], "touch failed; exit 3").exits(3);
        host.jailed(&["-w", "--discard"], "touch dropped").ok();
        host.jailed(&["-w", "--apply"], "touch .envrc").exits(125).stderr_has("--allow-sensitive");
        host.sh("ls -A").ok().stdout_is("kept\n");
    });
}

#[test]
fn full_has_the_callers_files_variables_and_network_but_stages_the_workspace() {
    as_user(|host| {
        let _service = std::net::TcpListener::bind("127.0.0.1:8000").unwrap();
        host.write("~/note", "mine\n");
        let script = "cat ~/note; echo $TOKEN; touch ~/direct staged; probe tcp 127.0.0.1:8000";
        let (output, report) = host
            .jailed(&["-s", "danger-full-access"], script)
            .env("TOKEN", "made-up")
            .run_with_report();
        output.exits(0).stdout_has("mine\nmade-up\n");
        assert!(host.exists("~/direct") && !host.exists("staged"));
        assert_eq!(
            (&report["policy"]["mode"], &report["direct_writes"]),
            (&"full".into(), &true.into())
        );
        assert_eq!(report["changes"][0]["path"], "staged");
    });
}

#[test]
fn every_namespace_is_new_and_no_privilege_is_left() {
    as_user(|host| {
        let script = "cd /proc/self/ns; readlink user mnt pid net ipc uts cgroup";
        let (outside, inside) = (host.sh(script).ok(), host.jailed(&[], script).ok());
        assert_eq!(inside.stdout.lines().count(), 7);
        outside.stdout.lines().for_each(|namespace| _ = inside.lacks(namespace));
        let status = host.jailed(&[], "cat /proc/self/status; id -u").ok();
        for set in ["Inh", "Prm", "Eff", "Bnd", "Amb"] {
            status.stdout_has(&format!("Cap{set}:\t0000000000000000"));
        }
        status.stdout_has("NoNewPrivs:\t1").stdout_has("Seccomp:\t2").stdout_has("\n4242\n");
        // The root is a writable tmpfs, so this refusal is Landlock's.
        assert_eq!(host.jailed(&[], "probe write /new").run().probe_result(), Err(Errno::EACCES));
    });
}

#[test]
fn exit_statuses_are_those_of_a_shell() {
    as_user(|host| {
        host.jailed(&[], "exit 42").exits(42).stdout_is("");
        let (output, report) = host.jailed(&[], "kill -SEGV $$").run_with_report();
        output.exits(139);
        assert_eq!((&report["outcome"], &report["signal"]), (&"signaled".into(), &11.into()));
        assert!(report["exit_code"].is_null());
        host.subjail(["run", "--", "no-such-program"])
            .exits(127)
            .stderr_has("`no-such-program`")
            .stderr_has("hint: ");
        host.write("data", "");
        host.subjail(["run", "--", "./data"]).exits(126).stderr_has("`./data`");
    });
}

#[test]
fn the_report_tells_what_ran_and_what_it_changed() {
    as_user(|host| {
        host.write("a.txt", "old\n");
        let (_, report) =
            host.jailed(&["-w", "--name", "edit"], "echo new > a.txt").run_with_report();
        assert_eq!(
            (&report["name"], &report["outcome"], &report["exit_code"]),
            (&"edit".into(), &"exited".into(), &0.into())
        );
        assert!(
            report["parent"].is_null() && report["usage"]["peak_memory_bytes"].as_u64() > Some(0)
        );
        assert!(report["enforcement"]["landlock_abi"].as_u64() >= Some(2));
        assert_eq!(report["changes"][0]["kind"], "modified");
        assert_eq!(host.report("edit"), report);
    });
}

#[test]
fn a_timeout_ends_the_whole_tree_and_keeps_its_changes() {
    as_user(|host| {
        let script = "touch partial; trap '' TERM; setsid sleep 7001 & sleep 7002";
        let (output, report) = host.jailed(&["-w", "--timeout", "2"], script).run_with_report();
        output.exits(124).stderr_has("--timeout 2s");
        assert_eq!(
            (&report["outcome"], &report["changes"][0]["path"]),
            (&"timeout".into(), &"partial".into())
        );
        host.sh("cat /proc/[0-9]*/comm").run().lacks("sleep");
    });
}

#[test]
fn signals_reach_the_command_and_orphans_are_reaped() {
    as_user(|host| {
        let script = "trap 'exit 7' TERM; (sleep 0.01 &); \
                      while grep -qs sleep /proc/[0-9]*/comm; do :; done; echo reaped; while :; do sleep 0.05; done";
        let mut run = host.jailed(&[], script).spawn();
        run.wait_for_stdout("reaped");
        run.signal(Signal::SIGTERM);
        wait_until("the run ends", || !run.is_running());
        run.wait().exits(7);
    });
}

#[test]
fn a_pipe_or_file_on_stdin_is_left_where_the_command_stopped_reading() {
    as_user(|host| {
        host.write("lines", "one\ntwo\nthree\n");
        let script = "while read line; do subjail run -- echo $line; done < lines; \
                      { subjail run -- sh -c 'read first'; cat; } < lines";
        host.sh(script).ok().stdout_is("one\ntwo\nthree\ntwo\nthree\n");
        host.sh("cat lines | { subjail run -- true; subjail run -- sh -c 'read first'; cat; }")
            .ok()
            .stdout_is("two\nthree\n");
        let counted = "seq 500000 | subjail run -- cksum; seq 500000 | cksum";
        let sums = host.sh(counted).ok().stdout;
        assert_eq!(sums.lines().next(), sums.lines().nth(1));
    });
}

#[test]
fn a_volunteered_parent_bounds_the_mode_and_the_folder() {
    as_user(|host| {
        host.mkdir("sub");
        host.symlink(host.mkdir("~/project-other"), "link");
        let under = |flags: &[&str]| {
            host.jailed(&[&["--parent", "workspace-write"], flags].concat(), "echo ran")
        };
        under(&["-w", "-C", "sub"]).ok();
        under(&["-C", "../project-other"]).ok();
        for folder in ["../project-other", "link"] {
            under(&["-w", "-C", folder])
                .exits(125)
                .stderr_has("/home/tester/project-other")
                .stdout_is("");
        }
        under(&["-w", "--write", "link"]).exits(125).stderr_has("--write");
        under(&["-s", "full"]).exits(125).stderr_has("mode `full` is above `workspace-write`");
        under(&["-w", "--parent", "read-only", "--parent", "full"])
            .exits(125)
            .stderr_has("above `read-only`");
    });
}

#[test]
fn bad_input_gets_a_line_for_the_value_and_a_line_for_the_fix() {
    as_user(|host| {
        host.write("file", "");
        host.mkdir("~/.ssh");
        let cases: &[(&[&str], &str)] = &[
            (&["-s", "writable"], "writable"),
            (&["-C", "missing"], "missing"),
            (&["-C", "file"], "file"),
            (&["-C", "/home/tester"], "/home/tester"),
            (&["-C", "/home/tester/.ssh"], ".ssh"),
            (&["--read", "/"], "/"),
            (&["--name", "../up"], "../up"),
            (&["--timeout", "soon"], "soon"),
            (&["--memory", "lots"], "lots"),
            (&["--net", "maybe"], "maybe"),
            (&["--allow-host", "https://a.test/"], "https://a.test/"),
            (&["--env", "=x"], "--env"),
            (&["--write", "/srv/outside"], "/srv/outside"),
            (&["-w", "--only", "/srv/outside"], "/srv/outside"),
            (&["--report", "missing/report.json"], "missing/report.json"),
            (&["--profile", "nope"], "nope"),
            (&["--from", "nope"], "nope"),
            (&["-s", "full", "--net", "off"], "--net off"),
            (&["--sandbx", "full"], "--sandbx"),
        ];
        for (flags, value) in cases {
            let output = host.jailed(flags, "echo ran").exits(125);
            let lines: Vec<_> = output.stdout_is("").stderr.lines().collect();
            assert!(
                lines[0].starts_with("error: ") && lines[0].contains(value),
                "{flags:?}: {lines:?}"
            );
            assert!(lines[1].starts_with("hint: ") && lines[1].len() > 12, "{flags:?}: {lines:?}");
        }
        host.subjail(["run"]).exits(125).stderr_has("COMMAND").stderr_has("hint: ");
        host.subjail(["list", "--json"]).ok().stdout_is("[]\n");
    });
}

#[test]
fn a_launch_starts_no_other_program_and_never_walks_installed_packages() {
    as_user(|host| {
        host.write(".gitignore", "node_modules\n");
        host.write("node_modules/deep/er/file", "");
        host.git_init();
        let trace =
            ["strace", "-f", "-y", "-o", "/tmp/trace", "-e", "execve,getdents64,epoll_create1"];
        host.subjail(["run", "-w", "--", "/bin/true"]).under(&trace).ok();
        let calls = host.read("/tmp/trace");
        assert_eq!(calls.matches("execve(").count(), 2, "{calls}");
        assert!(!calls.contains("node_modules/deep") && !calls.contains("epoll"), "{calls}");
    });
}

#[test]
fn a_run_has_its_callers_umask_at_any_depth() {
    as_user(|host| {
        let script =
            "umask 027; subjail run -- sh -c 'umask; umask 077; subjail run -- sh -c umask'";
        host.sh(script).ok().stdout_is("0027\n0077\n");
    });
}

#[test]
fn closed_standard_streams_are_taken_for_empty_ones() {
    as_user(|host| {
        host.sh("subjail run -w --apply -- sh -c 'cat && echo a && echo b > made' <&- >&- 2>&-")
            .ok();
        assert_eq!(host.read("made"), "b\n");
    });
}

#[test]
fn a_run_that_leaves_nothing_keeps_no_folder_and_its_log_is_empty() {
    as_user(|host| {
        host.jailed(&["-w"], "true").ok();
        let id = host.jailed(&["--detach"], "true").ok().stdout;
        host.subjail(["logs", "-f", id.trim()]).ok().stdout_is("");
        assert_eq!(host.store().join("runs").read_dir().unwrap().count(), 0);
    });
}

#[test]
fn a_signal_ends_a_run_whose_reader_has_stalled() {
    as_user(|host| {
        for signal in [Signal::SIGINT, Signal::SIGTERM] {
            let (unread, output) = std::io::pipe().unwrap();
            let run = host.subjail(["run", "--", "head", "-c", "100000", "/dev/zero"]);
            let mut run = run.to_std().stdout(output).spawn().unwrap();
            wait_until("the command has exited", || {
                rustix::io::ioctl_fionread(&unread).unwrap() > 0
                    && !host.processes().iter().any(|it| it.command.starts_with("head"))
            });
            host.sh(format!("kill -{} {}", signal as i32, run.id())).ok();
            wait_until("subjail has ended", || run.try_wait().unwrap().is_some());
            assert!(!run.wait().unwrap().success());
        }
    });
}

#[test]
fn output_that_cannot_be_written_fails_the_run() {
    as_user(|host| {
        host.sh("seq 1000 > /dev/full").exits(1);
        host.sh("subjail run -- seq 1000 > /dev/full").exits(125).stderr_has("No space left");
        host.sh("subjail run -- yes | head -n 1").ok().stdout_is("y\n").stderr_is("");
    });
}

#[test]
fn a_run_that_ends_while_a_folder_is_made_movable_has_moved_nothing() {
    as_user(|host| {
        host.sh("mkdir d; cd d; seq 20000 | xargs touch").ok();
        let script = "echo ready; mv d e";
        let run = host.jailed(&["-w", "--name", "moving"], script).spawn();
        run.wait_for_stdout("ready");
        wait_until("copying has begun", || {
            host.sh("ls -d \"$0\"/runs/*/upper0/d").arg(host.store()).run().code() == 0
        });
        host.subjail(["stop", "moving"]).run();
        run.wait();
        host.subjail(["diff", "moving", "--stat"]).ok().lacks(".subjail-moving");
    });
}
