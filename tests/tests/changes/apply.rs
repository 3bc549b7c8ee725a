//! `apply` merges, holds back what it cannot merge, and can be undone.

use subjail_tests::{TestHost, as_user};

fn edit(host: &TestHost, name: &str, script: &str) {
    host.jailed(&["-w", "--name", name], script).ok();
}

/// Runs `script` in a jail, then `on_host` while that jail is still going.
fn race(host: &TestHost, flags: &[&str], script: &str, on_host: &str) {
    let flags = [&["-w", "--name", "racer"], flags].concat();
    let mut run = host.jailed(&flags, format!("{script}; echo ready; read _")).spawn();
    run.wait_for_stdout("ready");
    host.sh(on_host).ok();
    run.send("\n");
    run.wait().exits(0);
}

#[test]
fn siblings_and_the_host_merge_in_one_step() {
    as_user(|host| {
        host.sh("seq 9 > f").ok();
        edit(host, "one", "sed -i s/1/one/ f");
        edit(host, "two", "sed -i s/9/nine/ f; chmod +x f");
        let diff = host.subjail(["diff", "one"]).ok().stdout;
        host.sh("sed -i s/5/five/ f").ok();
        host.subjail(["diff", "one"]).ok().stdout_is(&diff);

        host.subjail(["apply"]).exits(125).stderr_has("`one`").stderr_has("`two`");
        host.subjail(["apply", "--dry-run", "one", "two"])
            .ok()
            .stdout_has("+one")
            .stdout_has("+nine");
        assert!(!host.read("f").contains("one"));
        host.subjail(["apply", "one", "two"]).ok();
        host.sh("test -x f && xargs < f").ok().stdout_is("one 2 3 4 five 6 7 8 nine\n");
        host.subjail(["undo"]).ok();
        host.sh("test ! -x f && xargs < f").ok().stdout_is("1 2 3 4 five 6 7 8 9\n");
        assert_eq!(host.report("two")["state"], "pending");
    });
}

#[test]
fn a_conflict_writes_nothing_and_names_the_way_out() {
    as_user(|host| {
        host.write("f", "old\n");
        edit(host, "one", "echo one > f");
        edit(host, "two", "echo two > f; echo x > extra");
        host.subjail(["apply", "one", "two"])
            .exits(1)
            .stderr_has("`f`: `two` conflicts with `one`");
        assert_eq!(host.read("f"), "old\n");
        host.subjail(["apply", "one"]).ok();
        host.subjail(["apply", "two"])
            .exits(1)
            .stderr_has("with `one`")
            .stderr_has("--markers two");
        assert!(!host.exists("extra"));

        host.subjail(["apply", "--markers", "two"]).exits(1);
        assert_eq!(host.read("f"), "<<<<<<< ours\none\n=======\ntwo\n>>>>>>> theirs\n");
        for (side, kept) in [("--ours", "one\n"), ("--theirs", "two\n")] {
            host.subjail(["undo", "two"]).ok();
            host.subjail(["apply", side, "two"]).ok();
            assert_eq!((host.read("f"), host.read("extra")), (kept.into(), "x\n".into()));
        }
    });
}

#[test]
fn an_edit_follows_a_file_that_the_run_renamed() {
    as_user(|host| {
        host.sh("mkdir d; seq 9 > d/f").ok();
        edit(host, "move", "mv d e; sed -i s/1/one/ e/f");
        host.sh("sed -i s/9/nine/ d/f; subjail apply; test ! -e d").ok();
        host.sh("xargs < e/f").ok().stdout_is("one 2 3 4 5 6 7 8 nine\n");
    });
}

#[test]
fn chosen_paths_leave_the_rest_pending() {
    as_user(|host| {
        edit(host, "both", "mkdir d; echo a > d/a; echo b > d/b");
        host.subjail(["apply", "--", "d/typo"]).exits(125).stderr_has("d/typo");
        host.subjail(["apply", "--", "d/a"]).ok();
        assert!(!host.exists("d/b"));
        host.write("d/a", "edited since\n");
        host.subjail(["apply"]).ok();
        host.sh("cat d/a d/b").ok().stdout_is("edited since\nb\n");
        assert_eq!(host.report("both")["state"], "applied");
    });
}

