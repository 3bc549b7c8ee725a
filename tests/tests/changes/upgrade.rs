//! A store that subjail 0.1.0 wrote opens whole. `tests/fixtures/store-1.sh` tells what it holds.

use subjail_tests::{TestHost, as_user};

fn unpack(host: &TestHost) {
    let fixture = host.checkout().join("tests/fixtures/store-1.tar.gz");
    host.sh("rm -rf ~/.local ~/project/* ~/project/.[gs]*; tar -C ~ --xattrs -xzf $0")
        .arg(fixture)
        .ok();
    host.write("~/.gitconfig", "[user]\nname = Tester\nemail = tester@example.test\n");
    assert_eq!(host.read(host.store().join("format")), "1\n");
}

fn check_listing(host: &TestHost) {
    let runs = host.subjail(["list", "--json"]).ok().json();
    let line =
        |run: &serde_json::Value| format!("{} {} {}", run["name"], run["state"], run["changed"]);
    let lines: Vec<_> = runs.as_array().unwrap().iter().map(line).collect();
    assert_eq!(
        lines.join(", ").replace('"', ""),
        "look clean 0, logged clean 0, files pending 5, sequel pending 5, commits pending 1, \
         build pending 1, landed applied 1, half pending 1, agent pending 1, torn pending 2, \
         killed pending 1"
    );
}

#[test]
fn old_runs_are_listed_and_a_killed_apply_is_rolled_back() {
    as_user(|host| {
        unpack(host);
        assert!(host.read("torn-a").ends_with("run\n"));
        check_listing(host);
        host.sh("git status --short").ok().stdout_is(" M half-a\n M landed\n");
        assert_eq!(host.report("look")["exit_code"], 0);
        host.subjail(["logs", "logged"]).ok().stdout_is("printed\n");
        host.subjail(["diff", "half"]).ok().stdout_has("half-b").lacks("half-a");
        host.jailed(&["--name", "files"], "true").exits(125).stderr_has("is taken");
    });
}

#[test]
fn old_changes_commits_and_undo_data_are_all_usable() {
    as_user(|host| {
        unpack(host);
        host.sh("subjail gc --older-than 100y; sed -i 9s/.*/host/ edited").ok();
        host.sh("subjail undo landed && subjail undo half && git status --short")
            .ok()
            .stdout_is(" M edited\n");
        let from = ["-w", "--discard", "--from", "commits", "--from", "build"];
        host.jailed(&from, "git log -1 --format=%s; cat build/app")
            .ok()
            .stdout_is("From the jail\nbinary\n");

        host.sh("subjail apply sequel commits landed half agent torn killed --allow-torn").ok();
        host.sh("subjail apply build --ignored --allow-torn").ok();
        let files = "sed -n '1p;9p' link; tail -qn1 moved committed half-? torn-? by-* build/app";
        host.sh(format!("{files}; wc -c < large; git log -1 --format=%s refs/subjail/commits"))
            .ok()
            .stdout_is("run\nhost\nmore\nmore\nrun\nrun\nrun\nrun\nremembered\nx\nbinary\n307200\nFrom the jail\n");
        assert!(!host.exists("deleted") && !host.exists("renamed"));
        host.subjail(["list", "--state", "pending"]).ok().stdout_is("");
    });
}

#[test]
fn an_old_session_goes_on_with_its_conversation_and_its_changes() {
    as_user(|host| {
        unpack(host);
        let (host, model) = host.with_codex();
        let task = "RUN: cat by-agent\nSAY: {output}";
        host.subjail(["codex", "resume", "-w", "--text", "-s", "agent", "-t", task])
            .ok()
            .stdout_has("remembered");
        assert!(
            String::from_utf8_lossy(&model.requests().last().unwrap().body)
                .contains("echo remembered")
        );
    });
}

#[test]
fn an_upgrade_that_is_killed_at_any_write_loses_nothing() {
    as_user(|host| {
        let mut kills = 0;
        for call in ["write", "fdatasync", "renameat2", "unlinkat"] {
            for turn in 1.. {
                unpack(host);
                let command = host.subjail(["show", "look"]);
                if !super::crash::inject(host, command, call, "signal=KILL", turn) {
                    break;
                }
                check_listing(host);
                host.sh("git status --short").ok().stdout_is(" M half-a\n M landed\n");
                kills += 1;
            }
        }
        assert!(kills > 8, "only {kills} kills struck");
    });
}
