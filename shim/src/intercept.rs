//! The system calls that the seccomp filter hands to PID 1, because a jail would otherwise answer
//! them differently from the host. None of this is a guard: a call that is not handled here goes on
//! to the kernel.

use std::io;
use std::os::fd::BorrowedFd;

use rustix::event::{PollFd, PollFlags, poll};

use crate::folder_rename::{self, GoesOn};
use crate::sys;

/// Answers one waiting call. An error means that no process is left to make another.
pub(crate) fn serve(listener: BorrowedFd, goes_on: GoesOn) -> io::Result<()> {
    let mut waiting = [PollFd::new(&listener, PollFlags::IN)];
    poll(&mut waiting, Some(&Default::default()))?;
    if waiting[0].revents().contains(PollFlags::HUP) {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    // The caller may be killed at any point. Receiving or answering then fails, which harms nothing.
    let Ok(call) = sys::receive_notification(listener) else { return Ok(()) };
    let errno = if folder_rename::CALLS.contains(&call.data.nr.into()) {
        folder_rename::rename_folder(&call, goes_on).ok().map(|()| 0)
    } else {
        refuse_foreign_owner(call.pid)
    };
    // If the jail is ending, a caller that heard of a failed rename would start copying, as `mv` does.
    if goes_on() {
        let (error, flags) = match errno {
            Some(errno) => (-errno, 0),
            None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let answer = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        let _ = sys::answer_notification(listener, answer);
    }
    Ok(())
}

/// For a `chown` to an id that the jail does not map. The kernel would say `EINVAL`, but the host
/// says `EPERM`, and that is the only error that `fakeroot` and its like pass over.
///
/// In a user namespace that the child made, the id may well be mapped, so the kernel decides.
fn refuse_foreign_owner(caller: u32) -> Option<i32> {
    let has_the_jails = |map| {
        let read = |process: &str| std::fs::read(format!("/proc/{process}/{map}")).ok();
        read(&caller.to_string()).is_some_and(|theirs| Some(theirs) == read("self"))
    };
    (has_the_jails("uid_map") && has_the_jails("gid_map")).then_some(libc::EPERM)
}
