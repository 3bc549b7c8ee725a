//! Samples what a jail uses, for the limits that the kernel does not keep by itself.

use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use subjail_policy::{Limit, Limits};

pub(super) const PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub memory_bytes: u64,
    pub processes: u64,
    pub disk_bytes: u64,
    pub cpu_time: Duration,
}

impl std::ops::AddAssign for Sample {
    fn add_assign(&mut self, more: Self) {
        self.memory_bytes += more.memory_bytes;
        self.processes += more.processes;
        self.disk_bytes += more.disk_bytes;
        self.cpu_time += more.cpu_time;
    }
}

impl Sample {
    pub fn first_excess(self, limits: Limits) -> Option<Limit> {
        let used = [
            (Limit::Memory, self.memory_bytes),
            (Limit::Processes, self.processes),
            (Limit::Disk, self.disk_bytes),
            (Limit::CpuTime, self.cpu_time.as_millis() as u64),
        ];
        used.into_iter()
            .find(|&(limit, used)| limits.get(limit).is_some_and(|most| used > most))
            .map(|(limit, _)| limit)
    }
}

/// Reads the jail's own `/proc`.
pub(super) fn sample(proc: &OwnedFd) -> Sample {
    let mut sample = Sample::default();
    let processes =
        procfs::process::all_processes_with_root(format!("/proc/self/fd/{}", proc.as_raw_fd()));
    for stat in processes.into_iter().flatten().flatten().filter_map(|process| process.stat().ok())
    {
        let ticks =
            stat.utime + stat.stime + stat.cutime.unsigned_abs() + stat.cstime.unsigned_abs();
        sample.cpu_time += Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
        if stat.pid != 1 {
            sample.memory_bytes += stat.rss * procfs::page_size();
            sample.processes += stat.num_threads.unsigned_abs();
        }
    }
    sample
}
