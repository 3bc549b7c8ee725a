//! Nested use. A jail cannot build a jail, so `subjail` inside one asks its launcher.
//!
//! Each request has a connection of its own. It starts with an [`Ask`]; [`Answer`]s come back, and
//! for a launch, orders go out. Closing the connection stops the run that it started.
//! A running jail's entrance, for `exec`, speaks the same protocol.

mod client;
mod operations;
mod server;

pub use client::{open_group, perform, start, start_at};
pub(crate) use server::Server;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use subjail_base::{Error, Result};
use subjail_shim::Channel;

use crate::{GroupIds, Progress, QueuedTask, Request, Running, Stdio};

/// The launcher, as it answers one jail.
pub(crate) trait Handler: Send + Sync {
    /// `is_wanted` is asked while the launch waits for a free slot.
    fn start(
        &self,
        request: Request,
        stdio: Stdio,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Running>;
    fn perform(&self, name: &str, arguments: &str, out: &mut dyn io::Write) -> Result<Value>;

    /// Queues `tasks`, calls `on_open`, and serves the group's `holder` until that hangs up.
    fn keep_group(
        &self,
        _tasks: Vec<QueuedTask>,
        _holder: &Channel,
        _on_open: &dyn Fn(&GroupIds),
    ) -> Result<()> {
        Err(Error::bad_input("no task can be queued here", "use `subjail agent run`"))
    }
}

/// For one message: the three standard streams.
const MAX_DESCRIPTORS: usize = 3;

#[derive(Serialize, Deserialize)]
enum Ask {
    /// Comes with a descriptor for each of the three streams that is `present`.
    Start {
        request: Box<Request>,
        present: [bool; 3],
        log: bool,
    },
    Perform {
        operation: String,
        arguments: Box<RawValue>,
    },
    /// After the answer, the connection carries the group's orders.
    Queue(Vec<QueuedTask>),
}

#[derive(Serialize, Deserialize)]
enum Answer {
    /// Comes with the terminal's master side, if there is one.
    Started {
        id: String,
    },
    Progress(Progress),
    /// The next message is raw output of the operation.
    Output,
    Reply(Value),
    Queued(GroupIds),
}

fn send(channel: &Channel, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    channel.send_bytes(&serde_json::to_vec(message)?, descriptors)
}

fn answer(channel: &Channel, answer: Result<Answer>) -> io::Result<()> {
    send(channel, &answer, &[])
}

fn receive<T: DeserializeOwned>(channel: &Channel, limit: usize) -> io::Result<(T, Vec<OwnedFd>)> {
    let (body, descriptors) = channel.receive_bytes(limit, MAX_DESCRIPTORS)?;
    Ok((serde_json::from_slice(&body)?, descriptors))
}
