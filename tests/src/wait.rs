//! Waiting for conditions. The limits are generous, since only a failing test reaches them.

use std::time::{Duration, Instant};
use std::{env, thread};

/// `SUBJAIL_TEST_PATIENCE` seconds, or a minute.
fn patience() -> Duration {
    let seconds = env::var("SUBJAIL_TEST_PATIENCE").map_or(60, |text| text.parse().unwrap());
    Duration::from_secs(seconds)
}

pub(crate) fn test_deadline() -> Duration {
    5 * patience()
}

pub(crate) fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let result = attempt();
        if result.is_some() || start.elapsed() > patience() {
            return result;
        }
        let pause = start.elapsed() / 4;
        thread::sleep(pause.clamp(Duration::from_micros(100), Duration::from_millis(50)));
    }
}

/// Tries until `attempt` gives a value; `what` names it if that never happens.
#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    match poll(attempt) {
        Some(value) => value,
        None => panic!("gave up waiting: {what}; running: {:#?}", crate::processes::live()),
    }
}

/// Tries until `condition` holds; `what` names it if that never happens.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
