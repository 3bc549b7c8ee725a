//! What it costs to watch the limits of a jail with 50 processes.

use std::thread;
use std::time::Duration;

use subjail_tests::TestHost;

use crate::measure::{Bench, print};

fn processor_time_of_subjail(host: &TestHost) -> Duration {
    let ours = host.processes().into_iter().filter(|process| process.command.contains("subjail"));
    let threads = ours.flat_map(|ours| procfs::process::Process::new(ours.pid)?.tasks()).flatten();
    Duration::from_nanos(
        threads.map(|task| task.unwrap().schedstat().unwrap().sum_exec_runtime).sum(),
    )
}

pub fn run(bench: &Bench) {
    let host = &bench.host;
    let limits = ["-w", "--memory", "1G", "--cpu-time", "1m", "--disk", "1G", "--processes", "200"];
    let script = "for n in $(seq 50); do sleep 1000 & done; echo ready; read line";
    let jail = host.jailed(&limits, script).spawn();
    jail.wait_for_stdout("ready");
    let (before, span) = (processor_time_of_subjail(host), bench.scaled(5) as u64);
    thread::sleep(Duration::from_secs(span));
    let used = processor_time_of_subjail(host) - before;
    jail.wait();
    let share = used.as_secs_f64() * 100.0 / span as f64;
    print("share of one core, with 50 idle processes", "%", [("launcher and PID 1", share)]);
}
