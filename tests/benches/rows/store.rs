//! A launch, `diff`, `apply`, `list` and `show` among 100,000 stored runs.

use subjail_tests::TestHost;

use crate::measure::{Bench, command, peak_memory, print_memory, side, time};
use crate::{fixtures, peers};

pub fn run(bench: &Bench) {
    let full = &bench.host;
    let empty = full.with_env("SUBJAIL_HOME", full.path("../empty-store"));
    fixtures::repository(full, 500);
    let runs = bench.scaled(100_000);
    full.jailed(&[], "true").ok();
    full.repeat_last_run(runs / 2);
    full.jailed(&["-w"], "echo edit > pending").ok();
    full.repeat_last_run(runs / 2);
    for host in [full, &empty] {
        host.jailed(&["-w", "--name", "wanted"], "echo edit > new").ok();
        host.subjail(["show"]).ok();
    }
    bench.settle();

    let stores = [("an empty store".to_owned(), &empty), (format!("{runs} stored runs"), full)];
    let launch = |host| peers::subjail(host, &["-w"]).arg("/bin/true");
    bench.compare("a launch", 200, stores.clone().map(|(name, host)| command(name, launch(host))));
    let diff = |(name, host): (_, &TestHost)| command(name, host.subjail(["diff", "wanted"]));
    bench.compare("diff", 50, stores.clone().map(diff));
    let apply = stores.map(|(name, host)| {
        side(name, move || {
            (time(&host.subjail(["apply", "wanted"])), time(&host.subjail(["undo"]))).0
        })
    });
    bench.compare("apply", 50, apply);
    let peaks =
        ["diff", "apply", "undo"].map(|word| (word, peak_memory(&full.subjail([word, "wanted"]))));
    print_memory(&format!("peak memory with {runs} stored runs"), peaks);
    let reading = ["show", "list", "list --json"];
    let reading = reading.map(|words| command(words, full.subjail(words.split(' '))));
    bench.compare(&format!("with {runs} stored runs"), 10, reading);
}
