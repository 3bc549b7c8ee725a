//! Renames that meet edits, and the ways out of a conflict.

use subjail_tests::{TestHost, as_user};

fn edit(host: &TestHost, name: &str, script: &str) {
    host.jailed(&["-w", "--name", name], script).ok();
}

#[test]
fn a_rename_and_a_siblings_edit_merge_in_either_order() {
    as_user(|host| {
        host.sh("mkdir d; seq 9 > d/f").ok();
        edit(host, "move", "mv d e");
        edit(host, "fix", "sed -i s/9/nine/ d/f");
        for applies in [
            "subjail apply fix move",
            "subjail apply move fix",
            "subjail apply move; subjail apply fix --verify 'grep -q nine e/f'",
        ] {
            host.sh(format!("set -e; {applies}; ls; tail -1 e/f")).ok().stdout_is("e\nnine\n");
            host.subjail(["undo"]).ok();
        }
    });
}

#[test]
fn an_edit_that_follows_a_file_to_a_sensitive_name_is_sensitive() {
    as_user(|host| {
        host.sh("seq 9 > f").ok();
        edit(host, "move", "mv f .envrc");
        edit(host, "fix", "sed -i s/9/nine/ f");
        host.subjail(["apply", "--allow-sensitive", "move"]).ok();
        host.subjail(["apply", "fix"]).exits(1).stderr_has("`.envrc` is sensitive");
    });
}

/// Does `on_host` while the run `job` is at work, after it has done `in_jail`.
fn meanwhile(host: &TestHost, in_jail: &str, on_host: &str) {
    let run = host.jailed(&["-w", "--name", "job"], format!("{in_jail}; echo ready; cat")).spawn();
    run.wait_for_stdout("ready");
    host.sh(on_host).ok();
    run.wait().exits(0);
}

#[test]
fn edits_and_new_files_follow_the_hosts_renames() {
    as_user(|host| {
        host.sh("mkdir old; seq 20 > old/f; seq 30 50 > name").ok();
        host.git_init();
        let on_host =
            "git mv old new; git mv name other; sed -i 20s/.*/host/ other; git commit -qam x";
        meanwhile(host, "sed -i 2s/.*/run/ old/f name; echo x > old/added", on_host);
        for _ in 0..2 {
            host.jailed(&["-w", "--discard"], "true").ok();
            host.sh("subjail apply job --verify 'grep -q run other' && git status --short; grep -c '[a-z]' other")
                .ok()
                .stdout_is(" M new/f\n M other\n?? new/added\n2\n");
            host.subjail(["undo"]).ok();
        }
    });
}

#[test]
fn no_edit_follows_the_hosts_rename_unnoticed_to_a_guarded_name() {
    as_user(|host| {
        host.sh("seq 20 > a; seq 30 50 > b; mkdir closed").ok();
        host.jailed(&["-w", "--name", "job", "--protect", "closed"], "sed -i 2s/.*/run/ a b").ok();
        host.sh("mv a .envrc; mv b closed").ok();
        host.subjail(["apply", "--", "a"]).exits(1).stderr_has("`.envrc` is sensitive");
        host.subjail(["apply", "--", "b"]).exits(1).stderr_has("one side deleted it");
    });
}

#[test]
fn a_resumed_session_gets_markers_only_around_the_lines_that_clash() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.sh("seq 9 > f").ok();
        let task = "RUN: sed -i '1s/.*/agent/;5s/.*/theirs/' f";
        host.subjail(["codex", "run", "-w", "--name", "job", "-t", task]).ok();
        host.sh("sed '5s/.*/ours/;9s/.*/host/' f > g; rm f").ok();
        let resume =
            |task| host.subjail(["codex", "resume", "-w", "--text", "-s", "job", "-t", task]).ok();
        resume("RUN: cat g\nSAY: {output}").stdout_has(
            "agent\n2\n3\n4\n<<<<<<< ours\nours\n=======\ntheirs\n>>>>>>> theirs\n6\n7\n8\nhost",
        );
        resume("RUN: sed -i '/^[<=>]/d;/ours/d' g");
        host.sh("subjail apply && ls && xargs < g")
            .ok()
            .stdout_is("g\nagent 2 3 4 theirs 6 7 8 host\n");
    });
}

#[test]
fn a_rename_that_a_run_started_from_still_carries_the_hosts_edits() {
    as_user(|host| {
        host.sh("seq 20 > old").ok();
        edit(host, "first", "mv old new");
        host.jailed(&["-w", "--name", "second", "--from", "first"], "sed -i 2s/.*/run/ new").ok();
        host.sh("sed -i 20s/.*/host/ old").ok();
        for applies in
            ["subjail apply second", "subjail undo; subjail apply first; subjail apply second"]
        {
            host.sh(format!("set -e; {applies}; grep '[a-z]' *; ls"))
                .ok()
                .stdout_is("run\nhost\nnew\n");
        }
    });
}

#[test]
fn a_text_too_large_for_a_patch_still_merges_by_lines() {
    as_user(|host| {
        host.sh("seq -f %0500g 20000 > table").ok();
        meanwhile(host, "sed -i 1s/.*/run/ table", "echo host >> table");
        host.sh("subjail apply && grep '[a-z]' table").ok().stdout_is("run\nhost\n");
    });
}

