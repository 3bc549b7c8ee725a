//! 200 jails at once: the memory of each, and whether the last starts as fast as the first.

use std::io::Read;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use subjail_tests::Cmd;

use crate::measure::{Bench, median, memory_of_all, print_memory, print_times};
use crate::{fixtures, peers};

/// Starts a jail that waits for its stdin to end, and times it to its first output.
fn start(jail: &Cmd) -> (Child, Duration) {
    let mut command = jail.clone().args(["/bin/sh", "-c", "echo; read line || :"]).to_std();
    let start = Instant::now();
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    (child, start.elapsed())
}

pub fn run(bench: &Bench) {
    let host = &bench.host;
    fixtures::repository(host, 500);
    let count = bench.scaled(200);
    let jails = [("subjail", peers::subjail(host, &[])), ("bwrap", peers::bwrap(host))];
    let memory = jails.map(|(name, jail)| {
        let (children, times): (Vec<_>, Vec<_>) = (0..count).map(|_| start(&jail)).unzip();
        let (first, last) = (times[..count / 10].to_vec(), times[count - count / 10..].to_vec());
        print_times(
            &format!("{name}: a start among {count} jails"),
            [("the first tenth", median(first)), ("the last tenth", median(last))],
        );
        let total = memory_of_all(host, name, "smaps_rollup", "Pss:");
        for mut child in children {
            child.wait().unwrap();
        }
        (name, total / count as u64)
    });
    print_memory("proportional memory per jail, of its launcher and PID 1", memory);
}
