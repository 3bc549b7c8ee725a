//! The store looks after itself: its locks, its budget, a long history and a full disk.

use std::fs::File;
use std::io;

use subjail_tests::{Background, Signal, TestHost, as_user, as_user_with, wait_until};

const BUILD: &str = "mkdir -p build; head -c 40M /dev/zero > build/app; date +%N >> notes";

fn megabytes(host: &TestHost) -> u64 {
    let used = host.sh("du -sm --exclude trash $0 | cut -f1").arg(host.store()).ok();
    used.stdout.trim().parse().unwrap()
}

/// Starts an apply of `run`, and suspends it between two of its writes. Returns its process id too.
fn suspended_apply(host: &TestHost, run: &str) -> (Background, i32) {
    let strace = ["strace", "-o", "/dev/null", "-e", "inject=renameat2:signal=STOP:when=2"];
    let apply = host.subjail(["apply", run]).under(&strace).spawn();
    wait_until("a file is set aside", || host.sh("ls .subjail-*.old").run().code() == 0);
    let is_apply = |it: &subjail_tests::Process| it.command.starts_with("/srv/bin/subjail apply");
    (apply, host.processes().into_iter().find(is_apply).unwrap().pid)
}

#[test]
fn a_suspended_apply_holds_up_only_its_own_workspace_and_says_so() {
    as_user(|host| {
        host.sh("echo old | tee a b").ok();
        host.jailed(&["-w", "--name", "first"], "echo new | tee a b").ok();
        host.jailed(&["-w", "--name", "second"], "echo x > c").ok();
        host.jailed(&["-w", "--detach", "--name", "going"], "echo x > d; echo up; sleep 600").ok();
        let log = host.subjail(["logs", "-f", "going"]).spawn();
        log.wait_for_stdout("up");
        let (apply, pid) = suspended_apply(host, "first");

        let other = host.with_workspace("~/other");
        other.sh("subjail run -w --apply -- touch f && subjail undo && subjail discard --state pending").ok();
        host.sh("subjail list && subjail stop going && subjail diff second && subjail gc").ok();
        let waiters = [host.subjail(["apply", "second"]), host.jailed(&["-w"], "cat a b")];
        let waiters = waiters.map(|command| command.spawn());
        for waiter in &waiters {
            waiter.wait_for_stderr(&format!("waiting for process {pid}, which was suspended"));
        }
        host.sh(format!("kill -CONT {pid}")).ok();
        apply.wait().exits(0);
        let [second, reader] = waiters.map(Background::wait);
        second.exits(0);
        reader.stdout_is("new\nnew\n");
    });
}

#[test]
fn a_waiting_apply_takes_over_from_one_that_is_killed() {
    as_user(|host| {
        host.sh("echo old | tee a b").ok();
        host.jailed(&["-w", "--name", "first"], "echo new | tee a b").ok();
        host.jailed(&["-w", "--name", "second"], "echo x > c").ok();
        let (apply, pid) = suspended_apply(host, "first");
        let waiter = host.subjail(["apply", "second"]).spawn();
        waiter.wait_for_stderr("waiting for");
        host.sh(format!("kill -KILL {pid}")).ok();
        apply.signal(Signal::SIGKILL);
        waiter.wait().exits(0);
        host.sh("ls -A; cat a b").ok().stdout_is("a\nb\nc\nold\nold\n");
    });
}

#[test]
fn the_build_output_of_applied_runs_is_freed_unasked_and_that_of_pending_ones_never() {
    as_user(|host| {
        host.write(".gitignore", "build/\n");
        host.git_init();
        host.jailed(&["-w", "--name", "pending"], BUILD.replace("notes", "other")).ok();
        for name in ["one", "two", "three", "four"] {
            host.jailed(&["-w", "--apply", "--name", name], BUILD).ok();
        }
        assert!((80..100).contains(&megabytes(host)), "{} MB are kept", megabytes(host));
        host.subjail(["apply", "--ignored", "one"]).exits(125).stderr_has("were freed");
        host.jailed(&["--from", "one"], "test ! -e build").ok();
        host.sh("subjail apply --ignored four && subjail undo").ok();
        host.sh("subjail gc --older-than 0s; subjail apply --ignored pending; wc -c < build/app")
            .ok()
            .stdout_is("41943040\n");
    });
}

#[test]
fn a_replaced_turn_is_freed_and_a_session_with_unapplied_work_never() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        let turn = |name: &str| format!("RUN: head -c 20M /dev/zero > data; echo {name} >> data");
        host.subjail(["codex", "run", "-w", "--name", "job", "-t", &turn("first")]).ok();
        let sizes = ["second", "third"].map(|name| {
            host.subjail(["codex", "resume", "-w", "-s", "job", "-t", &turn(name)]).ok();
            megabytes(&host)
        });
        assert!(sizes[1] < sizes[0] + 10, "the store grew: {sizes:?} MB");
        host.subjail(["gc", "--older-than", "0s"]).ok().stderr_has("0 sessions");
        host.subjail(["codex", "resume", "-w", "-s", "job", "-t", "RUN: tail -c 6 data > end"])
            .ok();
        host.sh("subjail apply job && cat end").ok().stdout_is("third\n");
        host.subjail(["gc", "--older-than", "0s"]).ok().stderr_has("1 session");
    });
}

