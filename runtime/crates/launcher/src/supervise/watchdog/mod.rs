//! Measures what a jail uses, for the limits that the kernel does not keep by itself.
//!
//! A true measurement is expensive: it reads `/proc` for each of the jail's processes, or walks its
//! folders. So each tick reads only a few *gauges*, which are cheap counters of the whole host,
//! such as its free memory. The jail's use cannot have grown by more than its gauge has. When a
//! gauge has risen by more than the jail has left under a limit, the jail is measured at once.
//! Otherwise it is measured now and then, for its report.

mod disk;
mod memory;
mod pace;
mod processes;
mod walk;

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use subjail_policy::Limit;
use subjail_shim::Exit;

use super::cgroup::Cgroup;
use super::inbox::{Ending, Message};
use super::sample::Sample;
use super::tree::Node;
use crate::caller::ParentJail;

pub(super) use disk::{DiskMonitor, Folders};
use memory::{HostMemory, MemoryCounter};
use pace::Pace;
use processes::ProcessCounter;

/// A run shorter than this is measured only at its end.
pub(super) const SHORTEST_TICK: Duration = Duration::from_millis(15);
const LONGEST_TICK: Duration = Duration::from_millis(100);
/// The fastest that a jail is assumed to fill memory or disk. Ticks get shorter near a limit.
const BYTES_PER_MILLISECOND: u64 = 2 << 20;
/// The limits that one pass over the processes measures.
const GAUGED: [Limit; 3] = [Limit::Memory, Limit::Processes, Limit::CpuTime];
/// How much of each of [`GAUGED`] a jail can use up in a millisecond.
const RATES: [u64; 3] = [BYTES_PER_MILLISECOND, 16, 16];

/// What a launch gives its watchdog to read.
pub struct Probes {
    pub jail: Arc<ParentJail>,
    pub node: Arc<Node>,
    pub proc: OwnedFd,
    /// The jail's table of System V shared memory.
    pub segments: Option<OwnedFd>,
    pub is_in_cgroup: bool,
    pub is_open: bool,
    /// The store's free space before the command started.
    pub free_disk: u64,
}

impl Probes {
    /// How many processes the jail has besides PID 1.
    pub(super) fn count_processes(&self) -> usize {
        processes::pids(&self.proc).count()
    }

    pub fn free_disk(folder: &Path) -> u64 {
        rustix::fs::statvfs(folder)
            .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

pub(super) struct Watchdog {
    probes: Arc<Probes>,
    node: Arc<Node>,
    cgroup: Option<Arc<Cgroup>>,
    disk: DiskMonitor,
    pace: Pace<3>,
    counter: ProcessCounter,
    memory: MemoryCounter,
    has_ticked: bool,
    pub peak_memory_bytes: u64,
    peak_processes: u64,
}

impl Watchdog {
    pub fn new(probes: Arc<Probes>, disk: DiskMonitor) -> Self {
        let node = probes.node.clone();
        Self {
            cgroup: node.cgroup().filter(|_| probes.is_in_cgroup),
            probes,
            node,
            disk,
            pace: Pace::default(),
            counter: ProcessCounter::default(),
            memory: MemoryCounter::default(),
            has_ticked: false,
            peak_memory_bytes: 0,
            peak_processes: 0,
        }
    }

    /// Ends the run if it is past a limit. Returns the time until the next tick.
    pub fn tick(&mut self) -> Duration {
        let host = HostMemory::read();
        let headroom = GAUGED.map(|limit| self.node.headroom(limit));
        let gauges = [host.used, rustix::system::sysinfo().procs.into(), processes::cpu_gauge()];
        if self.pace.is_due(gauges, [headroom[0].min(host.available), headroom[1], headroom[2]])
            || self.counter.may_lose_children(headroom[2])
        {
            let mut pace = std::mem::take(&mut self.pace);
            pace.measure(gauges, || Some(self.measure()));
            self.pace = pace;
            if host.is_starved_by(self.node.total().memory_bytes) {
                self.node.inbox.send(Message::End(Ending::HostExhausted(Limit::Memory)));
            }
        }
        // An open jail has no command whose death would end it.
        if self.probes.is_open && self.cgroup.as_ref().is_some_and(|it| it.ran_out_of_memory()) {
            self.node.inbox.send(Message::End(Ending::Limit(Limit::Memory)));
        }
        let disk_left = self.disk.tick();
        self.node.enforce();
        if !std::mem::replace(&mut self.has_ticked, true) {
            self.cgroup.iter().for_each(|cgroup| cgroup.sweep_abandoned());
        }
        let rises = self.pace.rises(gauges);
        let left = |at: usize| self.node.headroom(GAUGED[at]).saturating_sub(rises[at]);
        let soonest = (0..GAUGED.len())
            .map(|at| left(at) / RATES[at])
            .fold(disk_left / BYTES_PER_MILLISECOND, u64::min);
        Duration::from_millis(soonest).clamp(SHORTEST_TICK, LONGEST_TICK)
    }

    /// Returns the jail's own use of each of [`GAUGED`].
    fn measure(&mut self) -> [u64; 3] {
        let mut own = match &self.cgroup {
            Some(cgroup) => cgroup.sample(),
            None => {
                let headroom = self.node.headroom(Limit::Memory);
                let rough = self.counter.count(&self.probes.proc);
                let memory_bytes = self.memory.measure(&self.probes, rough.memory_bytes, headroom);
                Sample { memory_bytes, ..rough }
            }
        };
        own.cpu_time += processes::cpu_time_of_init(&self.probes.proc);
        self.record(own);
        GAUGED.map(|limit| own.get(limit))
    }

    fn record(&mut self, own: Sample) {
        self.node.record(|known| {
            let cpu_time = own.cpu_time.max(known.cpu_time);
            *known = Sample { disk_bytes: known.disk_bytes, cpu_time, ..own };
        });
        let total = self.node.total();
        self.peak_memory_bytes = self.peak_memory_bytes.max(total.memory_bytes);
        self.peak_processes = self.peak_processes.max(total.processes);
    }

    /// The check after the last process has gone, which catches what fell between two ticks.
    pub fn conclude(&mut self, exit: Option<Exit>) {
        let mut own = self.cgroup.as_ref().map(|cgroup| cgroup.sample()).unwrap_or_default();
        if let (Some(exit), None) = (exit, &self.cgroup) {
            own.cpu_time = exit.cpu_time;
            own.memory_bytes = memory::in_files(&self.probes);
            self.peak_processes = self.peak_processes.max(exit.last_processes);
        }
        self.record(own);
        self.peak_memory_bytes =
            self.peak_memory_bytes.max(exit.map_or(0, |exit| exit.max_resident_bytes));
        if self.cgroup.as_ref().is_some_and(|cgroup| cgroup.ran_out_of_memory()) {
            self.node.inbox.send(Message::End(Ending::Limit(Limit::Memory)));
        }
        if self.cgroup.as_ref().is_some_and(|cgroup| cgroup.refused_a_fork()) {
            self.node.pass_refusal_up();
        }
        self.disk.conclude();
        self.node.enforce();
    }

    /// Whether a fork was refused. Without a cgroup, it is known only that the jail was full.
    pub fn ran_out_of_processes(&self) -> bool {
        match &self.cgroup {
            Some(cgroup) => cgroup.refused_a_fork() || self.node.was_refused_below(),
            None => self.node.limits.processes.is_some_and(|most| self.peak_processes >= most),
        }
    }
}
