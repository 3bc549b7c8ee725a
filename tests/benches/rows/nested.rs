//! A launch from inside a jail, and how it grows with the parent's changes.

use std::time::Duration;

use subjail_tests::Cmd;

use crate::measure::{Bench, side};
use crate::{fixtures, peers};

/// Runs `prepare`, then prints the microseconds that each of `launches` runs took on average.
fn timed_loop(shell: Cmd, prepare: &str, launch: &str, launches: u32) -> Duration {
    let script = format!(
        "set -e; {prepare}
         start=${{EPOCHREALTIME/./}}
         for _ in {{1..{launches}}}; do {launch} /bin/true; done
         echo $((${{EPOCHREALTIME/./}} - start))"
    );
    let microseconds = shell.args(["bash", "-c", &script]).ok().stdout.trim().parse().unwrap();
    Duration::from_micros(microseconds) / launches
}

pub fn run(bench: &Bench) {
    let host = &bench.host;
    fixtures::repository(host, 500);
    let unjailed = || host.command("env", [""; 0]);
    let nested = |changes: usize, launches| {
        let prepare = format!("mkdir new; for n in {{1..{changes}}}; do echo $n > new/$n; done");
        side(format!("nested, parent has {changes} changes"), move || {
            let parent = peers::subjail(host, &["-w", "--discard"]);
            timed_loop(parent, &prepare, "subjail run --", launches)
        })
    };
    bench.compare(
        "one launch in a shell's loop",
        10,
        [
            nested(1, 30),
            side("top level", || timed_loop(unjailed(), "", "subjail run --", 30)),
            side("bubblewrap", || timed_loop(unjailed(), "", peers::BWRAP, 30)),
        ],
    );
    bench.compare("by the parent's changes", 3, [1, 100, 1000].map(|changes| nested(changes, 3)));
}
