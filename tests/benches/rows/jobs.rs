//! Whole jobs beside what a user would do without subjail: a worktree and `codex exec` for each fixer.

use std::time::Duration;

use subjail_tests::TestHost;

use crate::measure::{Bench, command, side, time};
use crate::{fixtures, peers};

const FIXERS: usize = 6;

/// Times six fixers and the merge of their work. `task` gives each one's commands.
pub fn compare_fixers(bench: &Bench, host: &TestHost, title: &str, task: impl Fn(usize) -> String) {
    let tasks: Vec<_> = (0..FIXERS).map(|number| format!("RUN: {}", task(number))).collect();
    let each = tasks.iter().flat_map(|task| ["-t", task]);
    let jailed = host.subjail(["codex", "run", "-w", "--apply"]).args(each);
    let script = r#"set -e; codex=$0; n=0
        for task; do
            n=$((n + 1))
            git worktree add -q -b fix$n ../fix$n
            (cd ../fix$n && "$codex" exec -s workspace-write "$task" && git commit -qam fix) &
        done
        wait
        git merge -q --no-edit $(seq -f fix%g $n)"#;
    let worktrees = host.sh(script).arg(peers::native_codex(host)).args(&tasks);
    let start = host.sh("git rev-parse HEAD").ok().stdout.trim().to_owned();
    // Checks that every fixer's edit landed, and puts the project back, both off the clock.
    let finished = |took: Duration| {
        let changed = host.sh(format!("git diff --name-only {start}")).ok().stdout;
        assert_eq!(changed.lines().count(), FIXERS, "{changed}");
        let tidy = "rm -rf ../fix?; git worktree prune; git branch --list 'fix?' | xargs -r git branch -qD";
        host.sh(format!("git reset -q --hard {start}; {tidy}")).ok();
        bench.settle();
        took
    };
    bench.compare(
        title,
        5,
        [
            side("subjail codex run --apply", || finished(time(&jailed))),
            side("worktrees, codex exec, git merge", || finished(time(&worktrees))),
        ],
    );
}

pub fn run(bench: &Bench) {
    let (host, model) = bench.host.with_codex();
    model.stop_recording();
    fixtures::repository(&host, 5000);
    compare_fixers(bench, &host, "six fixers in 5,000 files, merged", |number| {
        format!("echo edit >> src/0/0/{number}.txt")
    });
    bench.compare(
        "the first `git status` in 5,000 files, launch included",
        30,
        [
            command("subjail", peers::subjail(&host, &["-w"]).args(["git", "status"])),
            command(
                "codex sandbox",
                peers::codex_sandbox(&host, "workspace-write").args(["git", "status"]),
            ),
        ],
    );
}
