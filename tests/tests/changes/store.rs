//! Stored runs: their format, names, clean-up, and the commands for runs in the background.

use subjail_tests::{as_user, as_user_with, wait_until};

#[test]
fn a_store_that_cannot_be_used_is_refused() {
    as_user_with(
        |setup| drop(setup.write("~/newer/format", "99\n")),
        |host| {
            host.write("~/mine/notes", "x\n");
            for (store, cause) in
                [("~/newer", "newer format version `99`"), ("~/mine", "other files")]
            {
                let list = host.subjail(["list"]).env("SUBJAIL_HOME", host.path(store));
                list.exits(125).stderr_has(cause).stderr_has("SUBJAIL_HOME");
            }
        },
    );
}

#[test]
fn a_name_is_held_until_its_changes_are_settled() {
    as_user(|host| {
        for name in ["../up", "a b", "", "x.lock"] {
            host.jailed(&["--name", name], "true").exits(125).stderr_has("cannot be a run's name");
        }
        host.jailed(&["-w", "--name", "job"], "true").ok();
        host.jailed(&["-w", "--name", "job"], "echo x > f").ok();
        host.jailed(&["-w", "--name", "job"], "true").exits(125).stderr_has("subjail discard job");
        let id = host.report("job")["id"].as_str().unwrap().to_owned();
        host.subjail(["apply", &id[..8]]).ok();
        host.jailed(&["-w", "--name", "job"], "true").ok();
    });
}

#[test]
fn whatever_concerns_another_projects_run_names_that_project() {
    as_user(|host| {
        let folder = format!("`{}`", host.path_str("~/first"));
        host.with_workspace(host.mkdir("~/first"))
            .jailed(&["-w", "--name", "fix"], "touch a b")
            .ok();
        host.jailed(&["-w", "--name", "fix"], "true")
            .exits(125)
            .stderr_has(&format!("taken by a run in {folder}"))
            .lacks("discard");
        let id = host.report("fix")["id"].as_str().unwrap().to_owned();
        let from = format!("from fix in {folder}");
        host.subjail(["discard", "fix", "--", &host.path_str("~/first/b")]).ok().stderr_has(&from);
        // The name is free after the apply, so only the id is sure to lead back.
        host.subjail(["apply", "fix"]).ok().stderr_has(&format!("{from}; `subjail undo {id}` "));
        host.subjail(["undo", &id]).ok().stderr_has(&from);
        host.subjail(["discard", "fix"]).ok().stderr_has(&format!("discarded fix in {folder}"));
    });
}

#[test]
fn gc_frees_what_is_old_and_never_unapplied_work() {
    as_user(|host| {
        host.jailed(&["--name", "clean"], "true").ok();
        host.jailed(&["-w", "--name", "applied", "--apply"], "echo x > a").ok();
        host.jailed(&["-w", "--name", "pending"], "echo x > b").ok();
        host.jailed(
            &["-w", "--discard"],
            "mkdir -p $(seq -s/ 100); seq 900 | xargs touch; chmod 0 1",
        )
        .ok();
        let store = host.with_workspace(host.store());
        store.sh("mkdir -p sessions/old sessions/new; touch -d '31 days ago' sessions/old").ok();
        host.subjail(["gc"]).ok().stderr_has("0 runs, 0 undo records and 1 session");
        wait_until("the trash is empty", || {
            store.sh("subjail gc; ls trash").ok().stdout.is_empty()
        });
        assert_eq!(host.report("clean")["exit_code"], 0);

        host.subjail(["gc", "--older-than", "1ms"]).ok().stderr_has("2 runs, 1 undo record");
        store.sh("ls runs | wc -l").ok().stdout_is("1\n");
        host.sh("subjail apply pending && cat b").ok().stdout_is("x\n");
    });
}

#[test]
fn an_apply_can_be_undone_after_its_run_is_discarded() {
    as_user(|host| {
        for undo in ["subjail undo", "subjail undo job"] {
            host.jailed(&["-w", "--name", "job", "--apply"], "echo x > f").ok();
            host.sh(format!("set -e; subjail discard job; subjail gc; {undo}; ls; subjail list"))
                .ok()
                .stdout_is("");
        }
    });
}

#[test]
fn a_history_line_cut_short_loses_no_other_run() {
    as_user(|host| {
        host.jailed(&["--name", "first"], "true").ok();
        host.with_workspace(host.store()).sh("printf '\\n{\"listing\":' >> history").ok();
        host.jailed(&["--name", "second"], "true").ok();
        host.subjail(["list"]).ok().stdout_has("first").stdout_has("second");
    });
}

#[test]
fn a_run_that_a_restart_cut_short_is_not_applied_silently() {
    as_user(|host| {
        let run =
            host.jailed(&["-w", "--name", "torn"], "echo x > f; echo ready; sleep 600").spawn();
        run.wait_for_stdout("ready");
        run.signal(subjail_tests::Signal::SIGKILL);
        run.wait();
        let before_boot = "sed -i -E 's/\"started_ms\":[0-9]+/\"started_ms\":1/' live/*";
        host.with_workspace(host.store()).sh(before_boot).ok();
        host.subjail(["apply"]).exits(1).stderr_has("--allow-torn");
        host.sh("subjail apply --allow-torn && cat f").ok().stdout_is("x\n");
    });
}

#[test]
fn detached_runs_can_be_followed_awaited_and_stopped() {
    as_user(|host| {
        host.jailed(&["-w", "--detach", "--name", "slow"], "echo x > f; echo begun; sleep 600")
            .ok();
        host.jailed(&["--detach", "--name", "quick"], "echo done; exit 3").ok();
        let follower = host.subjail(["logs", "-f", "slow"]).spawn();
        follower.wait_for_stdout("begun");
        host.subjail(["wait", "--any", "slow", "quick"]).exits(3).stdout_is("quick\n");
        host.subjail(["logs", "quick"]).ok().stdout_is("done\n");
        host.subjail(["apply", "slow"]).exits(125).stderr_has("still running");

        host.subjail(["stop", "slow"]).ok();
        follower.wait().exits(0);
        assert_eq!(host.report("slow")["outcome"], "cancelled");
        host.subjail(["diff", "slow"]).ok().stdout_has("+x");
    });
}