#[test]
fn a_file_that_git_merges_as_a_union_keeps_both_sides() {
    as_user(|host| {
        host.write(".gitattributes", "\u{feff}*.md text merge=union\r\n# other.md -merge\r\n");
        host.write("docs/.gitattributes", "plain.md !merge\n");
        host.sh("echo old | tee docs/log.md > docs/plain.md").ok();
        meanwhile(host, "echo run | tee -a docs/*.md", "echo host | tee -a docs/*.md");
        host.subjail(["apply"]).exits(1).stderr_has("1 conflict").stderr_has("plain.md");
        host.sh("subjail apply --ours && cat docs/log.md").ok().stdout_is("old\nhost\nrun\n");
    });
}

#[test]
fn either_name_chooses_a_whole_rename() {
    as_user(|host| {
        host.sh("mkdir d; seq 9 > d/f").ok();
        edit(host, "move", "mv d/f g; rmdir d; echo x > other");
        for name in ["g", "d/f"] {
            host.sh(format!("subjail apply -- {name}; ls")).ok().stdout_is("g\n");
            host.subjail(["apply", "--", "other"]).ok().stderr_has("applied 1 change");
            assert_eq!(host.report("move")["state"], "applied");
            host.sh("subjail undo && subjail undo").ok();
        }
    });
}

#[test]
fn a_side_wins_only_the_lines_that_conflict() {
    as_user(|host| {
        host.write("f", "1\n2\n=======\n4\n5\n6\n7");
        edit(host, "job", "sed -i s/1/run/\\;s/7/theirs/ f");
        host.sh("sed -i s/4/host/\\;s/7/ours/ f").ok();
        for side in ["ours", "theirs"] {
            host.subjail(["apply", &format!("--{side}")]).ok();
            assert_eq!(host.read("f"), format!("run\n2\n=======\nhost\n5\n6\n{side}"));
            host.subjail(["undo"]).ok();
        }
    });
}

#[test]
fn the_hint_repeats_every_run_and_path() {
    as_user(|host| {
        host.write("a b", "old\n");
        edit(host, "one", "echo one > 'a b'");
        edit(host, "two", "echo two > 'a b'");
        let hinted = "subjail apply --markers one two -- 'a b'";
        host.subjail(["apply", "one", "two", "--", "a b"]).exits(1).stderr_has(hinted);
        host.sh(hinted).exits(1);
        assert!(host.read("a b").contains("one\n=======\ntwo"));
    });
}

#[test]
fn a_resumed_session_gets_its_conflicts_as_markers() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write("f", "old\n");
        host.subjail(["codex", "run", "-w", "--name", "job", "-t", "RUN: echo agent > f"]).ok();
        host.write("f", "host\n");
        host.jailed(&["--from", "job"], "true").exits(125).stderr_has("conflicts");
        let resume =
            |task| host.subjail(["codex", "resume", "-w", "--text", "-s", "job", "-t", task]).ok();
        for _ in 0..2 {
            resume("RUN: cat f\nSAY: {output}").stdout_has("ours\nhost\n=======\nagent\n");
            host.subjail(["apply"]).exits(1).stderr_has("left conflict markers");
        }
        resume("RUN: echo both > f");
        host.sh("subjail apply && cat f").ok().stdout_is("both\n");
    });
}

#[test]
fn a_follow_up_takes_back_what_was_applied_of_its_earlier_runs() {
    for (from, between) in [
        ("--from A", "subjail apply A -- a"),
        ("--from A", "subjail apply A"),
        ("--from A --from other", "subjail apply A"),
        ("--from A --from other", "subjail discard other; subjail apply A -- a"),
    ] {
        as_user(|host| {
            host.sh("seq 9 > a; echo x > b").ok();
            host.git_init();
            edit(host, "A", "echo BUG >> a; echo y >> b");
            edit(host, "other", "echo c > c");
            host.sh(format!("subjail run -w --name B {from} -- sed -i /BUG/d a")).ok();
            host.sh(format!("set -e; {between}; sed -i 1s/1/mine/ a; subjail apply B")).ok();
            host.sh("sed -n '1p;$p' a; cat b").ok().stdout_is("mine\n9\nx\ny\n");
        });
    }
}

#[test]
fn a_follow_up_brings_what_its_earlier_run_did_not_write() {
    for aside in ["discard A -- b", "apply A --branch x -- b"] {
        as_user(|host| {
            host.sh("seq 9 > a; echo x > b").ok();
            host.git_init();
            edit(host, "A", "echo more >> a; echo y >> b");
            host.jailed(&["-w", "--name", "B", "--from", "A"], "echo c > c").ok();
            host.sh(format!("subjail {aside} && subjail apply A && cat b")).ok().stdout_is("x\n");
            host.subjail(["diff", "B"]).ok().stdout_has("+y\n");
            host.sh("subjail apply B && cat b c").ok().stdout_is("x\ny\nc\n");
        });
    }
}
