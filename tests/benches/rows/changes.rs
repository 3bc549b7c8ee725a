//! Many or large changes: diff and apply beside git's, their growth, and their memory.

use std::fmt::Display;
use std::time::Duration;

use subjail_tests::{TestHost, wait_until};

use crate::fixtures;
use crate::measure::{Bench, command, peak_memory, print_memory, print_times, side, time};

const EDIT_ALL: &str =
    r#"find src -type f -exec sh -c 'for f; do echo edit >> "$f"; done' sh {} +"#;
const SHAPES: [(&str, &str); 3] =
    [("changed files", EDIT_ALL), ("new files", "cp -r src copy"), ("deleted files", "rm -r src")];

pub fn run(bench: &Bench) {
    let files = bench.scaled(10_000);
    diff_beside_git(bench, files);
    for (index, (title, script)) in SHAPES.into_iter().enumerate() {
        let title = format!("apply of {files} {title}");
        apply_beside_git(bench, &title, twins(bench, index, files), script);
    }
    growth(bench);
    bulk(bench);
}

/// Two equal repositories, one for each side.
fn twins(bench: &Bench, name: impl Display, files: usize) -> [TestHost; 2] {
    ["subjail", "git"].map(|side| {
        let host = bench.host.with_workspace(format!("../{side}-{name}"));
        fixtures::repository(&host, files);
        host
    })
}

/// Neither side is to pay for what the other left to do.
fn wait_for_quiet(bench: &Bench) {
    let trash = bench.host.store().join("trash");
    wait_until("the trash is empty", || trash.read_dir().unwrap().next().is_none());
    bench.settle();
}

fn diff_beside_git(bench: &Bench, files: usize) {
    let [ours, gits] = twins(bench, "diff", files);
    ours.jailed(&["-w"], EDIT_ALL).ok();
    gits.sh(EDIT_ALL).ok();
    wait_for_quiet(bench);
    bench.compare(
        &format!("diff of {files} changed files"),
        5,
        [command("subjail", ours.subjail(["diff"])), command("git", gits.sh("git diff"))],
    );
}

fn apply_beside_git(bench: &Bench, title: &str, [ours, gits]: [TestHost; 2], script: &str) {
    ours.jailed(&["-w"], script).ok();
    ours.sh("subjail diff > ../patch").ok();
    let sample = |host: &TestHost, apply: &str, undo: &str| {
        wait_for_quiet(bench);
        let time = time(&host.sh(apply));
        host.sh(undo).ok();
        time
    };
    bench.compare(
        title,
        3,
        [
            side("subjail", || sample(&ours, "subjail apply", "subjail undo")),
            side("git", || sample(&gits, "git apply ../patch", "git apply -R ../patch")),
        ],
    );
}

fn growth(bench: &Bench) {
    let times = [1000, 10_000, 100_000].map(|files| bench.scaled(files)).map(|files| {
        let host = bench.host.with_workspace(format!("../growth-{files}"));
        let add = format!(
            "for d in $(seq {}); do mkdir $d; for f in $(seq 100); do echo $d $f > $d/$f; done; done",
            files / 100
        );
        bench.settle();
        let steps = [host.jailed(&["-w"], add), host.subjail(["diff"]), host.subjail(["apply"])];
        (format!("{files} files"), steps.iter().map(time).sum::<Duration>())
    });
    print_times(
        "run, diff and apply of new files; once",
        times.iter().map(|(name, time)| (&**name, *time)),
    );
}

fn bulk(bench: &Bench) {
    let host = bench.host.with_workspace("../bulk");
    host.write(".gitignore", "/build\n");
    host.git_init();
    let (megabytes, files) = (bench.scaled(2000), bench.scaled(200_000));
    let large_file = format!("head -c {megabytes}MB /dev/zero > large");
    let build_folder =
        format!("mkdir build; (cd build && seq {files} | xargs touch); echo edit > small");
    for (title, script) in [
        (format!("a file of {megabytes} MB"), large_file),
        (format!("an ignored folder of {files} files"), build_folder),
    ] {
        let steps = [
            ("run", host.jailed(&["-w"], script)),
            ("diff", host.subjail(["diff"])),
            ("apply", host.subjail(["apply"])),
        ];
        print_memory(
            &format!("peak memory with {title}"),
            steps.map(|(name, step)| (name, peak_memory(&step))),
        );
    }
}
