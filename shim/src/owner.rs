//! Reaches the user's own files whatever their permission bits, without changing those bits.

use std::io;

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::process::{WaitOptions, waitpid};

use crate::identity::Identity;
use crate::sys;

const STACK_BYTES: usize = 256 << 10;

/// Runs `call`, a few system calls, with every capability over the files that this user owns.
///
/// It runs in a short-lived process that has a user namespace of its own, and shares this one's
/// memory and descriptors. A panic in `call` aborts that process.
pub fn as_owner<T>(call: impl FnOnce() -> T) -> io::Result<T> {
    let identity = Identity::current();
    let (mut call, mut result) = (Some(call), None);
    let mut task = || result = call.take().map(|call| identity.map().map(|()| call()));
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let child =
        sys::vfork(CloneFlags::CLONE_FILES | CloneFlags::CLONE_NEWUSER, STACK_BYTES, &mut task);
    mask.thread_set_mask()?;
    // It has ended; if another thread reaped it, nothing is lost.
    let _ = waitpid(Some(child?), WaitOptions::empty());
    result.ok_or(io::ErrorKind::Interrupted)?
}
