//! Launches from a live launcher: this program, through the Rust library.

use std::thread;
use std::time::{Duration, Instant};

use subjail::{Launcher, Request, Stdio};

use crate::measure::{Bench, side, time};
use crate::{fixtures, peers};

const LAUNCHES_PER_THREAD: u32 = 50;

fn time_per_launch(threads: u32, launch: &(impl Fn() + Sync)) -> Duration {
    let start = Instant::now();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| (0..LAUNCHES_PER_THREAD).for_each(|_| launch()));
        }
    });
    start.elapsed() / (threads * LAUNCHES_PER_THREAD)
}

pub fn run(bench: &Bench) {
    let host = &bench.host;
    fixtures::repository(host, 500);
    let launcher = Launcher::new().unwrap();
    let mut request = Request::new(["/bin/true"]).unwrap();
    (request.cwd, request.environment) = (host.workspace().into(), host.environment());
    let library = || {
        let report = launcher.run(request.clone(), Stdio::default()).unwrap();
        assert_eq!(report.exit_code, Some(0));
    };
    let bwrap = peers::bwrap(host).arg("/bin/true");
    for threads in [1, 4] {
        bench.compare(
            &format!("time per launch, {threads} at once"),
            5,
            [
                side("Launcher::run", || time_per_launch(threads, &library)),
                side("bubblewrap", || time_per_launch(threads, &|| _ = time(&bwrap))),
            ],
        );
    }
}
