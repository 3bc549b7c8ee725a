//! What a fixed base costs, beside git's own ways, on a made-up repository and on a real one.

use std::time::Duration;

use subjail_tests::TestHost;

use crate::fixtures;
use crate::measure::{Bench, Side, command, median, print_memory, print_times, side, time};

/// Where `scripts/bench` puts the real checkout, in this repository.
const REAL: &str = "target/bench-checkout";
const SIBLINGS: usize = 6;

pub fn run(bench: &Bench) {
    let made_up = |name: &str, files| {
        let host = own_store(bench, name);
        fixtures::repository(&host, files);
        host
    };
    let (small, large) = (made_up("small", 500), made_up("large", bench.scaled(50_000)));
    let real = own_store(bench, "real");
    real.sh(r#"cp -r --no-preserve=ownership "$0"/. . && { test -e .git || git init -q; }"#)
        .arg(bench.host.checkout().join(REAL))
        .ok();
    for host in [&small, &large, &real] {
        host.sh("echo /bench-build >> .git/info/exclude; mkdir bench-build; seq 9 > edited").ok();
        host.sh("git add -A && git commit -qm bench && git gc -q").ok();
    }
    bench.settle();
    for (kind, host) in [("made-up", &large), ("real", &real)] {
        let files = host.sh("git ls-files | wc -l").ok().stdout;
        let name = format!("{} {kind} files", files.trim());
        first_launch(bench, host, &name);
        one_edit(bench, &small, host, &name);
        walk(bench, host, &name);
        siblings(host, &name);
    }
    after_a_build(bench, &small);
    resumes(bench, &small);
}

fn own_store(bench: &Bench, name: &str) -> TestHost {
    let host = bench.host.with_workspace(format!("../{name}/project"));
    host.with_env("SUBJAIL_HOME", host.workspace().with_file_name("store"))
}

fn first_launch(bench: &Bench, host: &TestHost, name: &str) {
    let afresh = |step: &'static str| {
        move || {
            host.sh("rm -rf ../store ../tree; git worktree prune").ok();
            bench.settle();
            time(&host.sh(step))
        }
    };
    let sides = [
        side("subjail", afresh("subjail run -w -- true")),
        side("git worktree add", afresh("git worktree add -q --detach ../tree")),
    ];
    bench.compare(&format!("the first launch in {name}"), 3, sides);
}

fn one_edit(bench: &Bench, small: &TestHost, host: &TestHost, name: &str) {
    let cycle = |name: &str, host: &TestHost| {
        let edit = host.jailed(&["-w"], "echo edit >> edited");
        let steps = [edit, host.subjail(["diff"]), host.subjail(["apply"])];
        side(name, move || steps.iter().map(time).sum())
    };
    let sides = [cycle("500 files", small), cycle(name, host)];
    bench.compare("a repeated run, diff and apply of one edit", 50, sides);
}

fn walk(bench: &Bench, host: &TestHost, name: &str) {
    let launch = host.subjail(["run", "-w", "--", "true"]);
    let sides = [
        command("git status", host.command("git", ["status"])),
        command("subjail, walking", launch.clone().env("SUBJAIL_NO_WATCHER", "1")),
        command("subjail, with its watcher", launch),
        command("git status in a jail", host.jailed(&["-w", "--discard"], "git status")),
    ];
    bench.compare(&format!("a launch in {name}"), 20, sides);
}

fn store_size(host: &TestHost) -> u64 {
    // What is hard-linked to the workspace takes no room of its own.
    let sizes = host.sh("du -sB1 . ../store | tail -1 | cut -f1").ok().stdout;
    sizes.trim().parse().unwrap()
}

fn siblings(host: &TestHost, name: &str) {
    let start = |count: usize| {
        let each = "subjail run -w -- sh -c 'head -c 1M /dev/urandom > new'";
        host.sh(format!("for i in $(seq {count}); do {each} & done; wait")).ok();
        store_size(host)
    };
    let sizes = [("one run", start(1)), ("six runs", start(SIBLINGS - 1))];
    print_memory(&format!("the store with runs that each wrote 1 MB, in {name}"), sizes);
}

fn after_a_build(bench: &Bench, host: &TestHost) {
    let (host, _model) = host.with_codex();
    let files = bench.scaled(50_000);
    let build = format!(
        "for d in $(seq {}); do mkdir bench-build/$d; \
         head -c 10000000 /dev/zero | split -b 20000 -a 3 - bench-build/$d/; done",
        files / 500
    );
    let title = |what: &str| format!("{what}, after a build of {} MB in {files} files", files / 50);
    let runs = [("plain", "true"), ("built", &*build)];
    for (run, script) in runs {
        let task = format!("RUN: {script}; echo {run} >> edited");
        host.subjail(["codex", "run", "-w", "--disk", "4G", "--name", run, "-t", &task]).ok();
        let built = host.report(run)["ignored_paths"][0]["bytes"].as_u64().unwrap_or(0);
        assert_eq!(built, if run == "built" { files as u64 * 20_000 } else { 0 });
    }
    bench.settle();
    let compare = |what: &str, rounds, script: &str| {
        let sides = runs.map(|(run, _)| command(run, host.sh(script).arg(run)));
        bench.compare(&title(what), rounds, sides);
    };
    compare("--from", 20, "subjail run -w --from $0 -- true");
    compare("--verify", 20, "subjail apply $0 --dry-run --verify true");
    compare("a resume", 10, "subjail codex resume -w -s $0 -t 'SAY: done'");
    let nested = |(run, script): (&'static str, &str)| -> Side {
        let timed = format!(
            "{script}; echo x >> edited; start=${{EPOCHREALTIME/./}}
             for _ in {{1..10}}; do subjail run -w -- true; done
             echo $(((${{EPOCHREALTIME/./}} - start) / 10))"
        );
        let parent =
            host.subjail(["run", "-w", "--discard", "--disk", "4G", "--", "bash", "-c", &timed]);
        side(run, move || Duration::from_micros(parent.clone().ok().stdout.trim().parse().unwrap()))
    };
    bench.compare(&title("a nested launch"), 3, runs.map(nested));
}

fn resumes(bench: &Bench, host: &TestHost) {
    let (host, model) = host.with_codex();
    model.stop_recording();
    let task = "RUN: date +%N >> edited; touch bench-build/$(date +%N)";
    host.subjail(["codex", "run", "-w", "--name", "chain", "-t", task]).ok();
    let resume = host.subjail(["codex", "resume", "-w", "-s", "chain", "-t", task]);
    let times: Vec<_> = (0..bench.scaled(100)).map(|_| time(&resume)).collect();
    let tenth = times.len() / 10;
    let ends =
        [("the first tenth", &times[..tenth]), ("the last tenth", &times[times.len() - tenth..])];
    let title = format!("a turn in a chain of {} resumes", times.len());
    print_times(&title, ends.map(|(name, times)| (name, median(times.to_vec()))));
}
