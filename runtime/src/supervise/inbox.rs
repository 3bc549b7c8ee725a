//! How other threads reach a supervisor, which waits in `poll`.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Weak, mpsc};

use rustix::event::{EventfdFlags, eventfd};
use subjail_policy::Limit;

use crate::launcher::Order;

pub(super) enum Message {
    Signal(i32),
    Log(String),
    End(Ending),
    /// One of the output relays has passed on its last byte.
    Drained,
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
pub(super) struct Sender(mpsc::Sender<Message>, Weak<OwnedFd>);

pub(crate) struct Inbox {
    pub(super) messages: mpsc::Receiver<Message>,
    bell: Arc<OwnedFd>,
}

pub(super) fn new() -> io::Result<(Sender, Inbox)> {
    let bell = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (sender, messages) = mpsc::channel();
    Ok((Sender(sender, Arc::downgrade(&bell)), Inbox { messages, bell }))
}

impl Sender {
    pub fn send(&self, message: Message) {
        if let (Ok(()), Some(bell)) = (self.0.send(message), self.1.upgrade()) {
            let _ = rustix::io::write(bell, &1u64.to_ne_bytes());
        }
    }
}

impl Inbox {
    pub(super) fn take_all(&self) -> Vec<Message> {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        self.messages.try_iter().collect()
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}
