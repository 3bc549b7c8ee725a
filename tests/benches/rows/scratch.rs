//! A scratch copy, one edit, its diff and its apply, by the size of the repository.

use subjail_tests::TestHost;

use crate::fixtures;
use crate::measure::{Bench, Side, side, time};

fn cycle(host: &TestHost, files: usize) -> Side<'_> {
    let edit = host.jailed(&["-w"], "echo edit >> src/0/0/0.txt");
    let steps = [edit, host.subjail(["diff"]), host.subjail(["apply"])];
    side(format!("subjail, {files} files"), move || steps.iter().map(time).sum())
}

pub fn run(bench: &Bench) {
    let (small, large) = (&bench.host, &bench.host.with_workspace("../large"));
    let files = bench.scaled(50_000);
    fixtures::repository(small, 500);
    fixtures::repository(large, files);
    bench.settle();
    bench.compare("run, diff and apply", 50, [cycle(small, 500), cycle(large, files)]);

    let worktree = side("git worktree add", || {
        let time = time(&large.sh("git worktree add --detach ../copy"));
        large.sh("git worktree remove --force ../copy").ok();
        bench.settle();
        time
    });
    bench.compare("beside a worktree", 3, [cycle(large, files), worktree]);
}