#[test]
fn undo_refuses_to_destroy_a_later_edit() {
    as_user(|host| {
        host.jailed(&["-w", "--apply"], "echo a > a; echo b > b").ok();
        host.write("b", "mine\n");
        host.subjail(["undo"]).exits(1).stderr_has("`b`");
        host.sh("cat a b").ok().stdout_is("a\nmine\n");
    });
}

#[test]
fn verify_sees_the_merged_result_and_its_writes_are_dropped() {
    as_user(|host| {
        host.sh("seq 9 > f").ok();
        edit(host, "one", "sed -i s/1/one/ f");
        host.sh("sed -i s/9/nine/ f").ok();
        host.subjail(["apply", "--verify", "echo why; exit 3"]).exits(1).stderr_has("why");
        assert!(!host.read("f").contains("one"));
        host.subjail(["apply", "--verify", "grep one f && grep nine f && touch litter"]).ok();
        assert!(host.read("f").contains("one") && !host.exists("litter"));
        assert_eq!(host.subjail(["list", "--json"]).ok().json().as_array().unwrap().len(), 1);
    });
}

#[test]
fn what_the_host_did_during_the_run_is_never_overwritten() {
    as_user(|host| {
        let swap = "mv d old; mv other d";
        let swap_and_write = format!("{swap}; touch d/new");
        let edits = ["echo host >> d/f", "rm d/f", swap, &swap_and_write];
        for (index, on_host) in edits.iter().enumerate() {
            let host = host.with_workspace(host.mkdir(format!("~/{index}")));
            host.sh("mkdir d other; seq 9 > d/f; seq 8 > other/f").ok();
            race(&host, &[], "echo child >> d/f", on_host);
            let before = host.fingerprint(".");
            host.subjail(["apply"]).exits(1).stderr_has("d/f");
            assert_eq!(host.fingerprint("."), before);
            host.subjail(["discard", "racer"]).ok();
        }
    });
}

#[test]
fn the_hosts_work_beside_an_edit_is_no_conflict() {
    as_user(|host| {
        host.sh("mkdir d other; echo old > d/f; touch other/g").ok();
        race(host, &[], "echo child > d/f", "mv other renamed; touch top d/new");
        host.sh("subjail apply && cat d/f").ok().stdout_is("child\n");
    });
}

#[test]
fn an_edit_that_the_host_made_during_the_run_merges() {
    as_user(|host| {
        host.sh("seq 9 > f").ok();
        race(host, &[], "sed -i s/1/one/ f", "sed -i s/9/nine/ f");
        host.sh("subjail apply; xargs < f").ok().stdout_is("one 2 3 4 5 6 7 8 nine\n");
    });
}

#[test]
fn new_files_in_a_folder_that_the_child_deleted_survive() {
    as_user(|host| {
        host.write("d/old", "old\n");
        race(host, &[], "rm -r d", "echo x > d/during");
        host.write("d/after", "x\n");
        host.sh("subjail apply && ls d").ok().stdout_is("after\nduring\n");
    });
}

#[test]
fn a_folder_that_became_a_symlink_leads_no_write_outside() {
    as_user(|host| {
        host.write("d/f", "old\n");
        edit(host, "writer", "echo new > d/f; echo new > d/added");
        host.sh("mv d /srv/outside/d; ln -s /srv/outside/d d; test -w d/f").ok();
        for flags in [&["apply"][..], &["apply", "--theirs"]] {
            host.subjail(flags).exits(1).stderr_has("d/added");
        }
        host.sh("cat /srv/outside/d/*").ok().stdout_is("old\n");
    });
}

