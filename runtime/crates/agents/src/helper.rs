//! The programs of the host that an adapter asks for a token or for settings.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rustix::process::{Pid, Signal};

/// Runs a program of the host while `talk` reads its output, and kills it after `limit`.
pub(crate) fn run<T>(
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

/// What a program prints, if it succeeds within `limit`.
pub(crate) fn output(command: &mut Command, limit: Duration) -> io::Result<String> {
    let (printed, status) = run(command.stdin(Stdio::null()), limit, |child| {
        let stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        io::read_to_string(stdout.take(subjail_base::text::MAX_FILE_BYTES))
    })?;
    if status.success() { Ok(printed) } else { Err(io::Error::other(status.to_string())) }
}
