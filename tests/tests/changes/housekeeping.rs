//! What scripts and tidy users need: counts, JSON, filters, and taking or dropping a part.

use serde_json::json;
use subjail_tests::{TestHost, as_user};

fn edit(host: &TestHost, name: &str, script: &str) {
    host.jailed(&["-w", "--name", name], script).ok();
}

/// Every command that counts the changes of `job` must find `expected`.
#[track_caller]
fn check_left(host: &TestHost, expected: &[&str]) {
    let lines: String = expected.iter().map(|path| format!("{path}\n")).collect();
    host.subjail(["diff", "job", "--name-only"]).ok().stdout_is(&lines);
    let listed = host.subjail(["list", "--json", "--state", "pending"]).ok().json();
    let trial = host.subjail(["apply", "job", "--dry-run", "--json"]).ok().json();
    let lengths = [host.report("job"), trial].map(|it| it["changes"].as_array().unwrap().len());
    assert_eq!(
        json!([listed[0]["changed"], lengths]),
        json!([expected.len(), vec![expected.len(); 2]])
    );
    let stat = host.subjail(["diff", "job", "--stat"]).ok();
    assert!(
        stat.stdout.lines().last().unwrap().trim().starts_with(&expected.len().to_string()),
        "{stat}"
    );
}

#[test]
fn after_a_partial_apply_every_command_shows_what_is_left() {
    as_user(|host| {
        host.sh("mkdir old; seq 9 > old/f; echo x > gone").ok();
        edit(
            host,
            "job",
            "mkdir -p empty new/deep; touch new/a new/deep/b; mv old/f moved; rmdir old; rm gone",
        );
        let all = ["empty", "gone", "moved", "new/a", "new/deep/b"];
        check_left(host, &all);
        host.subjail(["apply", "--", "new/a"]).ok().stderr_has("applied 1 change");
        check_left(host, &["empty", "gone", "moved", "new/deep/b"]);
        host.subjail(["apply", "--", "moved", "new"]).ok();
        check_left(host, &["empty", "gone"]);
        host.sh("subjail undo && subjail undo").ok();
        check_left(host, &all);
    });
}

#[test]
fn discarded_paths_are_gone_from_every_view_of_the_run() {
    as_user(|host| {
        host.sh("mkdir old; seq 9 | tee old/a > old/b; seq 5 > name").ok();
        edit(host, "job", "rm -r old; mkdir -p new/deep; touch new/deep/f kept; mv name other");
        let discard = |path| host.subjail(["discard", "job", "--", path]);
        discard("new/deep/f").ok().stderr_has("discarded 1 change from job; it has 4 changes left");
        discard("new").exits(125).stderr_has("no change to discard");
        discard("name").ok();
        discard("old/a").ok();
        check_left(host, &["kept", "old/b"]);
        let files = "find . -mindepth 1 | sort | xargs";
        host.jailed(&["--from", "job"], files).ok().stdout_is("./kept ./name ./old ./old/a\n");
        host.sh(format!("subjail apply job; {files}"))
            .ok()
            .stdout_is("./kept ./name ./old ./old/a\n");
    });
}

#[test]
fn discarding_the_rest_keeps_what_was_applied_for_an_undo() {
    as_user(|host| {
        edit(host, "job", "mkdir d; touch d/taken d/dropped");
        host.sh("subjail apply -- d/taken && subjail discard job -- d")
            .ok()
            .stderr_has("nothing is left");
        assert_eq!(host.report("job")["state"], "applied");
        host.subjail(["undo"]).ok();
        check_left(host, &["d/taken"]);
        host.sh("subjail discard job -- . && subjail list").ok().stdout_is("");
    });
}

#[test]
fn a_discarded_path_stays_off_a_branch_that_keeps_the_commits() {
    as_user(|host| {
        host.git_init();
        edit(host, "job", "echo x | tee wanted junk; git add -A; git commit -qm both");
        host.subjail(["discard", "job", "--", "junk"]).ok().stderr_has("commits stay");
        host.sh("subjail apply --branch b && git ls-tree --name-only b").ok().stdout_is("wanted\n");
    });
}

