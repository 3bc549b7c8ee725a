//! `--verify`: what a check sees, and what becomes of its result.

use subjail_tests::{TestHost, as_user};

fn project(host: &TestHost) {
    host.write(".gitignore", "deps/\n");
    host.write("deps/library", "host\n");
    host.write("f", "old\n");
    host.git_init();
}

#[test]
fn a_check_sees_a_runs_ignored_files_only_if_they_are_applied() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w", "--name", "r"], "echo new > f; echo patched > deps/library").ok();
        let apply =
            host.subjail(["apply", "r", "--verify", "cat f deps/*; grep -q patched deps/*"]);
        apply.clone().exits(1).stderr_has("new\nhost\n");
        assert_eq!(host.read("f"), "old\n");
        apply.arg("--ignored").ok();
        host.sh("cat f deps/library").ok().stdout_is("new\npatched\n");
    });
}

#[test]
fn a_check_sees_only_the_chosen_paths_and_the_old_commit() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w"], "echo new > f; echo x > g; git commit -qam child").ok();
        let check = "cat f; ls; git log -1 --format=%s";
        let applied = host.subjail(["apply", "--verify", check, "--", "f"]).ok();
        applied.stderr_has("new\ndeps\nf\nStart\n");
    });
}

#[test]
fn a_check_keeps_the_times_of_other_files_so_that_a_build_is_warm() {
    as_user(|host| {
        project(host);
        host.sh("touch -d 2001-01-01 f .gitignore; touch -d 2002-01-01 deps/library").ok();
        host.jailed(&["-w", "--name", "r"], "echo new > f").ok();
        let check = "test .gitignore -ot deps/library && test f -nt deps/library";
        host.subjail(["apply", "r", "--verify", check, "--branch", "b"]).ok();
        host.subjail(["apply", "r", "--verify", check]).ok();
    });
}

#[test]
fn a_failed_check_is_stored_and_holds_its_run_back() {
    as_user(|host| {
        project(host);
        host.jailed(&["-w", "--name", "r"], "echo new > f").ok();
        host.subjail(["apply", "--verify", "echo the reason; exit 3"]).exits(1);
        let check = &host.report("r")["check"];
        assert_eq!((&check["passed"], &check["exit_code"]), (&false.into(), &3.into()));
        host.subjail(["show"]).ok().stdout_has("| the reason");
        host.subjail(["diff"]).ok().stderr_has("failed with status 3");
        host.subjail(["apply"]).exits(1).stderr_has("--allow-failed");
        host.subjail(["apply", "--branch", "b"]).exits(1).stderr_has("--allow-failed");
        host.subjail(["apply", "--", "f"]).exits(1);
        assert_eq!(host.read("f"), "old\n");

        host.sh("subjail apply --allow-failed && cat f && subjail undo").ok().stdout_is("new\n");
        host.subjail(["apply", "--dry-run", "--verify", "true"]).ok();
        assert_eq!(host.report("r")["check"]["passed"], true);
        host.subjail(["apply"]).ok();
    });
}

#[test]
fn runs_that_fail_only_together_still_apply_alone() {
    as_user(|host| {
        project(host);
        ["a", "b"]
            .iter()
            .for_each(|it| _ = host.jailed(&["-w", "--name", it], format!(": > {it}")).ok());
        host.subjail(["apply", "a", "b", "--verify", "! ls a b"]).exits(1);
        host.subjail(["apply", "a", "b"]).exits(1).stderr_has("together");
        host.subjail(["apply", "a"]).ok();
    });
}

#[test]
fn an_edit_during_the_check_is_checked_too() {
    as_user(|host| {
        project(host);
        host.write("other", "good\n");
        host.jailed(&["-w"], "echo new > f").ok();
        // The ignored folder shows through, so the test can tell the check when to go on.
        let gate = host.write("deps/gate", "");
        let check = "seen=$(cat other); echo checking $seen
            until test -s deps/gate; do sleep 0.02; done; test $seen = good";
        let apply = host.subjail(["apply", "--verify", check]).spawn();
        apply.wait_for_stderr("checking good");
        host.write("other", "bad\n");
        host.write(gate, "open");
        apply.wait().exits(1).stderr_has("runs again").stderr_has("checking bad");
        assert_eq!(host.read("f"), "old\n");
    });
}

#[test]
fn a_saved_check_runs_before_each_apply() {
    as_user(|host| {
        project(host);
        let settings = "[defaults]\nverify = 'echo by default; false'\n[profiles.p]\nverify = 'echo by profile'";
        host.write("~/.config/subjail/config.toml", settings);
        host.jailed(&["-w", "--apply"], "echo new > f").exits(125).stderr_has("by default");
        host.subjail(["apply"]).exits(1).stderr_has("by default");
        host.write(".subjail.toml", "verify = 'echo by project'");
        host.subjail(["apply"]).exits(1).stderr_has("--allow-failed");
        host.subjail(["apply", "--allow-failed"]).ok().lacks("by project");

        host.jailed(&["-w", "--apply"], ": > a").ok().stderr_has("by project");
        host.jailed(&["-w", "--apply", "--profile", "p"], ": > b").ok().stderr_has("by profile");
        host.jailed(&["-w"], ": > c").ok();
        host.subjail(["apply", "--no-verify"]).ok().lacks("by project");
    });
}
