//! File operations side by side: a disk serves several syncs in the time of one.

use std::io;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// The caller's included. More would only wait for the file system's locks.
const MAX_THREADS: usize = 4;

/// Calls `action` on every item, in any order, and returns the first error. One item starts no
/// thread.
pub(super) fn try_each<T: Sync>(
    items: &[T],
    action: impl Fn(&T) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let (next, failure) = (AtomicUsize::new(0), OnceLock::new());
    let work = || {
        while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
            if let Err(error) = action(item) {
                failure.get_or_init(|| error);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 1..items.len().min(MAX_THREADS) {
            // The others take the share of a thread that cannot start.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Syncs files and folders that need not reach the disk in any order.
pub fn sync(open: &[impl AsFd + Sync]) -> io::Result<()> {
    try_each(open, |open| Ok(rustix::fs::fsync(open)?))
}