#[test]
fn a_base_that_no_run_needs_is_freed_unasked() {
    as_user(|host| {
        let projects = ["~/applied", "~/pending"].map(|name| host.with_workspace(name));
        for (project, flag) in projects.iter().zip(["--apply", "-q"]) {
            project.sh("yes | head -c 20M > data").ok();
            project.jailed(&["-w", flag], "echo x > f").ok();
        }
        assert!(megabytes(host) >= 40);
        host.sh("rm -r ~/applied ~/pending; touch -d '2 hours ago' $0/tidied")
            .arg(host.store())
            .ok();
        host.jailed(&[], "true").ok();
        assert!((20..30).contains(&megabytes(host)), "{} MB are kept", megabytes(host));
    });
}

#[test]
fn a_dry_run_of_gc_tells_the_bytes_that_gc_then_frees() {
    as_user(|host| {
        host.sh("yes | head -c 9M > data").ok();
        host.jailed(&["-w", "--apply"], "yes | head -c 5M > new").ok();
        let (before, gc) = (megabytes(host), host.subjail(["gc", "--older-than", "0s"]));
        let foretold = gc.clone().arg("--dry-run").ok().stderr;
        assert!(
            foretold.contains("1 run, 1 undo record") && foretold.contains(": 14."),
            "{foretold}"
        );
        assert_eq!(megabytes(host), before);
        gc.ok().stderr_is(&foretold.replace("would free", "freed"));
        assert!(megabytes(host) < 3);
    });
}

#[test]
fn diff_and_apply_read_little_of_a_long_history() {
    as_user(|host| {
        host.jailed(&["-w", "--name", "wanted"], "echo x > f").ok();
        host.jailed(&[], "true").ok();
        let history = host.repeat_last_run(20_000);
        host.subjail(["list", "--last", "1"]).ok();
        for command in ["diff", "diff wanted", "apply", "undo", "show", "discard wanted"] {
            // A shell's count takes in the children that it has waited for.
            let script =
                format!("subjail {command} >/dev/null && sed -n 's/rchar: //p' /proc/$$/io");
            let read: u64 = host.sh(script).ok().stdout.trim().parse().unwrap();
            assert!(read < history / 5, "`{command}` read {read} of {history} bytes");
        }
    });
}

fn with_small_store(size: &str, body: impl FnOnce(&TestHost)) {
    as_user_with(
        |setup| setup.mount_tmpfs("~/disk", &format!("size={size},mode=777")),
        |host| body(&host.with_env("SUBJAIL_HOME", host.path("~/disk/store"))),
    );
}

fn fill_the_disk(host: &TestHost) {
    let mut filler =
        File::options().create(true).append(true).open(host.path("~/disk/filler")).unwrap();
    io::copy(&mut io::repeat(0), &mut filler).unwrap_err();
}

#[test]
fn freezing_needs_no_second_copy_of_the_changes() {
    with_small_store("40m", |host| {
        let script = "for n in $(seq 130); do head -c 200k /dev/urandom > $n; done";
        host.jailed(&["-w", "--disk", "30M"], script).ok().stderr_has("130 changes");
        host.sh("subjail apply && cat * | wc -c").ok().stdout_is("26624000\n");
    });
}

#[test]
fn on_a_full_store_every_command_tells_the_truth_and_room_can_be_made() {
    with_small_store("8m", |host| {
        host.sh("seq 20000 | tee a b > c").ok();
        host.jailed(&["-w", "--name", "applied", "--apply"], "echo x | tee -a a b >> c").ok();
        for name in ["kept", "junk", "more"] {
            host.jailed(&["-w", "--name", name], format!("seq 50000 > {name}; touch {name}2")).ok();
        }
        host.jailed(&["--detach", "--name", "going"], "sleep 600").ok();

        fill_the_disk(host);
        host.jailed(&["-w"], "echo x > f").exits(125).stderr_has("No space left");
        host.subjail(["apply", "kept"]).exits(125).stderr_has("none was written");
        assert!(!host.exists("kept"));
        host.subjail(["diff", "kept"]).ok().stdout_has("+50000");
        host.subjail(["stop", "going"]).ok().stdout_is("going\n");
        assert_ne!(host.report("going")["state"], "running");

        for command in ["undo", "discard junk", "discard more -- more", "gc --older-than 0s"] {
            fill_the_disk(host);
            host.subjail(command.split(' ')).ok();
        }
        host.sh("tail -qn1 a b c").ok().stdout_is("20000\n20000\n20000\n");
        host.subjail(["list"]).ok().stdout_has("kept").lacks("junk");
        host.write("~/disk/filler", "");
        host.sh("subjail apply applied kept more; ls")
            .ok()
            .stdout_is("a\nb\nc\nkept\nkept2\nmore2\n");
    });
}
