//! `--detach`: the command line runs again in a session of its own, and the caller waits only until
//! that copy has something to tell it.

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use subjail_base::Result;
use subjail_base::error::Context;

use super::{FAILED, output};

/// The background copy's `argv[0]`. A variable would be inherited by a `full` jail.
const BACKGROUND: &str = "subjail (detached)";

/// `Some` in the caller's process, which should exit with it. `None` in the background copy.
pub(super) fn start() -> Option<Result<u8>> {
    if is_background() {
        let _ = rustix::process::setsid();
        return None;
    }
    Some(wait_for_release())
}

pub(super) fn is_background() -> bool {
    std::env::args_os().next().is_some_and(|name| name == BACKGROUND)
}

fn wait_for_release() -> Result<u8> {
    let mut again = Command::new("/proc/self/exe");
    again.arg0(BACKGROUND).args(std::env::args_os().skip(1)).stdout(Stdio::piped());
    let mut background = again.spawn().cannot("start in the background")?;
    let mut text = String::new();
    background
        .stdout
        .take()
        .map(|mut out| out.read_to_string(&mut text))
        .transpose()
        .cannot("hear from the background")?;
    if text.is_empty() {
        let status = background.wait().cannot("hear from the background")?;
        return Ok(status.code().and_then(|code| code.try_into().ok()).unwrap_or(FAILED));
    }
    output::print(&text).map(|()| 0)
}

/// In the background copy: gives the caller `text` to print, and lets go of its streams.
pub(super) fn release(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes()).and_then(|()| std::io::stdout().flush());
    if let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") {
        let _ = rustix::stdio::dup2_stdin(&null);
        let _ = rustix::stdio::dup2_stderr(&null);
        let _ = rustix::stdio::dup2_stdout(&null);
    }
}
