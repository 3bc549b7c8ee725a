//! Measures what a jail uses, for the limits that the kernel does not keep by itself.
//!
//! Measuring is dear, so each tick reads only a few host-wide gauges. A measure is taken when its
//! gauge has risen by enough to put the jail past a limit, and otherwise at a slow pace.

mod disk;
mod memory;
mod pace;
mod processes;

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use subjail_policy::{Limit, Limits};
use subjail_shim::Exit;

use super::cgroup::Cgroup;
use super::inbox::{Ending, Message};
use super::tree::Node;
use crate::caller::ParentJail;

pub(super) use disk::{Disk, Folders};
use memory::{HostMemory, Memory};
use pace::Pace;
use processes::Census;

/// A run shorter than this is measured only at its end.
pub(super) const SHORTEST_TICK: Duration = Duration::from_millis(15);
const LONGEST_TICK: Duration = Duration::from_millis(100);
/// How fast a jail is taken to fill memory or disk.
const BYTES_PER_MILLISECOND: u64 = 2 << 20;
/// The limits that one look at the processes measures, and how much of each a millisecond can take.
const GAUGED: [Limit; 3] = [Limit::Memory, Limit::Processes, Limit::CpuTime];
const RATES: [u64; 3] = [BYTES_PER_MILLISECOND, 16, 16];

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
            _ => 0,
        }
    }

    pub fn first_excess(self, limits: Limits) -> Option<Limit> {
        Limit::ALL
            .into_iter()
            .find(|&limit| limits.get(limit).is_some_and(|most| self.get(limit) > most))
    }
}

/// What a launch gives its watchdog to read.
pub struct Probes {
    pub jail: Arc<ParentJail>,
    pub node: Arc<Node>,
    pub proc: OwnedFd,
    pub segments: Option<OwnedFd>,
    pub is_in_cgroup: bool,
    /// As it was before the command started.
    pub free_disk: u64,
}

impl Probes {
    pub fn free_disk(folder: &Path) -> u64 {
        rustix::fs::statvfs(folder)
            .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }
}

pub(super) struct Watchdog {
    probes: Arc<Probes>,
    node: Arc<Node>,
    cgroup: Option<Arc<Cgroup>>,
    disk: Disk,
    pace: Pace<3>,
    census: Census,
    memory: Memory,
    has_ticked: bool,
    pub peak_memory_bytes: u64,
    peak_processes: u64,
}

impl Watchdog {
    pub fn new(probes: Arc<Probes>, disk: Disk) -> Self {
        let node = probes.node.clone();
        Self {
            cgroup: node.cgroup().filter(|_| probes.is_in_cgroup),
            probes,
            node,
            disk,
            pace: Pace::default(),
            census: Census::default(),
            memory: Memory::default(),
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
            || self.census.may_lose_children(headroom[2])
        {
            let mut pace = std::mem::take(&mut self.pace);
            pace.measure(gauges, || Some(self.measure()));
            self.pace = pace;
            if host.is_starved_by(self.node.total().memory_bytes) {
                self.node.inbox.send(Message::End(Ending::HostExhausted(Limit::Memory)));
            }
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
                let rough = self.census.take(&self.probes.proc);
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

/// The number that follows `key` in one of the kernel's tables of names and numbers, or 0.
pub(super) fn number_after(table: &str, key: &str) -> u64 {
    let mut rests =
        table.lines().filter_map(|line| line.strip_prefix(key)?.strip_prefix([' ', ':']));
    rests.next().and_then(|rest| rest.split_whitespace().next()?.parse().ok()).unwrap_or(0)
}
