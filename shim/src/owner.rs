//! Reaches the user's own files whatever their permission bits, without changing those bits.

use std::io;
use std::sync::atomic::{Ordering, compiler_fence};

use nix::sched::CloneFlags;
use rustix::process::{WaitOptions, waitpid};

use crate::identity::Identity;
use crate::sys;

const STACK_BYTES: usize = 256 << 10;

/// Runs `call`, a few system calls, with every capability over the files that this user owns.
pub fn as_owner<T>(call: impl FnOnce() -> T) -> io::Result<T> {
    let identity = Identity::current();
    in_short_process(CloneFlags::CLONE_NEWUSER, || identity.map().map(|()| call()))?
}

/// Runs `call` in a short-lived process that shares this one's memory and descriptors, and that can
/// have other namespaces. If that process panics or is killed in the middle of `call`, this one
/// aborts, as it would if one of its threads had died.
pub(crate) fn in_short_process<T>(flags: CloneFlags, call: impl FnOnce() -> T) -> io::Result<T> {
    let (mut call, mut result, mut is_in_task) = (Some(call), None, false);
    let mut task = || {
        is_in_task = true;
        compiler_fence(Ordering::SeqCst);
        result = call.take().map(|call| call());
        compiler_fence(Ordering::SeqCst);
        is_in_task = false;
    };
    let flags = flags | CloneFlags::CLONE_FILES;
    // SAFETY: `is_in_task` tells whether the task was cut short, and then nothing else runs.
    let child = unsafe { sys::vfork(flags, STACK_BYTES, &mut task) };
    if is_in_task {
        std::process::abort();
    }
    // It has ended. If another thread has reaped it, nothing is lost.
    let _ = waitpid(Some(child?), WaitOptions::empty());
    result.ok_or(io::ErrorKind::Interrupted.into())
}
