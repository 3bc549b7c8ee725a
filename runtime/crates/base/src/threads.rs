//! Locks and threads, without the panics of the standard calls.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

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

/// Closing an inotify instance waits some 5 ms for the kernel, longer than a whole short run takes.
/// Left in the queue of a socket that only holds itself, it is closed by the kernel's own worker.
pub fn close_in_background(events: OwnedFd) {
    let Ok((sender, receiver)) = UnixStream::pair() else { return };
    let sent = [events.as_fd(), receiver.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sent));
    let _ = sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::empty());
    drop(events);
}
