//! Commands in a jail that stays open, and what such a jail holds while it waits.

use std::time::Duration;
use std::{fs, thread};

use subjail_tests::{Cmd, Process, TestHost};

use crate::measure::{Bench, command, memory, print_memory, side, time};
use crate::{fixtures, peers};

const ORDINARY: [&[&str]; 3] =
    [&["git", "status"], &["rg", "--count", "of file 7$", "."], &["cat", "src/0/0/0.txt"]];

fn open(host: &TestHost) -> Cmd {
    host.subjail(["open", "-w", "--name", "bench"])
}

fn exec(host: &TestHost) -> Cmd {
    host.subjail(["exec", "bench", "--"])
}

fn stop(host: &TestHost) -> Cmd {
    host.subjail(["stop", "bench"])
}

fn twenty_commands(jail: &Cmd) -> Duration {
    ORDINARY.iter().cycle().take(20).map(|words| time(&jail.clone().args(*words))).sum()
}

/// What the keeper and its jail hold together.
#[derive(Debug, Default)]
struct Footprint {
    processes: usize,
    threads: usize,
    descriptors: usize,
    proportional_bytes: u64,
    anonymous_bytes: u64,
    cpu_time: Duration,
}

fn footprint(host: &TestHost) -> Footprint {
    let mut sum = Footprint::default();
    // The workspace's watcher is no part of it, and leaves by itself.
    let is_jails = |process: &&Process| process.command.ends_with("--name bench");
    for pid in host.processes().iter().filter(is_jails).map(|process| process.pid) {
        let entries =
            |what| fs::read_dir(format!("/proc/{pid}/{what}")).into_iter().flatten().flatten();
        sum.processes += 1;
        sum.descriptors += entries("fd").count();
        // A process that guards its memory shows only its `status`.
        let anonymous = memory(pid, "status", "RssAnon:");
        sum.anonymous_bytes += anonymous;
        sum.proportional_bytes += memory(pid, "smaps_rollup", "Pss:").max(anonymous);
        for thread in entries("task") {
            let times = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
            let nanoseconds = times.split(' ').next().and_then(|it| it.parse().ok());
            sum.threads += 1;
            sum.cpu_time += Duration::from_nanos(nanoseconds.unwrap_or(0));
        }
    }
    sum
}

fn at_rest(host: &TestHost) -> Footprint {
    thread::sleep(Duration::from_secs(3));
    footprint(host)
}

pub fn run(bench: &Bench) {
    let host = &bench.host;
    fixtures::repository(host, 5000);
    bench.settle();
    let workspace = host.workspace();
    let direct = peers::bwrap(host).arg("--bind").args([workspace, workspace]);
    bench.compare(
        "twenty commands in 5,000 files",
        20,
        [
            side("subjail open, exec and stop", || {
                time(&open(host)) + twenty_commands(&exec(host)) + time(&stop(host))
            }),
            side("bubblewrap, writing directly", || twenty_commands(&direct)),
            side("subjail run for each", || twenty_commands(&peers::subjail(host, &["-w"]))),
        ],
    );

    open(host).ok();
    let once = exec(host).arg("/bin/true");
    bench.compare(
        "/bin/true",
        500,
        [
            command("subjail exec", once.clone()),
            command("bubblewrap", peers::bwrap(host).arg("/bin/true")),
        ],
    );

    let (before, idle) = (at_rest(host), Duration::from_secs(bench.scaled(30) as u64));
    assert!(before.processes > 0, "the jail was not found");
    thread::sleep(idle);
    let used = footprint(host).cpu_time.saturating_sub(before.cpu_time);
    let sizes = [
        ("proportional", before.proportional_bytes),
        ("anonymous, summed", before.anonymous_bytes),
    ];
    print_memory("memory of an idle jail and its keeper", sizes);
    println!("processor time in {idle:?} of idleness: {used:.1?}");

    let commands = bench.scaled(10_000);
    (0..commands).for_each(|_| _ = time(&once));
    let after = at_rest(host);
    let sizes = [("before", before.anonymous_bytes), ("after", after.anonymous_bytes)];
    print_memory(&format!("anonymous memory around {commands} commands"), sizes);
    let counts = |it: &Footprint| (it.processes, it.threads, it.descriptors);
    assert_eq!(counts(&before), counts(&after), "processes, threads or descriptors leaked");
    stop(host).ok();
}
