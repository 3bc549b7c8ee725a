//! Counts a jail's processes and their processor time, from the jail's own `/proc`.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use procfs::FromRead;
use procfs::process::{Schedstat, Stat};
use rustix::fs::{self, Dir, Mode, OFlags, Stat as FileStat};
use rustix::time::{ClockId, clock_gettime};

use super::SHORTEST_TICK;
use crate::supervise::sample::Sample;

/// How the name of a memfd starts, in `/proc`.
pub(super) const MEMFD: &[u8] = b"/memfd:";
const IGNORES_CHILDREN: u64 = 1 << (nix::libc::SIGCHLD - 1);

/// Rises as fast as any jail's processor time can, in milliseconds.
pub(super) fn cpu_gauge() -> u64 {
    static CORES: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| {
        rustix::thread::sched_getaffinity(None).map_or(1, |cores| cores.count().into())
    });
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    now.as_millis() as u64 * *CORES
}

#[derive(Default)]
pub(super) struct ProcessCounter {
    /// The clock ticks of each process, by its id and its start.
    seen: HashMap<(i32, u64), u64>,
    ticks: u64,
    /// The processes that ignore `SIGCHLD`. The kernel reaps their children for them, and adds
    /// those children's processor time to nobody's total.
    non_reapers: HashSet<i32>,
    /// An estimate of the processor time of such children that lived too briefly to be counted.
    estimated: Duration,
    taken_at: Option<Instant>,
}

impl ProcessCounter {
    /// The memory in the result counts a shared page once for each process that maps it.
    pub fn count(&mut self, proc: &OwnedFd) -> Sample {
        let (mut sample, mut with_children) = (Sample::default(), 0);
        let before = std::mem::take(&mut self.seen);
        let non_reapers = std::mem::take(&mut self.non_reapers);
        let interval = self.taken_at.replace(Instant::now()).map(|last| last.elapsed());
        for stat in numbered(proc, ".").filter_map(|pid| stat_of(proc, pid)) {
            with_children += stat.cutime.unsigned_abs() + stat.cstime.unsigned_abs();
            if stat.pid == 1 {
                continue;
            }
            let (identity, own) = ((stat.pid, stat.starttime), stat.utime + stat.stime);
            self.ticks += own.saturating_sub(before.get(&identity).copied().unwrap_or(0));
            self.seen.insert(identity, own);
            with_children += own;
            self.non_reapers.extend((stat.sigignore & IGNORES_CHILDREN != 0).then_some(stat.pid));
            // This samples as a profiler does: a new child that is caught running is taken to show
            // that such children have been running ever since the last count.
            if own == 0
                && stat.state == 'R'
                && non_reapers.contains(&stat.ppid)
                && !before.contains_key(&identity)
            {
                let interval = interval.unwrap_or_default().min(2 * SHORTEST_TICK);
                self.estimated += interval.mul_f64(share_running(proc, stat.pid).unwrap_or(0.0));
            }
            let living = (stat.state == 'Z' && stat.num_threads > 1)
                .then(|| stat_of(proc, other_thread(proc, stat.pid.unsigned_abs())?));
            let pages = living.flatten().map_or(stat.rss, |thread| thread.rss);
            sample.memory_bytes += pages * procfs::page_size();
            sample.processes += stat.num_threads.unsigned_abs();
        }
        // `ticks` misses processes that came and went between two counts. `with_children` has those,
        // but misses children that nobody waited for. Both are too low, so the higher one wins.
        self.ticks = self.ticks.max(with_children);
        sample.cpu_time = self.estimated + duration_of(self.ticks);
        sample
    }

    /// Whether a limit on processor time depends on seeing children while they live.
    pub fn may_lose_children(&self, cpu_headroom: u64) -> bool {
        !self.non_reapers.is_empty() && cpu_headroom < u64::MAX
    }
}

