//! A launch, `list` and `show` with 10,000 stored runs.

use std::thread;

use crate::measure::{Bench, command, time};
use crate::{fixtures, peers};

pub fn run(bench: &Bench) {
    let full = &bench.host;
    let empty = full.with_env("SUBJAIL_HOME", full.path("../empty-store"));
    fixtures::repository(full, 500);
    let runs = bench.scaled(10_000);
    // Each has a change, so that the store must keep it.
    let edit = full.jailed(&["-w"], "echo edit > new");
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..runs / 4).for_each(|_| _ = time(&edit)));
        }
    });
    full.jailed(&["-w", "--name", "wanted"], "echo edit > new").ok();
    bench.settle();

    let launch = |host| peers::subjail(host, &["-w"]).arg("/bin/true");
    bench.compare(
        "a launch",
        200,
        [
            command(format!("{runs} stored runs"), launch(full)),
            command("an empty store", launch(&empty)),
        ],
    );
    let reading = ["list", "list --json", "show", "show wanted"];
    let reading = reading.map(|words| command(words, full.subjail(words.split(' '))));
    bench.compare(&format!("with {runs} stored runs"), 10, reading);
}
