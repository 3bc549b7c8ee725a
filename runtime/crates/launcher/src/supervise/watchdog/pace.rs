//! Decides when to take an expensive measurement, from `N` cheap gauges of the whole host.
//!
//! An *alarm* is a gauge that has risen by as much as the jail has left under its limit.

use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};

/// With no alarm, the pause after a measurement is this many times its cost, so that measuring
/// takes a quarter of a percent of one processor.
const PAUSE_PER_COST: u32 = 400;
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Pace<const N: usize> {
    last: Option<Instant>,
    /// The processor time that the last measurement took.
    cost: Duration,
    /// The lowest that each gauge has stood at since the last measurement.
    floors: [u64; N],
    measured: [u64; N],
    /// The rise of each gauge that is in alarm.
    alarms: [Option<u64>; N],
    /// The pause during an alarm, in multiples of `cost`. It doubles with each false alarm, which
    /// is one that other programs on the host caused, and a true alarm resets it.
    backoff: u32,
}

impl<const N: usize> Default for Pace<N> {
    fn default() -> Self {
        let (floors, measured, alarms) = ([u64::MAX; N], [0; N], [None; N]);
        Self { last: None, cost: Duration::ZERO, floors, measured, alarms, backoff: 0 }
    }
}

impl<const N: usize> Pace<N> {
    pub fn starting_at(floors: [u64; N]) -> Self {
        Self { floors, ..Self::default() }
    }

    /// How far each gauge has risen since the last measurement.
    pub fn rises(&self, gauges: [u64; N]) -> [u64; N] {
        std::array::from_fn(|at| gauges[at].saturating_sub(self.floors[at]))
    }

    /// Whether a gauge has risen by its headroom.
    pub fn is_alarmed(&mut self, gauges: [u64; N], headroom: [u64; N]) -> bool {
        for at in 0..N {
            self.floors[at] = self.floors[at].min(gauges[at]);
            self.alarms[at] =
                Some(gauges[at] - self.floors[at]).filter(|&rise| rise >= headroom[at].max(1));
        }
        self.alarms.iter().any(Option::is_some)
    }

    pub fn is_due(&mut self, gauges: [u64; N], headroom: [u64; N]) -> bool {
        let pause = if self.is_alarmed(gauges, headroom) {
            self.cost * self.backoff
        } else {
            (self.cost * PAUSE_PER_COST).max(SHORTEST_PAUSE)
        };
        self.last.is_none_or(|last| last.elapsed() >= pause)
    }

    /// `take` returns the jail's own share of what each gauge shows, unless it gave up.
    pub fn measure(&mut self, gauges: [u64; N], take: impl FnOnce() -> Option<[u64; N]>) {
        let before = thread_time();
        let measured = take();
        self.cost = thread_time().saturating_sub(before);
        self.last = Some(Instant::now());
        let Some(measured) = measured else { return };
        let is_own =
            |at: usize| Some(measured[at].saturating_sub(self.measured[at]) > self.alarms[at]? / 8);
        self.backoff = match (0..N).filter_map(is_own).max() {
            Some(false) => (self.backoff * 2 + 1).min(PAUSE_PER_COST),
            Some(true) => 0,
            None => self.backoff / 2,
        };
        (self.floors, self.measured) = (gauges, measured);
    }
}

/// Unlike the wall clock, this does not grow when the jail crowds the watchdog out.
fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
