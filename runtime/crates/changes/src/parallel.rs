//! File operations side by side: a disk serves several syncs in the time of one.

use std::io;
use std::os::fd::AsFd;
use std::sync::OnceLock;

/// The caller's included. More would only wait for the file system's locks.
const MAX_THREADS: usize = 4;

/// Calls `action` on every item, in any order, and returns the first error. One item starts no
/// thread.
pub(super) fn try_each<T: Sync>(
    items: &[T],
    action: impl Fn(&T) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let failure = OnceLock::new();
    subjail_base::threads::for_each(items.len().min(MAX_THREADS), items.iter(), |item| {
        if let Err(error) = action(item) {
            failure.get_or_init(|| error);
        }
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Syncs files and folders that need not reach the disk in any order.
pub fn sync(open: &[impl AsFd + Sync]) -> io::Result<()> {
    try_each(open, |open| Ok(rustix::fs::fsync(open)?))
}
