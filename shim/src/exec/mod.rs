//! Further commands in a jail that is running.
//!
//! PID 1 forks a *spawner*, and confines it by the same steps as a first command. For each further
//! command the spawner forks a *monitor*, which leads that command's session, starts it, and tells
//! the launcher of its end. So the commands share one Landlock domain and one seccomp filter, and
//! one can signal a server that another left running.
//!
//! Neither process has any right that a command lacks. Neither is dumpable, so no command can take
//! their sockets. This file is the launcher's end of both.

mod monitor;
pub(crate) mod spawner;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::error::During;
use crate::messages::{Event, Exit, Invocation, Order};
use crate::{Channel, SetupError, Stage};

/// A command can stop the spawner or a monitor with a signal, so no call waits longer than this.
pub const PATIENCE: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 64 << 10;

/// The spawner leaves when this is dropped.
pub struct Spawner(Channel);

/// Dropping it kills the command, unless that has ended.
pub struct Monitor(Channel);

impl Spawner {
    /// Also returns the jail's end.
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        patient_pair().map(|(ours, theirs)| (Self(ours), theirs))
    }

    /// An error means that the command will not run.
    pub fn start(&self, invocation: &Invocation, streams: &[BorrowedFd]) -> io::Result<Monitor> {
        let (monitor, theirs) = patient_pair()?;
        self.0.send(&(), &[theirs.as_fd()])?;
        drop(theirs);
        // If the monitor could not be forked, its socket holds the reason.
        let _ = monitor.send(invocation, streams);
        Ok(Monitor(monitor))
    }
}

impl Monitor {
    /// A monitor lives among the jail's commands, so it gets no more trust than they do.
    fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (body, descriptors) = self.0.receive_bytes(MAX_ANSWER_BYTES, 1)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, descriptors))
    }

    /// Waits until the command runs. Returns the master side of its terminal, if it has one.
    pub fn started(&self) -> Result<Option<OwnedFd>, SetupError> {
        let (answer, mut terminal): (Result<(), SetupError>, _) =
            self.receive().during(Stage::Process, "hear from the jail")?;
        answer.map(|()| terminal.pop())
    }

    /// Call it when this descriptor is readable. An error means that the monitor was killed.
    pub fn next_event(&self) -> io::Result<Event> {
        self.receive().map(|(event, _)| event)
    }

    /// Signals the command's process group or, as a key would, its terminal's foreground group.
    pub fn signal(&self, signal: i32) {
        self.0.send_if_room(&Order::Signal(signal), &[]);
    }

    /// Kills the command's whole session, and waits at most `time` to hear of its end.
    pub fn end(&self, time: Duration) -> Option<Exit> {
        self.0.send_if_room(&Order::End, &[]);
        self.0.socket().set_read_timeout(Some(time)).ok()?;
        loop {
            if let Event::Exited(exit) = self.next_event().ok()? {
                return Some(exit);
            }
        }
    }
}

impl AsFd for Spawner {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl AsFd for Monitor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn patient_pair() -> io::Result<(Channel, OwnedFd)> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    ours.set_read_timeout(Some(PATIENCE))?;
    ours.set_write_timeout(Some(PATIENCE))?;
    Ok((ours.into(), theirs.into()))
}
