//! How other threads reach a supervisor, which waits in `poll`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak, mpsc};
use std::time::Duration;

use rustix::event::{EventfdFlags, eventfd};
use subjail_policy::Limit;

use crate::running::Order;

/// A jail can send text for its children's logs. That waits in the launcher, outside the jail's
/// `--memory`, so the queue is bounded.
const MAX_WAITING_LOGS: usize = 8;

pub(super) enum Message {
    Signal(i32),
    Log(String),
    End(Ending),
    /// One of the output relays has passed on its last byte.
    Drained,
    /// These two are for each command that `exec` runs in the jail.
    CommandStarted,
    CommandEnded,
}

/// Why a run was ended before its command exited.
#[derive(Clone)]
pub(super) enum Ending {
    Limit(Limit),
    /// The host itself had no more of what this limit bounds.
    HostExhausted(Limit),
    Cancelled,
    Concluded {
        failure: Option<String>,
    },
    Failed(String),
}

impl From<Order> for Message {
    fn from(order: Order) -> Self {
        match order {
            Order::Signal(signal) => Self::Signal(signal),
            Order::Log(text) => Self::Log(text),
            Order::Stop => Self::End(Ending::Cancelled),
            Order::Conclude { failure } => Self::End(Ending::Concluded { failure }),
        }
    }
}

/// Holds no descriptor once the run has ended.
#[derive(Clone)]
pub(super) struct Sender {
    messages: mpsc::Sender<Message>,
    wakeup: Weak<OwnedFd>,
    logs: mpsc::SyncSender<()>,
}

pub struct Inbox {
    messages: mpsc::Receiver<Message>,
    wakeup: Arc<OwnedFd>,
    /// An item for each [`Message::Log`] that is on its way.
    logs: mpsc::Receiver<()>,
}

pub(super) fn new() -> io::Result<(Sender, Inbox)> {
    let wakeup = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (sender, messages) = mpsc::channel();
    let (log_sender, logs) = mpsc::sync_channel(MAX_WAITING_LOGS);
    let sender = Sender { messages: sender, wakeup: Arc::downgrade(&wakeup), logs: log_sender };
    Ok((sender, Inbox { messages, wakeup, logs }))
}

impl Sender {
    /// Only a [`Message::Log`] can block, while the supervisor is behind with those.
    pub fn send(&self, message: Message) {
        if matches!(message, Message::Log(_)) {
            let _ = self.logs.send(());
        }
        if let (Ok(()), Some(wakeup)) = (self.messages.send(message), self.wakeup.upgrade()) {
            let _ = rustix::io::write(wakeup, &1u64.to_ne_bytes());
        }
    }
}

impl Inbox {
    pub(super) fn take_all(&self) -> Vec<Message> {
        let _ = rustix::io::read(&self.wakeup, &mut [0; 8]);
        let messages: Vec<_> = self.messages.try_iter().collect();
        messages.iter().for_each(|message| self.make_room_after(message));
        messages
    }

    pub(super) fn take_within(&self, patience: Duration) -> Option<Message> {
        self.messages.recv_timeout(patience).ok().inspect(|message| self.make_room_after(message))
    }

    fn make_room_after(&self, taken: &Message) {
        if matches!(taken, Message::Log(_)) {
            let _ = self.logs.try_recv();
        }
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.wakeup.as_fd()
    }
}
