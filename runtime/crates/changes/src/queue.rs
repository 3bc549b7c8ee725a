//! Works through jobs that can add more jobs, on several threads once that pays.

use std::io;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use subjail_base::threads::lock;

/// Work that ends within this time starts no thread.
const ALONE_FOR: Duration = Duration::from_millis(1);
const MAX_THREADS: usize = 8;

struct State<T> {
    waiting: Vec<T>,
    busy: usize,
    sleeping: usize,
    failure: Option<io::Error>,
}

/// Calls `work` on each job, and on each that it pushes. Stops at the first error.
pub(crate) fn drain<T: Send>(
    mut jobs: Vec<T>,
    work: impl Fn(T, &mut Vec<T>) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let began = Instant::now();
    while jobs.len() < 2 || began.elapsed() < ALONE_FOR {
        let Some(job) = jobs.pop() else { return Ok(()) };
        work(job, &mut jobs)?;
    }
    let state = Mutex::new(State { waiting: jobs, busy: 0, sleeping: 0, failure: None });
    let has_news = Condvar::new();
    let serve = || {
        let (mut shared, mut added) = (lock(&state), Vec::new());
        while shared.failure.is_none() && (shared.busy > 0 || !shared.waiting.is_empty()) {
            let Some(job) = shared.waiting.pop() else {
                shared.sleeping += 1;
                shared = has_news.wait(shared).unwrap_or_else(PoisonError::into_inner);
                shared.sleeping -= 1;
                continue;
            };
            shared.busy += 1;
            drop(shared);
            let done = work(job, &mut added);
            shared = lock(&state);
            shared.busy -= 1;
            shared.waiting.append(&mut added);
            shared.failure = shared.failure.take().or(done.err());
            if shared.sleeping > 0 {
                has_news.notify_all();
            }
        }
    };
    let cores = rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count() as usize);
    thread::scope(|scope| {
        for _ in 1..cores.min(MAX_THREADS) {
            // The others take the share of a thread that cannot start.
            let _ = thread::Builder::new().spawn_scoped(scope, serve);
        }
        serve();
    });
    lock(&state).failure.take().map_or(Ok(()), Err)
}
