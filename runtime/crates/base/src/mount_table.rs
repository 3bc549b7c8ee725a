//! Where the host has mounts, since no overlay can sit on a folder with one beneath it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use procfs::ProcResult;
use procfs::process::MountInfo;
use rustix::event::{PollFd, PollFlags, poll};

use crate::threads::lock;

const TABLE: &str = "/proc/self/mountinfo";

struct Known {
    /// `poll` marks it when the table changes.
    table: std::fs::File,
    points: Arc<[PathBuf]>,
}

/// The host's mount points. It is the same allocation for as long as they have not changed.
pub fn mount_points() -> Arc<[PathBuf]> {
    static KNOWN: Mutex<Option<Known>> = Mutex::new(None);
    let mut known = lock(&KNOWN);
    known.take_if(|known| {
        poll(&mut [PollFd::new(&known.table, PollFlags::PRI)], Some(&Default::default())) != Ok(0)
    });
    if known.is_none() {
        *known = read().inspect_err(|error| log::debug!("cannot read {TABLE}: {error}")).ok();
    }
    known.as_ref().map(|known| known.points.clone()).unwrap_or_default()
}

pub fn has_mounts_beneath(folder: &Path) -> bool {
    mount_points().iter().any(|point| point.starts_with(folder) && point != folder)
}

fn read() -> ProcResult<Known> {
    let mut table = std::fs::File::open(TABLE)?;
    let mut text = Vec::with_capacity(16 << 10);
    std::io::Read::read_to_end(&mut table, &mut text)?;
    // The crate's own reader fails on a name that is not UTF-8.
    let text = String::from_utf8_lossy(&text);
    let mounts = text.split_terminator('\n').map(MountInfo::from_line);
    let points = mounts.map(|mount| mount.map(|mount| unescape(&mount.mount_point)));
    Ok(Known { table, points: points.collect::<ProcResult<_>>()? })
}

/// The kernel writes these four characters in octal, and `procfs` leaves them so.
fn unescape(point: &Path) -> PathBuf {
    let text = point.to_string_lossy();
    text.replace("\\040", " ")
        .replace("\\011", "\t")
        .replace("\\012", "\n")
        .replace("\\134", "\\")
        .into()
}
