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

/// For a thread that lingers in the background. It never takes a signal, which the program may
/// later block in order to handle it.
pub fn spawn_deaf(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).cannot("start a thread")?;
    let thread = spawn(work);
    let _ = mask.thread_set_mask();
    thread
}
