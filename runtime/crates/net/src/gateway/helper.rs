//! The programs of the host that the gateway asks for a token.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal};

/// Runs a program of the host while `talk` reads its output, and kills it after `limit`.
pub(super) fn run_helper<T>(
    command: &mut Command,
    limit: Duration,
    talk: impl FnOnce(&mut Child) -> io::Result<T>,
) -> io::Result<(T, std::process::ExitStatus)> {
    // Its errors may quote a credential. In a group of its own, Ctrl-C does not cut a refresh.
    let mut child =
        command.stdout(Stdio::piped()).stderr(Stdio::null()).process_group(0).spawn()?;
    let group = Pid::from_child(&child);
    let (done, is_done) = mpsc::channel::<()>();
    std::thread::scope(|threads| {
        let watchdog = threads.spawn(move || {
            is_done.recv_timeout(limit) == Err(mpsc::RecvTimeoutError::Timeout)
                && rustix::process::kill_process_group(group, Signal::KILL).is_ok()
        });
        let said = talk(&mut child);
        let status = child.wait();
        drop(done);
        if watchdog.join().unwrap_or(false) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        Ok((said?, status?))
    })
}
