//! A wrapped Codex that commits moves its launcher's branches, and never the user's.

use serde_json::Value;
use subjail_tests::{Cmd, Output, TestHost, as_user, wait_until};

/// `script` as a launcher, in which `child COMMAND` has Codex run a command.
fn launcher(host: &TestHost, script: &str) -> Cmd {
    let child = r#"child() { codex exec --full-auto "RUN: $1" "${@:2}" </dev/null >/dev/null; }"#;
    let wrap = ["wrap", "-w", "--name", "launcher", "--report", "/tmp/report.json", "--"];
    host.subjail(wrap).args(["bash", "-ec", &format!("{child}\n{script}")])
}

#[test]
fn the_launchers_branch_and_index_follow_and_the_users_stay() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.write("gone", "old\n");
        host.git_init();
        let users = "git rev-parse HEAD; git status --short; git for-each-ref";
        let before = host.sh(users).ok().stdout;
        let script = r#"
            touch staged; git add staged
            child 'touch "é 1" loose; git rm -q gone; git add "é 1"; git commit -qm one "é 1" gone'
            child 'touch two; git add two; git commit -qm two two'
            git log -2 --format=%s; git status --short; git for-each-ref refs/subjail"#;
        let output = launcher(&host, script).ok();
        output.stdout_is("two\none\nA  staged\n?? loose\n").lacks("commits are kept");
        host.sh(users).ok().stdout_is(&before);

        let report: Value = serde_json::from_str(&host.read("/tmp/report.json")).unwrap();
        assert_eq!(report["commits"][0]["count"], 2);
        host.subjail(["list"]).ok().stdout_has(" codex exec ");
        host.subjail(["apply"]).ok();
        host.sh("git log -2 --format=%s refs/subjail/launcher").ok().stdout_is("two\none\n");
    });
}

#[test]
fn a_commit_lands_on_the_branch_that_it_was_made_on() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.git_init();
        let script = r#"
            commit() { echo "touch $1; git add $1; git commit -qm $1"; }
            state() { echo $(git branch --show-current) $(git log -1 --format=%s) $(git status -s); }
            git checkout -qb base; git commit -q --allow-empty -m start
            child "git checkout -qb aside; $(commit a); git checkout -q base"
            state; git log -1 --format=%s aside
            child "git checkout -qb fix; $(commit b)"; state
            git checkout -q --detach
            child "$(commit c)"; state
            git worktree add -q -b job tree
            child "$(commit d)" -C tree; cd tree; state
            child "git checkout -qb next; $(commit e)"; state"#;
        launcher(&host, script).ok().stdout_is("base start\na\nfix b\nc\njob d\nnext e\n");
    });
}

#[test]
fn a_first_commit_starts_the_branch() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.git_init();
        let script = "git checkout -q --orphan fresh
            child 'touch n; git add n; git commit -qm first'; git log --format=%s; git status -s";
        launcher(&host, script).ok().stdout_is("first\n");
    });
}

/// Runs `meanwhile` in the launcher, between its child's two commits and that child's exit.
fn race(host: &TestHost, meanwhile: &str) -> Output {
    let (host, model) = host.with_codex();
    host.git_init();
    let script = format!(
        "git commit -q --allow-empty -m start
        child 'for n in a b; do touch $n; git add $n; git commit -qm $n; done\nHOLD: a' &
        read -r; {meanwhile}; echo moved; wait $!
        git log -3 --format=%s --name-only | xargs; git status -s
        git for-each-ref --format='%(subject)' refs/subjail"
    );
    let mut launcher = launcher(&host, &script).spawn();
    wait_until("the child has committed", || model.held("a") == 1);
    launcher.send("\n");
    launcher.wait_for_stdout("moved");
    model.release("a");
    launcher.wait()
}

#[test]
fn commits_go_after_those_that_another_child_made_meanwhile() {
    as_user(|host| {
        let output = race(host, "child 'touch c; git add c; git commit -qm other'");
        output.exits(0).stdout_is("moved\nb b a a other c\n").lacks("commits are kept");
    });
}

#[test]
fn a_branch_that_was_rewritten_meanwhile_stays_and_the_commits_are_kept() {
    as_user(|host| {
        let output = race(host, "git commit -q --amend --allow-empty -m rewritten");
        assert!(output.exits(0).stdout.starts_with("moved\nrewritten"), "{output}");
        output.stdout_has("\n?? a\n?? b\nb\n").stderr_has("commits are kept at `refs/subjail/");
    });
}

#[test]
fn a_submodules_branch_follows_too() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.git_init();
        let add = "git clone -q . /tmp/lib && git -c protocol.file.allow=always submodule -q add /tmp/lib";
        host.sh(format!("{add} && git commit -qm lib")).ok();
        let script =
            "child 'cd lib; touch n; git add n; git commit -qm in; cd ..; git commit -qam out'
            git log -1 --format=%s; git -C lib log -1 --format=%s; git status -s";
        launcher(&host, script).ok().stdout_is("out\nin\n");
    });
}

#[test]
fn a_landing_waits_for_the_launchers_own_use_of_the_index() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.git_init();
        let script = r#"
            (until git log -1 --format=%s | grep -q one; do sleep 0.05; done; sleep 0.3; rm .git/index.lock) &
            touch .git/index.lock
            child 'rm .git/index.lock; touch one; git add one; git commit -qm one'
            wait; git status --short"#;
        launcher(&host, script).ok().stdout_is("").lacks("commits are kept");
    });
}

#[test]
fn a_branch_follows_a_child_that_moves_it_without_committing() {
    as_user(|host| {
        let (host, _model) = host.with_codex();
        host.git_init();
        let script = r#"
            state() { echo $(git branch --show-current) $(git log -1 --format=%s) $(git status -s); }
            git checkout -qb base; git commit -q --allow-empty -m start
            git checkout -qb feat; touch z; git add z; git commit -qm feature; git checkout -q base
            child 'git merge feat'; state
            child 'git reset --hard HEAD~'; state
            child 'git checkout -b fresh'; state"#;
        launcher(&host, script).ok().stdout_is("base feature\nbase start\nfresh start\n");
    });
}
