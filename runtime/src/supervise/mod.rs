//! One running jail: its streams, signals, limits and outcome.

mod cgroup;
mod denials;
mod inbox;
mod input;
mod outcome;
mod relay;
mod screen;
mod streams;
mod supervisor;
mod tree;
mod watchdog;

pub(crate) use inbox::Inbox;
pub(crate) use streams::Streams;
pub(crate) use supervisor::Charge;
pub(crate) use tree::{Node, Seat};
pub(crate) use watchdog::Instruments;

use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use crate::Result;
use crate::error::Context;

/// Nothing that these mutexes guard is left half-changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().spawn(work).cannot("start a thread")
}

/// Whether `terminal` is this process's own, and another job has it now.
pub(crate) fn is_in_background(terminal: impl AsFd) -> bool {
    rustix::termios::tcgetpgrp(terminal).is_ok_and(|group| group != rustix::process::getpgrp())
}
