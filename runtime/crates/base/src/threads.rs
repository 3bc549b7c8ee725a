//! Locks and threads, without the panics of the standard calls.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

use crate::error::Context;
use crate::{Error, ErrorKind, Result};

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

/// Calls both functions at the same time. `aside` waits for `here` if no thread takes it up by then.
pub fn join<A: Send, B>(
    aside: impl FnOnce() -> A + Send,
    here: impl FnOnce() -> B,
) -> Result<(A, B)> {
    let aside = Mutex::new(Some(aside));
    let take_up = || {
        let work = lock(&aside).take();
        work.map(|work| work())
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, take_up);
        let own = here();
        let other = take_up().or_else(|| thread.ok()?.join().ok()?);
        Ok((other.ok_or_else(|| Error::new(ErrorKind::Failed, "a thread has failed"))?, own))
    })
}

/// For a thread that lingers in the background. It never takes a signal, which the program may
/// later block in order to handle it.
pub fn spawn_deaf(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).cannot("start a thread")?;
    let thread = spawn(work);
    let _ = mask.thread_set_mask();
    thread
}

/// A thread in the background, which is stopped and waited for when this is dropped.
#[derive(Debug)]
pub struct Worker {
    stop: UnixStream,
    thread: Option<JoinHandle<()>>,
}

impl Worker {
    /// `work` must return once the socket that it gets is readable.
    pub fn start(work: impl FnOnce(UnixStream) + Send + 'static) -> Result<Self> {
        let (stop, stopped) = UnixStream::pair().cannot("create a socket")?;
        Ok(Self { stop, thread: Some(spawn_deaf(move || work(stopped))?) })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.stop.shutdown(std::net::Shutdown::Both);
        self.thread.take().map(JoinHandle::join);
    }
}

/// Closing an inotify instance or a mount namespace waits for the kernel, for longer than a short
/// run takes. Left in the queue of a socket that only holds itself, it is closed by the kernel's
/// own worker.
pub fn close_in_background(slow: OwnedFd) {
    let Ok((sender, receiver)) = UnixStream::pair() else { return };
    let sent = [slow.as_fd(), receiver.as_fd()];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&sent));
    let _ = sendmsg(&sender, &[IoSlice::new(&[0])], &mut control, SendFlags::empty());
    drop(slow);
}
