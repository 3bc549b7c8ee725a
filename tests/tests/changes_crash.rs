//! However an apply fails, the workspace ends wholly old or wholly new.

use subjail_tests::{Signal, TestHost, as_user, as_user_with, wait_until};

const OLD_FILES: &str = "mkdir -p gone/deep was-folder; for f in edited gone/deep/f was-file was-folder/f; do echo $f > $f; done";
const EDITS: &str = "echo new >> edited; rm -r gone was-file was-folder; mkdir -p was-file/deep
    echo x > was-file/deep/f; ln -s edited was-folder; chmod 555 was-file";

/// Every call with which an apply changes something.
const CALLS: [&str; 12] = [
    "write",
    "pwrite64",
    "fsync",
    "fdatasync",
    "fchmod",
    "mkdirat",
    "symlinkat",
    "renameat2",
    "?rename",
    "?renameat",
    "unlinkat",
    "?unlink",
];

fn contents(host: &TestHost) -> String {
    host.sh("find . -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort").ok().stdout
}

/// Has strace inject `fault` at each call of an apply or an undo in turn.
fn fail_at_every_step(host: &TestHost, command: &str, fault: &str) {
    host.sh(OLD_FILES).ok();
    let pending = contents(host);
    host.jailed(&["-w", "--name", "edits", "--apply"], EDITS).ok();
    let applied = contents(host);
    let (opposite, start) =
        if command == "apply" { ("undo", &pending) } else { ("apply", &applied) };
    let (mut as_before, mut as_after) = (0, 0);
    for call in CALLS {
        for turn in 1.. {
            if contents(host) != *start {
                host.subjail([opposite, "edits"]).ok();
            }
            let injection = format!("inject={call}:{fault}:when={turn}");
            let strace =
                ["strace", "-o", "/tmp/trace", "-e", &format!("trace={call}"), "-e", &injection];
            host.subjail([command, "edits"]).under(&strace).run();
            let state = host.report("edits")["state"].clone();
            let expected = if state == "applied" { &applied } else { &pending };
            assert_eq!(contents(host), *expected, "{state} after {injection}");
            let trace = host.read("/tmp/trace");
            if !trace.contains("INJECTED") && !trace.contains("killed by") {
                break;
            }
            *if expected == start { &mut as_before } else { &mut as_after } += 1;
        }
    }
    assert!(as_before > 20 && as_after > 3, "only {as_before} and {as_after} faults struck");
}

#[test]
fn an_apply_killed_at_any_step() {
    as_user(|host| fail_at_every_step(host, "apply", "signal=KILL"));
}

#[test]
fn an_undo_killed_at_any_step() {
    as_user(|host| fail_at_every_step(host, "undo", "signal=KILL"));
}

#[test]
fn an_apply_that_meets_an_error_at_any_step() {
    as_user(|host| fail_at_every_step(host, "apply", "error=ENOSPC"));
}

#[test]
fn a_full_disk_leaves_the_workspace_as_it_was() {
    as_user_with(
        |setup| setup.mount_tmpfs(setup.mkdir("~/small"), "size=1m,uid=4242,gid=4242"),
        |host| {
            let host = host.with_workspace("~/small");
            host.sh("echo old > a; head -c 700K /dev/urandom > ballast").ok();
            host.jailed(&["-w"], "echo new > a; head -c 500K /dev/urandom > z").ok();
            let before = contents(&host);
            host.subjail(["apply"]).exits(125).stderr_has("No space left");
            assert_eq!(contents(&host), before);
            host.sh("rm ballast; subjail apply && cat a").ok().stdout_is("new\n");
        },
    );
}

#[test]
fn a_folder_locked_since_the_run_stops_the_whole_apply() {
    as_user(|host| {
        host.write("z/f", "old\n");
        host.jailed(&["-w"], "echo new > a; echo new > z/f").ok();
        host.chmod("z", 0o555);
        let before = contents(host);
        host.subjail(["apply"]).exits(125).stderr_has("Permission denied");
        assert_eq!(contents(host), before);
    });
}

#[test]
fn a_run_whose_launcher_was_killed_keeps_its_diff() {
    as_user(|host| {
        let run = host
            .jailed(&["-w", "--name", "orphan"], "echo saved > f; echo ready; sleep 600")
            .spawn();
        run.wait_for_stdout("ready");
        run.signal(Signal::SIGKILL);
        run.wait();
        wait_until("the run has ended", || host.report("orphan")["outcome"] == "error");
        host.subjail(["diff", "orphan"]).ok().stdout_has("+saved");
        host.sh("subjail apply && cat f").ok().stdout_is("saved\n");
    });
}