/// What PID 1 has spent itself, most of it on the renames that the command asks for.
pub(super) fn cpu_time_of_init(proc: &OwnedFd) -> Duration {
    duration_of(stat_of(proc, 1).map_or(0, |init| init.utime + init.stime))
}

fn duration_of(ticks: u64) -> Duration {
    Duration::from_millis(ticks * 1000 / procfs::ticks_per_second())
}

fn stat_of(proc: &OwnedFd, pid: u32) -> Option<Stat> {
    Stat::from_read(open(proc, &format!("{pid}/stat"))?).ok()
}

/// How much of the time that a process wanted a processor it had one.
fn share_running(proc: &OwnedFd, pid: i32) -> Option<f64> {
    let times = Schedstat::from_read(open(proc, &format!("{pid}/schedstat"))?).ok()?;
    let (running, waiting) = (times.sum_exec_runtime as f64, times.run_delay as f64);
    Some(match times.pcount {
        // The times lag behind a process that has yet to start, or is in its first time slice.
        0 => 0.0,
        1 => 1.0,
        _ => running / (running + waiting).max(1.0),
    })
}

/// A thread of every process but PID 1, which is subjail's. Once a main thread has exited, `/proc`
/// shows the memory and the descriptors of its process only under the ids of the others.
pub(super) fn pids(proc: &OwnedFd) -> impl Iterator<Item = u32> {
    let has_program = move |pid| fs::readlinkat(proc, format!("{pid}/exe"), []).is_ok();
    let living =
        move |pid| if has_program(pid) { pid } else { other_thread(proc, pid).unwrap_or(pid) };
    numbered(proc, ".").filter(|&pid| pid != 1).map(living)
}

fn other_thread(proc: &OwnedFd, pid: u32) -> Option<u32> {
    numbered(proc, &format!("{pid}/task")).find(|&thread| thread != pid)
}

pub(super) fn open(proc: &OwnedFd, path: &str) -> Option<File> {
    fs::openat(proc, path, OFlags::CLOEXEC, Mode::empty()).ok().map(File::from)
}

/// The sum of the bytes in files that have no name but are still open, in memory and on disk.
#[derive(Default)]
pub(super) struct UnlinkedFiles {
    pub in_memory: u64,
    pub on_disk: u64,
    /// The inodes of those in memory.
    pub memfds: HashSet<u64>,
}

/// Files on the device `counted` are left out.
pub(super) fn unlinked_files(proc: &OwnedFd, counted: u64) -> UnlinkedFiles {
    let mut found = HashMap::new();
    for pid in pids(proc) {
        for number in numbered(proc, &format!("{pid}/fd")) {
            let link = format!("{pid}/fd/{number}");
            let is_unlinked = |file: &FileStat| {
                file.st_nlink == 0
                    && fs::FileType::from_raw_mode(file.st_mode).is_file()
                    && file.st_dev != counted
            };
            if let Some(file) =
                fs::statat(proc, &link, fs::AtFlags::empty()).ok().filter(is_unlinked)
            {
                let name = fs::readlinkat(proc, &link, []).unwrap_or_default();
                let is_memory = name.as_bytes().starts_with(MEMFD);
                found.insert(
                    (file.st_dev, file.st_ino),
                    (is_memory, file.st_blocks.unsigned_abs() * 512),
                );
            }
        }
    }
    let sum = |wanted| {
        found.values().filter(|(is_memory, _)| *is_memory == wanted).map(|(_, bytes)| bytes).sum()
    };
    let memfds =
        found.iter().filter(|(_, (is_memory, _))| *is_memory).map(|(&(_, inode), _)| inode);
    UnlinkedFiles { in_memory: sum(true), on_disk: sum(false), memfds: memfds.collect() }
}

/// The entries of a folder whose names are numbers.
fn numbered(proc: &OwnedFd, folder: &str) -> impl Iterator<Item = u32> + use<> {
    let entries = open(proc, folder).and_then(|folder| Dir::new(folder).ok());
    entries
        .into_iter()
        .flatten()
        .map_while(Result::ok)
        .filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
}
