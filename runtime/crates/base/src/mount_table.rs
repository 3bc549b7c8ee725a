//! Where the host has mounts, since no overlay can sit on a folder with one beneath it.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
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
        *known = read().inspect_err(|error| log::debug!("cannot read {TABLE}: {error}")).ok();
    }
    known.as_ref().map(|known| known.points.clone()).unwrap_or_default()
}

pub fn has_mounts_beneath(folder: &Path) -> bool {
    mount_points().iter().any(|point| point.starts_with(folder) && point != folder)
}

/// Only the fifth field of each line is needed. Parsing the rest would slow every launch.
fn read() -> io::Result<Known> {
    let mut table = std::fs::File::open(TABLE)?;
    let mut text = Vec::with_capacity(16 << 10);
    table.read_to_end(&mut text)?;
    let lines = text.split(|&byte| byte == b'\n');
    let points = lines.filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
    Ok(Known { table, points: points.map(unescape).collect() })
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(field.len());
    while let [first, rest @ ..] = field {
        let byte;
        (byte, field) = match (first, rest.split_first_chunk::<3>()) {
            (b'\\', Some((digits, rest))) => {
                (digits.iter().fold(0, |sum, it| sum << 3 | it & 7), rest)
            }
            _ => (*first, rest),
        };
        bytes.push(byte);
    }
    OsString::from_vec(bytes).into()
}
