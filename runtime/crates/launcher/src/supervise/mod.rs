//! One running jail: its streams, signals, limits and outcome.

mod cgroup;
mod cgroup_parent;
mod exec;
mod inbox;
mod input;
mod outcome;
mod relay;
mod sample;
mod screen;
mod socket_file;
mod streams;
mod supervisor;
mod tree;
mod watchdog;

pub(crate) use inbox::Inbox;
pub use screen::Filter as ScreenFilter;
pub(crate) use socket_file::SocketFile;
pub(crate) use streams::Streams;
pub(crate) use supervisor::RunResources;
pub(crate) use tree::{Node, Slot};
pub(crate) use watchdog::Probes;

use std::os::fd::AsFd;

/// Whether `terminal` is this process's own, and another job has it now.
pub fn is_in_background(terminal: impl AsFd) -> bool {
    let own = nix::unistd::getpgrp().as_raw();
    rustix::termios::tcgetpgrp(terminal).is_ok_and(|group| group.as_raw_pid() != own)
}
