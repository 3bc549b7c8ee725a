//! Locks and threads, without the panics of the standard calls.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use nix::sys::signal::{SigSet, SigmaskHow};

use crate::Result;
use crate::error::Context;

/// Nothing that these mutexes guard is left half-changed by a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().spawn(work).cannot("start a thread")
}

/// Calls `work` for each item, on up to `threads` threads, the caller's included. Items are drawn
/// in order, as they are needed.
pub fn for_each<T>(threads: usize, items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let items = Mutex::new(items.fuse());
    let next = || lock(&items).next();
    let worker = || std::iter::from_fn(next).for_each(&work);
    std::thread::scope(|scope| {
        for _ in 1..threads {
            if let Err(error) = std::thread::Builder::new().spawn_scoped(scope, worker) {
                log::debug!("fewer threads do the work: {error}");
                break;
            }
        }
        worker();
    });
}

/// For a thread that lingers in the background. It never takes a signal, which the program may
/// later block in order to handle it.
pub fn spawn_deaf(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).cannot("start a thread")?;
    let thread = spawn(work);
    let _ = mask.thread_set_mask();
    thread
}
