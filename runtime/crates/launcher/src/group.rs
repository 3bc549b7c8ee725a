//! A group of tasks, as the process that works through them holds it.
//!
//! The launcher gives each task a run at once, so that it can be listed, awaited and stopped while it
//! is still queued. It also passes on what other commands ask of those tasks.

use std::io;
use std::net::Shutdown;
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use subjail_base::Result;
use subjail_policy::Mode;
use subjail_shim::Channel;

/// Room for the longest message to an agent, in JSON.
const MAX_MESSAGE_BYTES: usize = 8 << 20;

/// What is known of a task before it starts. A jail may send any value.
#[derive(Serialize, Deserialize)]
pub struct QueuedTask {
    pub name: Option<String>,
    /// Stands in its report as the command.
    pub title: String,
    pub workspace: PathBuf,
    pub mode: Mode,
    pub role: Option<String>,
    /// The run of its session's last turn.
    pub follows: Option<String>,
}

/// The ids that a group has been given.
#[derive(Clone, Serialize, Deserialize)]
pub struct GroupIds {
    pub group: String,
    /// One for each task, for [`Request::queued_as`](crate::Request::queued_as).
    pub runs: Vec<String>,
}

/// Dropping it cancels the tasks that are still queued.
pub struct Group {
    pub ids: GroupIds,
    pub(crate) channel: Channel,
}

/// What `send` and `stop` ask of a group.
#[derive(Serialize, Deserialize)]
pub enum GroupOrder {
    Send { run: String, message: String },
    Stop { runs: Vec<String> },
}

/// What became of a message for an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delivery {
    /// The running turn took it.
    Steered,
    /// It starts a turn of its own, after those that the agent has.
    Queued,
    /// Nobody is working on that task any more. To deliver the message, resume its session.
    Ended,
}

impl Group {
    /// Has `obey` answer each order, until the group is closed and the launcher has let go of it.
    pub fn serve(&self, obey: impl Fn(GroupOrder) -> Result<Delivery>) {
        while let Ok(order) = receive(&self.channel) {
            let _ = send(&self.channel, &obey(order));
        }
    }

    /// Ends the group. The tasks that are still queued are stored as cancelled.
    pub fn close(&self) {
        let _ = self.channel.socket().shutdown(Shutdown::Write);
    }
}

pub(crate) fn send(channel: &Channel, message: &impl Serialize) -> io::Result<()> {
    channel.send_bytes(&serde_json::to_vec(message)?, &[])
}

pub(crate) fn receive<T: DeserializeOwned>(channel: &Channel) -> io::Result<T> {
    Ok(serde_json::from_slice(&channel.receive_bytes(MAX_MESSAGE_BYTES, 0)?.0)?)
}
