//! Where the host has mounts, since no overlay can sit on a folder with one beneath it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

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
        *known = read().ok();
    }
    known.as_ref().map(|known| known.points.clone()).unwrap_or_default()
}

pub fn has_mounts_beneath(folder: &Path) -> bool {
    mount_points().iter().any(|point| point.starts_with(folder) && point != folder)
}

fn read() -> std::io::Result<Known> {
    let mut table = std::fs::File::open(TABLE)?;
    let mut text = Vec::with_capacity(16 << 10);
    std::io::Read::read_to_end(&mut table, &mut text)?;
    let escaped = text
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    Ok(Known { table, points: escaped.map(unescape).collect() })
}

/// The kernel writes these four characters in octal.
fn unescape(point: &[u8]) -> PathBuf {
    let text = String::from_utf8_lossy(point);
    text.replace("\\040", " ")
        .replace("\\011", "\t")
        .replace("\\012", "\n")
        .replace("\\134", "\\")
        .into()
}
