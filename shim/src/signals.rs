//! Sends signals to a jail's processes, from PID 1 or a monitor.

use std::fs::File;

use rustix::process::{self, Pid, WaitOptions, WaitStatus};

/// `target` is as for `kill`. Returns whether anything got the signal.
pub(crate) fn send(target: i32, signal: i32) -> bool {
    let signal = nix::sys::signal::Signal::try_from(signal);
    signal
        .and_then(|signal| nix::sys::signal::kill(nix::unistd::Pid::from_raw(target), signal))
        .is_ok()
}

/// Signals the process group of `command`, whose session the caller leads. The signals that keys
/// make go to the job in the foreground of that session's terminal instead.
pub(crate) fn send_to_command(command: Pid, signal: i32) {
    let foreground = || rustix::termios::tcgetpgrp(File::open("/dev/tty").ok()?).ok();
    let is_from_a_key = matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGTSTP);
    let group = is_from_a_key.then(foreground).flatten().filter(|&it| it != process::getpid());
    if !send(-group.unwrap_or(command).as_raw_pid(), signal) {
        send(command.as_raw_pid(), signal);
    }
}

/// For PID 1: ends every other process of the jail.
pub(crate) fn kill_and_reap(mut on_end: impl FnMut(Pid, WaitStatus)) {
    send(-1, libc::SIGKILL);
    while let Ok(Some((pid, ended))) = process::wait(WaitOptions::empty()) {
        on_end(pid, ended);
    }
}