#[test]
fn list_and_discard_choose_by_project_state_and_age() {
    as_user(|host| {
        let other = host.with_workspace("~/other");
        edit(&other, "elsewhere", "true");
        edit(host, "clean", "true");
        edit(host, "pending", "yes | head -c 2M > f");
        host.jailed(&["--detach", "--name", "going"], "sleep 600").ok();
        let names = |flags: &str| {
            let listed =
                host.sh(format!("subjail list {flags} | awk 'NR > 1 {{print $2}}' | xargs"));
            listed.ok().stdout.trim().to_owned()
        };
        assert_eq!(names(""), "clean pending going");
        assert_eq!(names("--all --state clean,running"), "elsewhere clean going");
        assert_eq!([names("--older-than 1h"), names("--newer-than 1h -n 1")], ["", "going"]);
        host.subjail(["list"]).ok().stdout_has("2.0 MiB");
        host.subjail(["list", "--json"]).ok().stdout_has("elsewhere");

        host.subjail(["discard", "--all"]).exits(125).stderr_has("no run was named");
        host.subjail(["discard", "--older-than", "1h"]).ok().stderr_has("0 runs");
        host.subjail(["discard", "--older-than", "0s", "--dry-run"])
            .ok()
            .stdout_has("pending")
            .lacks("going");
        host.subjail(["discard", "--state", "clean"]).ok().stderr_has("discarded 1 run");
        assert_eq!(names("--all"), "elsewhere pending going");
        host.subjail(["discard", "--all", "--older-than", "0s"]).ok();
        assert_eq!(names("--all"), "going");
    });
}

#[test]
fn a_jail_discards_in_bulk_only_its_own_runs() {
    as_user(|host| {
        edit(host, "outer", "touch f");
        let script = "subjail run -w -- touch g; subjail discard --all --state pending";
        host.jailed(&["-w"], script).ok().stderr_has("discarded 1 run");
        assert_eq!(host.report("outer")["state"], "pending");
    });
}

#[test]
fn apply_prints_one_json_object_whether_or_not_it_writes() {
    as_user(|host| {
        edit(host, "one", "echo one > f");
        edit(host, "two", "echo two > f");
        let [one, two] = ["one", "two"].map(|name| host.report(name)["id"].take());
        let applied =
            host.subjail(["apply", "one", "--json", "--verify", "echo noise"]).ok().json();
        assert_eq!((&applied["applied"], &applied["runs"]), (&json!(true), &json!([one])));
        assert_eq!(
            (&applied["changes"][0]["path"], &applied["check"]["passed"]),
            (&json!("f"), &json!(true))
        );
        let held = host.subjail(["apply", "two", "--json"]).exits(1).json();
        assert_eq!(held["applied"], false);
        let conflict = json!({"path": "f", "run": two, "other": "one", "reason": "same-lines"});
        assert_eq!(held["held_back"][0]["conflicts"], json!([conflict]));
    });
}

#[test]
fn keep_going_applies_the_runs_that_merge_and_lists_the_rest() {
    as_user(|host| {
        for (name, file) in
            [("one", "f"), ("clash", "f"), ("risky", ".envrc"), ("bad", "broken"), ("two", "g")]
        {
            edit(host, name, &format!("echo {name} > {file}"));
        }
        let apply = host.subjail(["apply", "--keep-going", "--verify", "test ! -e broken"]);
        let told = apply.clone().exits(1);
        told.stderr_has("applied 2 changes from one, two")
            .stderr_has("3 runs stay pending: clash, risky, bad");
        host.sh("cat *; subjail undo; ls -A").ok().stdout_is("one\ntwo\n");

        let printed = apply.arg("--json").exits(1).json();
        let reasons: Vec<_> =
            printed["held_back"].as_array().unwrap().iter().map(|it| &it["reason"]).collect();
        assert_eq!(reasons, ["conflicts", "sensitive", "check-failed"]);
        assert_eq!(printed["held_back"][2]["runs"], json!([host.report("bad")["id"]]));
    });
}

#[test]
fn a_quiet_run_prints_only_its_commands_output_and_errors() {
    as_user(|host| {
        host.jailed(&["-wq"], "touch a; echo out; echo err >&2")
            .ok()
            .stdout_is("out\n")
            .stderr_is("err\n");
        host.jailed(&["-wq", "--apply"], "touch b").ok().stderr_is("");
        assert!(host.exists("b"));
        host.jailed(&["-wq", "--apply"], "touch .envrc").exits(125).stderr_has("sensitive");
        host.jailed(&["-q", "--timeout", "100ms"], "sleep 600").exits(124).stderr_has("--timeout");
    });
}
