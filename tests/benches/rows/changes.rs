//! Many or large changes: diff and apply beside git's, their growth, and their memory.

use std::time::Duration;

use subjail_tests::TestHost;

use crate::fixtures;
use crate::measure::{Bench, command, peak_memory, print_memory, print_times, side, time};

const EDIT_ALL: &str =
    r#"find src -type f -exec sh -c 'for f; do echo edit >> "$f"; done' sh {} +"#;

pub fn run(bench: &Bench) {
    beside_git(bench);
    growth(bench);
    bulk(bench);
}

fn beside_git(bench: &Bench) {
    let (ours, gits) = (&bench.host, &bench.host.with_workspace("../git"));
    let files = bench.scaled(10_000);
    for host in [ours, gits] {
        fixtures::repository(host, files);
    }
    ours.jailed(&["-w", "--name", "all"], EDIT_ALL).ok();
    gits.sh(format!("{EDIT_ALL} && git diff > ../patch")).ok();
    bench.settle();
    bench.compare(
        &format!("diff of {files} changed files"),
        5,
        [command("subjail", ours.subjail(["diff"])), command("git", gits.sh("git diff"))],
    );

    ours.subjail(["discard", "all"]).ok();
    let apply = |host: &TestHost, prepare: &subjail_tests::Cmd, apply: &str| {
        prepare.clone().ok();
        bench.settle();
        time(&host.sh(apply))
    };
    bench.compare(
        &format!("apply of {files} changed files"),
        3,
        [
            side("subjail", || apply(ours, &ours.jailed(&["-w"], EDIT_ALL), "subjail apply")),
            side("git", || apply(gits, &gits.sh("git checkout -q ."), "git apply ../patch")),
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
