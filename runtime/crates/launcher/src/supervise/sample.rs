//! What a jail uses at one moment.

use std::time::Duration;

use subjail_policy::{Limit, Limits};

#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub memory_bytes: u64,
    pub processes: u64,
    pub disk_bytes: u64,
    pub cpu_time: Duration,
}

impl std::ops::AddAssign for Sample {
    fn add_assign(&mut self, more: Self) {
        self.memory_bytes = self.memory_bytes.saturating_add(more.memory_bytes);
        self.processes += more.processes;
        self.disk_bytes = self.disk_bytes.saturating_add(more.disk_bytes);
        self.cpu_time += more.cpu_time;
    }
}

impl Sample {
    /// The use that `limit` bounds, in its unit.
    pub fn get(self, limit: Limit) -> u64 {
        match limit {
            Limit::Memory => self.memory_bytes,
            Limit::Processes => self.processes,
            Limit::Disk => self.disk_bytes,
            Limit::CpuTime => self.cpu_time.as_millis() as u64,
            // These are counted as they happen, and not sampled.
            Limit::Timeout
            | Limit::MaxOutput
            | Limit::MaxTokens
            | Limit::MaxTurns
            | Limit::MaxDepth
            | Limit::MaxChildren => 0,
        }
    }

    pub fn first_excess(self, limits: Limits) -> Option<Limit> {
        Limit::ALL
            .into_iter()
            .find(|&limit| limits.get(limit).is_some_and(|most| self.get(limit) > most))
    }
}

/// The number that follows `key` in one of the kernel's tables of names and numbers, or 0.
pub(super) fn number_after(table: &str, key: &str) -> u64 {
    let mut rests =
        table.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix([' ', ':']));
    rests.next().and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}
