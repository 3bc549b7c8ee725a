//! The memory that a jail without a cgroup holds: what the kernel could not simply drop.

use std::fs::File;
use std::io::{Seek, read_to_string};
use std::os::fd::OwnedFd;

use procfs::process::{MMapPath, MemoryMap, MemoryMaps};
use procfs::{Current, FromRead, Meminfo, SharedMemorySegments};

use super::processes::{MEMFD, UnlinkedFiles};
use super::{Probes, processes};
use crate::supervise::sample::number_after;

/// What the kernel itself holds for each file of a tmpfs, about.
const INODE_BYTES: u64 = 1024;

#[derive(Default)]
pub(super) struct MemoryCounter {
    /// The sum of the resident sizes at the last exact count, and the result of that count.
    confirmed: (u64, u64),
    /// The last result.
    known: u64,
}

impl MemoryCounter {
    /// `resident` is cheap to get, but counts a shared page once for each process that maps it. The
    /// exact count is slow, so it is redone only when `resident` has changed by an eighth, or could
    /// put the jail past its limit.
    pub fn measure(&mut self, probes: &Probes, resident: u64, headroom: u64) -> u64 {
        let Probes { proc, jail, .. } = probes;
        let tmpfs = rustix::fs::fstat(&jail.root).map_or(0, |root| root.st_dev);
        let open = processes::unlinked_files(proc, tmpfs);
        let files = in_files(probes) + open.in_memory;
        let could_exceed = resident + files > self.known.saturating_add(headroom);
        if could_exceed || resident.abs_diff(self.confirmed.0) > self.confirmed.0 / 8 {
            let shares = processes::pids(proc).map(|pid| share_of(proc, pid, &open));
            self.confirmed = (resident, shares.sum());
        }
        self.known = self.confirmed.1 + files;
        self.known
    }
}

/// The jail's tmpfs and its System V segments, which outlast its processes.
pub(super) fn in_files(probes: &Probes) -> u64 {
    let tmpfs = rustix::fs::fstatvfs(&probes.jail.root).map_or(0, |tmpfs| {
        tmpfs.f_blocks.saturating_sub(tmpfs.f_bfree) * tmpfs.f_frsize
            + tmpfs.f_files.saturating_sub(tmpfs.f_ffree) * INODE_BYTES
    });
    tmpfs + probes.segments.as_ref().and_then(in_segments).unwrap_or(0)
}

fn in_segments(table: &OwnedFd) -> Option<u64> {
    let mut table = File::from(table.try_clone().ok()?);
    table.rewind().ok()?;
    let SharedMemorySegments(segments) = FromRead::from_read(table).ok()?;
    Some(segments.iter().map(|segment| segment.rss + segment.swap).sum())
}

/// A process's share of the pages that belong to no file.
fn share_of(proc: &OwnedFd, pid: u32, open: &UnlinkedFiles) -> u64 {
    let read = |file| read_to_string(processes::open(proc, &format!("{pid}/{file}"))?).ok();
    let Some(rollup) = read("smaps_rollup") else {
        // A process that is not dumpable hides its maps, but its totals can still be read.
        let status = read("status").unwrap_or_default().replace('\t', " ");
        return (number_after(&status, "RssAnon") + number_after(&status, "VmSwap")) << 10;
    };
    let private = (number_after(&rollup, "Pss_Anon") + number_after(&rollup, "SwapPss")) << 10;
    let is_sharing = number_after(&rollup, "Pss_Shmem") > 0;
    private + is_sharing.then(|| in_shared_maps(proc, pid, open)).flatten().unwrap_or(0)
}

/// Anonymous shared mappings, and those of memfds that are not `open`. No other count has them.
fn in_shared_maps(proc: &OwnedFd, pid: u32, open: &UnlinkedFiles) -> Option<u64> {
    let maps = MemoryMaps::from_read(processes::open(proc, &format!("{pid}/smaps"))?).ok()?;
    let is_uncounted = |map: &&MemoryMap| {
        let MMapPath::Path(path) = &map.pathname else { return false };
        let name = path.as_os_str().as_encoded_bytes();
        name == b"/dev/zero (deleted)"
            || name.starts_with(MEMFD) && !open.memfds.contains(&map.inode)
    };
    // What a private mapping has copied is counted as anonymous already.
    let shared = |map: &MemoryMap| {
        let bytes = |key| map.extension.map.get(key).copied().unwrap_or(0);
        bytes("Pss").saturating_sub(bytes("Anonymous"))
    };
    Some(maps.iter().filter(is_uncounted).map(shared).sum())
}

#[derive(Default)]
pub(super) struct HostMemory {
    total: u64,
    /// By everyone, in the ways that a jail's memory is counted.
    pub used: u64,
    pub available: u64,
}

impl HostMemory {
    pub fn read() -> Self {
        let table = Meminfo::current().inspect_err(|error| log::debug!("no host memory: {error}"));
        let Ok(table) = table else { return Self::default() };
        Self {
            total: table.mem_total,
            used: [table.anon_pages, table.shmem, table.s_unreclaim].into_iter().flatten().sum(),
            available: table.mem_available.unwrap_or(table.mem_free) + table.swap_free,
        }
    }

    /// Whether the host is about to run out, and a run that holds `held` is a main cause.
    pub fn is_starved_by(&self, held: u64) -> bool {
        self.available < self.total / 50 && held > self.total / 8
    }
}
