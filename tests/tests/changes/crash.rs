//! However an apply fails, the workspace ends wholly old or wholly new.

use subjail_tests::{Cmd, Signal, TestHost, as_user, as_user_with, wait_until};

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

/// Runs `command`, and has strace inject `fault` at the `turn`th `call` of each of its threads.
/// Returns whether one got that far.
pub(super) fn inject(host: &TestHost, command: Cmd, call: &str, fault: &str, turn: usize) -> bool {
    let (trace, injection) =
        (format!("trace={call}"), format!("inject={call}:{fault}:when={turn}"));
    command.under(&["strace", "-f", "-o", "/tmp/trace", "-e", &trace, "-e", &injection]).run();
    let trace = host.read("/tmp/trace");
    trace.contains("INJECTED") || trace.contains("killed by")
}

/// Injects `fault` at each call of an apply or an undo in turn.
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
            let has_struck = inject(host, host.subjail([command, "edits"]), call, fault, turn);
            let state = host.report("edits")["state"].clone();
            let expected = if state == "applied" { &applied } else { &pending };
            assert_eq!(contents(host), *expected, "{state} after {call} number {turn}");
            if !has_struck {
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
fn a_large_apply_fails_and_lands_as_a_whole() {
    as_user(|host| {
        let fill = |folder| {
            format!("mkdir -p {folder}; for n in $(seq 300); do echo $n >> {folder}/$n; done")
        };
        host.sh(["edited", "gone"].map(fill).join("; ")).ok();
        let old = contents(host);
        let edits = ["edited", "new/deep"].map(fill).join("; ") + "; rm -r gone";
        host.jailed(&["-w"], edits).ok();
        for (call, fault) in [("pwrite64", "error=EIO"), ("renameat2", "signal=KILL")] {
            assert!(inject(host, host.subjail(["apply"]), call, fault, 100));
            host.subjail(["list"]).ok().stdout_has("pending");
            assert_eq!(contents(host), old, "after {call}");
        }
        host.sh("subjail apply; ls -A; cat edited/* new/deep/* | wc -l")
            .ok()
            .stdout_is("edited\nnew\n900\n");
        wait_until("the old files are deleted", || {
            host.store().join("trash").read_dir().unwrap().count() == 0
        });
        host.subjail(["undo"]).ok();
        assert_eq!(contents(host), old);
    });
}

#[test]
fn a_rollback_spares_the_same_edit_made_by_hand() {
    as_user(|host| {
        host.write("f", "old\n");
        host.jailed(&["-w"], "echo new > f").ok();
        assert!(inject(host, host.subjail(["apply"]), "pwrite64", "signal=KILL", 1));
        host.sh("rm .subjail-*; echo new > f; subjail list >&2; cat f").ok().stdout_is("new\n");
    });
}

/// The parent has changes of its own where its child writes, and they must outlive a rollback.
#[test]
fn a_nested_apply_whose_launcher_is_killed_at_any_step() {
    as_user(|host| {
        host.sh(format!("{OLD_FILES}; touch gone/dropped was-folder/dropped revived")).ok();
        let own = "echo parent >> edited; rm gone/dropped was-folder/dropped revived
            mkdir own; echo x > own/f";
        let childs = format!("{EDITS}; echo back > revived; rm -r own");
        let diff_of = |script: &str| {
            host.jailed(&["-w", "--name", "direct"], script).ok();
            host.sh("subjail diff direct && subjail discard direct").ok().stdout
        };
        let (old, new) = (diff_of(own), diff_of(&format!("{own}; {childs}")));
        let script =
            format!("{own}; subjail run -w -- sh -c '{childs}'; echo ready; read _; subjail apply");
        let (mut as_old, mut as_new) = (0, 0);
        for call in ["mkdirat", "renameat2", "unlinkat", "fchmod", "fdatasync"] {
            for turn in 1.. {
                let mut parent = host.jailed(&["-w", "--name", "parent"], &script).spawn();
                parent.wait_for_stdout("ready");
                let injection = format!("inject={call}:signal=KILL:when={turn}");
                let pid = parent.pid().to_string();
                let strace = host
                    .command("strace", ["-f", "-e", call, "-e", &injection, "-p", &pid])
                    .spawn();
                strace.wait_for_stderr("attached");
                parent.send("\n");
                parent.wait();
                let has_struck = strace.wait().stderr.contains("killed by");
                let runs = host.subjail(["list", "--json"]).ok().json();
                let child = runs.as_array().unwrap().last().unwrap();
                let is_applied = child["state"] == "applied";
                let diff = host.subjail(["diff", "parent"]).ok().stdout;
                assert_eq!(diff, *if is_applied { &new } else { &old }, "after {injection}");
                assert_eq!(host.report("parent")["torn"], false);
                host.subjail(["discard", "parent"]).ok();
                if !has_struck {
                    break;
                }
                *if is_applied { &mut as_new } else { &mut as_old } += 1;
            }
        }
        assert!(as_old > 15 && as_new > 3, "only {as_old} and {as_new} kills struck");
    });
}

#[test]
fn a_large_apply_syncs_a_mount_beneath_the_workspace() {
    as_user_with(
        |setup| setup.mount_tmpfs(setup.mkdir("mounted"), "uid=4242,gid=4242"),
        |host| {
            host.jailed(&["-w"], "touch top; cd mounted; seq 40 | xargs touch").ok();
            let apply = host.subjail(["apply"]).under(&["strace", "-y", "-e", "syncfs"]).ok();
            apply.stderr_has("/mounted>)");
        },
    );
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
