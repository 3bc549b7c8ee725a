//! Where the host has mounts, since no overlay can sit on a folder with one beneath it.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::event::{PollFd, PollFlags, poll};

use crate::supervise::lock;

const TABLE: &str = "/proc/self/mountinfo";

/// The open table, which `poll` marks when it changes, and the mount points read from it.
static KNOWN: Mutex<Option<(std::fs::File, Vec<PathBuf>)>> = Mutex::new(None);

pub(crate) fn has_mounts_beneath(folder: &Path) -> bool {
    let mut known = lock(&KNOWN);
    known.take_if(|(table, _)| {
        poll(&mut [PollFd::new(table, PollFlags::PRI)], Some(&Default::default())) != Ok(0)
    });
    if known.is_none() {
        *known = read().ok();
    }
    let mut points = known.iter().flat_map(|(_, points)| points);
    points.any(|point| point.starts_with(folder) && point != folder)
}

fn read() -> std::io::Result<(std::fs::File, Vec<PathBuf>)> {
    let mut table = std::fs::File::open(TABLE)?;
    let mut text = Vec::with_capacity(16 << 10);
    std::io::Read::read_to_end(&mut table, &mut text)?;
    let escaped = text
        .split(|&byte| byte == b'\n')
        .filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    Ok((table, escaped.map(unescape).collect()))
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
