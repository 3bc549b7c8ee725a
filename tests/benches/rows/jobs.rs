//! Whole jobs beside what a user would do without subjail: a worktree and `codex exec` for each fixer.

use std::time::Duration;

use subjail_tests::TestHost;

use crate::measure::{Bench, command, print_times, side, time};
use crate::{fixtures, peers};

const FIXERS: usize = 6;

const SIDES: [&str; 2] = ["subjail codex run --apply", "worktrees, codex exec, git merge"];

/// Gives a function that times six fixers and the merge of their work, on one of the [`SIDES`].
/// `task` gives each fixer's commands.
fn fixers(bench: &Bench, host: &TestHost, task: fn(usize) -> String) -> impl Fn(usize) -> Duration {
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
    let commands = [jailed, worktrees];
    move |side| {
        let took = time(&commands[side]);
        // Off the clock: every fixer's edit must have landed, and the project is put back.
        let changed = host.sh(format!("git diff --name-only {start}")).ok().stdout;
        assert_eq!(changed.lines().count(), FIXERS, "{changed}");
        let tidy = "rm -rf ../fix?; git worktree prune; git branch --list 'fix?' | xargs -r git branch -qD";
        host.sh(format!("git reset -q --hard {start}; {tidy}")).ok();
        bench.settle();
        took
    }
}

/// Each fixer edits hexyl and runs its tests, in a checkout that its user has built before.
pub fn run_on_a_real_project(bench: &Bench) {
    let (host, model) = bench.host.with_codex();
    model.stop_recording();
    let copy = r#"set -e; cp -r "$0"/project/. .; cp -r "$0"/vendor ~/.cargo/registry/
        printf '[source]\ncrates-io.replace-with = "local"\nlocal.directory = "%s"\n' \
            ~/.cargo/registry/vendor >> ~/.cargo/config.toml
        echo /target > .gitignore; mkdir notes; for n in 0 1 2 3 4 5; do touch notes/$n; done"#;
    host.sh(copy).arg(host.tools().join("peers/hexyl")).ok();
    // As rustup leaves it. Plain Codex's login shell finds cargo this way.
    host.write("~/.profile", "PATH=$HOME/.cargo/bin:$PATH\n");
    host.git_init();
    host.sh("cargo test").ok();
    // The edit that lands comes last, so that it shows that the tests passed.
    let sample = fixers(bench, &host, |number| {
        format!("touch src/lib.rs && cargo test --quiet && echo passed >> notes/{number}")
    });
    let title = "six fixers that each build and test hexyl, merged; one sample";
    print_times(title, [0, 1].map(|side| (SIDES[side], sample(side))));
}

pub fn run(bench: &Bench) {
    let (host, model) = bench.host.with_codex();
    model.stop_recording();
    fixtures::repository(&host, 5000);
    let sample = &fixers(bench, &host, |number| format!("echo edit >> src/0/0/{number}.txt"));
    let sides = [0, 1].map(|index| side(SIDES[index], move || sample(index)));
    bench.compare("six fixers in 5,000 files, merged", 5, sides);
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
