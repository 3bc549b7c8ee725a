//! The confined process that every further command descends from.

use std::os::fd::{AsFd, OwnedFd};

use nix::sched::CloneFlags;

use super::monitor;
use crate::error::During;
use crate::{Channel, Stage, sys};

/// Forks a monitor for each socket that the launcher sends.
pub(crate) fn main(socket: OwnedFd, (): ()) {
    // A signal that the jail's first caller ignored must work for the commands of later callers.
    sys::reset_signal_actions();
    let launcher = Channel::from(socket);
    while let Ok(((), mut sockets)) = launcher.receive()
        && let Some(socket) = sockets.pop()
    {
        // As PID 1's child, the monitor is reaped at once, and its processor time is counted.
        let become_monitor = || sys::start_afresh(socket.as_fd(), (), monitor::main);
        let forked = sys::fork(CloneFlags::CLONE_PARENT, become_monitor);
        if let Err(error) = forked.during(Stage::Process, "start a process in the jail") {
            let _ = Channel::from(socket).send(&Err::<(), _>(error), &[]);
        }
    }
}
