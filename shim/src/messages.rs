//! What a launcher and a jail say to each other once the jail is built.

use std::ffi::OsString;
use std::io;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use rustix::process::WaitStatus;
use serde::{Deserialize, Serialize};

use crate::Stream;

/// One further command.
#[derive(Serialize, Deserialize)]
pub struct Invocation {
    pub command: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub cwd: OsString,
    pub umask: Option<u32>,
    pub streams: [Stream; 3],
}

/// What the launcher tells PID 1, or a monitor, while a command runs.
#[derive(Serialize, Deserialize)]
pub(crate) enum Order {
    Signal(i32),
    End,
    /// For PID 1, with the socket that the spawner is to serve.
    StartSpawner,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// A signal stopped the command.
    Suspended,
    /// The command has ended. If PID 1 says so, it has killed and reaped all else.
    Exited(Exit),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Exit {
    pub status: Status,
    pub timed_out: bool,
    pub cpu_time: Duration,
    /// The peak of the largest single process.
    pub max_resident_bytes: u64,
    /// How many processes there were as the command ended, itself included.
    pub last_processes: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Status {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// `status`, with what the children that this process has reaped used.
    pub(crate) fn of_children(status: Status) -> io::Result<Self> {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let microseconds = (usage.user_time() + usage.system_time()).num_microseconds();
        Ok(Self {
            status,
            timed_out: false,
            cpu_time: Duration::from_micros(microseconds.unsigned_abs()),
            max_resident_bytes: usage.max_rss().unsigned_abs() * 1024,
            last_processes: 0,
        })
    }
}

impl Status {
    /// `None` if the process has only stopped.
    pub(crate) fn of(change: WaitStatus) -> Option<Self> {
        change.exit_status().map(Self::Code).or(change.terminating_signal().map(Self::Signal))
    }
}
