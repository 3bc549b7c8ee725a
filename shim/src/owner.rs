//! Reaches the user's own files whatever their permission bits, without changing those bits.

use std::ffi::{c_int, c_void};
use std::io;

use nix::libc;
use nix::sys::signal::{SigSet, SigmaskHow};
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, WaitOptions, getegid, geteuid, waitpid};

const STACK_BYTES: usize = 256 << 10;

/// Runs `call`, a few system calls, with every capability over the files that this user owns.
///
/// It runs in a short-lived process that has a user namespace of its own, and shares this one's
/// memory and descriptors. A panic in `call` aborts that process.
pub fn as_owner<T>(call: impl FnOnce() -> T) -> io::Result<T> {
    let maps = [
        ("/proc/self/setgroups", "deny".to_owned()),
        ("/proc/self/uid_map", format!("{0} {0} 1", geteuid().as_raw())),
        ("/proc/self/gid_map", format!("{0} {0} 1", getegid().as_raw())),
    ];
    let (mut call, mut result) = (Some(call), None);
    let mut task = || {
        let mapped = maps.iter().try_for_each(|(path, text)| {
            let file = rustix::fs::open(*path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(file, text.as_bytes()).map(drop)
        });
        result = call.take().map(|call| mapped.map(|()| call()));
    };
    // A handler of this process must not run in the other.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let ran = run_in_user_namespace(&mut task);
    mask.thread_set_mask()?;
    ran?;
    Ok(result.ok_or(io::ErrorKind::Interrupted)??)
}

fn run_in_user_namespace(mut task: &mut dyn FnMut()) -> io::Result<()> {
    extern "C" fn enter(task: *mut c_void) -> c_int {
        // SAFETY: `task` points at the reference below, whose thread is suspended until we exit.
        let task = unsafe { &mut *task.cast::<&mut dyn FnMut()>() };
        task();
        0
    }
    let mut stack = Vec::<u128>::with_capacity(STACK_BYTES / size_of::<u128>());
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let shared = libc::CLONE_VM | libc::CLONE_FILES | libc::CLONE_VFORK;
    let flags = shared | libc::CLONE_NEWUSER | libc::SIGCHLD;
    // SAFETY: `CLONE_VFORK` suspends this thread until the child exits, so the child is the only
    // user of `stack`, of `task` and of this thread's local storage, and all three outlive it.
    let child = unsafe { libc::clone(enter, top.cast(), flags, (&raw mut task).cast()) };
    let child = Pid::from_raw(child.max(0)).ok_or_else(io::Error::last_os_error)?;
    // It has ended; if another thread reaped it, nothing is lost.
    let _ = waitpid(Some(child), WaitOptions::empty());
    Ok(())
}
