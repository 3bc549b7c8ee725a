//! One running jail: its streams, signals, limits and outcome.

mod cgroup;
mod denials;
mod inbox;
mod input;
mod outcome;
mod relay;
mod screen;
mod streams;
mod supervisor;
mod tree;
mod watchdog;

pub use inbox::Inbox;
pub use streams::Streams;
pub(crate) use supervisor::RunResources;
pub use tree::{Node, Slot};
pub use watchdog::Probes;

use std::os::fd::AsFd;

/// Whether `terminal` is this process's own, and another job has it now.
pub fn is_in_background(terminal: impl AsFd) -> bool {
    rustix::termios::tcgetpgrp(terminal).is_ok_and(|group| group != rustix::process::getpgrp())
}