#[test]
fn hidden_files_outlive_their_folder() {
    as_user(|host| {
        host.write("d/key", "secret\n");
        host.write("d/f", "x\n");
        host.jailed(&["-w", "--hide", "d/key"], "mv d e; mkdir d; echo fake > d/key").ok();
        host.subjail(["diff"]).ok().lacks("secret").lacks("fake");
        host.sh("subjail apply && cat d/* e/*").ok().stdout_is("secret\nx\n");
    });
}

#[test]
fn applies_at_once_all_land() {
    as_user(|host| {
        host.sh("seq 60 > f").ok();
        let names = ["10", "20", "30", "40", "50"];
        names
            .iter()
            .for_each(|line| edit(host, &format!("line{line}"), &format!("sed -i {line}s/^/x/ f")));
        let applies = names.map(|line| host.subjail(["apply", &format!("line{line}")]).spawn());
        for apply in applies {
            apply.wait().exits(0);
        }
        host.sh("grep -c x f").ok().stdout_is("5\n");
    });
}

#[test]
fn from_builds_on_other_runs_and_carries_their_changes() {
    as_user(|host| {
        host.write("f", "old\n");
        edit(host, "one", "echo one > f; echo x > temporary");
        edit(host, "two", "echo two > g");
        host.jailed(&["--from", "one", "--from", "two"], "cat f g").ok().stdout_is("one\ntwo\n");
        host.jailed(&["-w", "--name", "next", "--from", "one"], "echo next > f; rm temporary").ok();
        for applies in [
            "subjail apply next",
            "subjail apply one next",
            "subjail apply one; subjail apply next",
        ] {
            host.sh(format!("set -e; {applies}; ls; cat f")).ok().stdout_is("f\nnext\n");
            assert_eq!(host.report("one")["state"], "applied");
            host.subjail(["undo"]).ok();
        }
        edit(host, "rival", "echo rival > g");
        host.jailed(&["--from", "two", "--from", "rival"], "true").exits(125).stderr_has("`g`");
    });
}

#[test]
fn a_second_root_is_staged_and_discard_drops_a_run() {
    as_user(|host| {
        let script = "echo a > a; echo b > /srv/outside/b";
        host.jailed(&["-w", "--write", "/srv/outside", "--discard"], script).ok();
        host.subjail(["list"]).ok().stdout_is("");
        host.jailed(&["-w", "--write", "/srv/outside"], script).ok();
        assert!(!host.exists("/srv/outside/b"));
        host.sh("subjail apply && cat a /srv/outside/b").ok().stdout_is("a\nb\n");
    });
}

#[test]
fn run_apply_exits_125_when_the_changes_are_held_back() {
    as_user(|host| {
        host.jailed(&["-w", "--apply"], "echo x > .envrc")
            .exits(125)
            .stderr_has("--allow-sensitive");
        assert!(!host.exists(".envrc"));
    });
}

#[test]
fn a_check_does_not_see_a_hidden_name_that_is_not_utf8() {
    as_user(|host| {
        host.sh(r"echo made-up-secret > $(printf 'k\377.key')").ok();
        host.sh("cat *.key").ok().stdout_has("made-up-secret");
        host.jailed(&["-w", "--hide", "./*.key"], "touch f").ok();
        host.subjail(["apply", "--verify", "cat *.key; test -e f"]).ok().lacks("made-up-secret");
    });
}

#[test]
fn an_edited_file_keeps_its_extended_attributes() {
    as_user(|host| {
        let file = host.write("tagged", "old\n");
        rustix::fs::setxattr(&file, "user.tag", b"red", rustix::fs::XattrFlags::empty()).unwrap();
        let tag = || {
            let mut value = [0; 3];
            rustix::fs::getxattr(&file, "user.tag", &mut value).map(|_| value)
        };
        host.jailed(&["-w", "--apply"], "echo new > tagged").ok();
        assert_eq!((&*host.read("tagged"), tag()), ("new\n", Ok(*b"red")));
        host.subjail(["undo"]).ok();
        assert_eq!((&*host.read("tagged"), tag()), ("old\n", Ok(*b"red")));
    });
}
