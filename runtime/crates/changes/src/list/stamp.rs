//! Tells from a file's status whether it has changed, and when that cannot be told.

use std::os::fd::AsFd;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::folder::Status;

const SECOND: i128 = 1_000_000_000;
/// FAT, the coarsest file system, counts in steps of two seconds.
pub(crate) const COARSEST_STEP: i128 = 2 * SECOND;
/// How far the clock of a file server may be behind this machine's.
const MAX_SKEW: i128 = 24 * 3600 * SECOND;
/// ext4, XFS, Btrfs, tmpfs, F2FS, ZFS, bcachefs and overlayfs. Only this kernel writes to them.
const LOCAL: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0xf2f5_2010,
    0x2fc1_2fc1,
    0xca45_1a4e,
    0x794c_7630,
];

/// The status fields that git's index compares, cut to 32 bits as it cuts them: the seconds and
/// nanoseconds of the change time and of the modification time, the inode and the size.
pub(crate) fn index_fields(status: &Status) -> [u32; 6] {
    let parts = |time: i128| [time.div_euclid(SECOND) as u32, time.rem_euclid(SECOND) as u32];
    let ([a, b], [c, d]) = (parts(status.changed), parts(status.modified));
    [a, b, c, d, status.inode as u32, status.size as u32]
}

/// A number that changes when the file is written or replaced. A folder's changes only when it is
/// replaced.
pub(crate) fn stamp(status: &Status) -> u64 {
    if status.kind.is_dir() {
        return hash([status.inode, status.born.unwrap_or(0) as u64]);
    }
    hash(index_fields(status))
}

/// Stamps are stored, so this must not vary between builds as the standard hasher may.
pub(crate) fn hash(words: impl IntoIterator<Item = impl Into<u64>>) -> u64 {
    words.into_iter().fold(1, |state: u64, word| {
        let mixed = (state ^ word.into()).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed ^ (mixed >> 29)).wrapping_add(1)
    })
}

pub(crate) fn hash_bytes(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks();
    let words = words.iter().map(|word| u64::from_le_bytes(*word));
    hash(words.chain(rest.iter().map(|&byte| byte.into())).chain([bytes.len() as u64]))
}

/// The time at which a walk began, as the walked file system would record it.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    pub now: i128,
    pub is_local: bool,
}

impl Clock {
    pub fn of(folder: impl AsFd) -> Self {
        let kind = rustix::fs::fstatfs(folder).map_or(0, |it| it.f_type as u32);
        Self { now: read(ClockId::RealtimeCoarse), is_local: LOCAL.contains(&kind) }
    }

    /// Whether the file changed so lately that another write could leave its status as it is. Git
    /// calls such a file racily clean.
    pub fn is_racy(&self, status: &Status) -> bool {
        status.changed + if self.is_local { step(status) } else { MAX_SKEW } >= self.now
    }
}

/// The most by which the file's change time may have been rounded down.
pub(crate) fn step(status: &Status) -> i128 {
    if status.changed % SECOND == 0 { SECOND } else { 0 }
}

/// Waits until a write to the file would change its status.
pub(crate) fn outwait(status: &Status) {
    let end = (status.changed + step(status)).min(now() + COARSEST_STEP);
    while read(ClockId::RealtimeCoarse) <= end {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Nanoseconds since the epoch.
pub(crate) fn now() -> i128 {
    read(ClockId::Realtime)
}

fn read(clock: ClockId) -> i128 {
    let time = clock_gettime(clock);
    i128::from(time.tv_sec) * SECOND + i128::from(time.tv_nsec)
}
