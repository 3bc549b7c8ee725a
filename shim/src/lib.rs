//! Turns a [`Plan`] into a rootless jail. It decides nothing, and holds all of subjail's `unsafe`.
//!
//! A jail is two processes in fresh namespaces, which set it up side by side. PID 1 (`init.rs`)
//! makes the network and stays to reap. PID 2 (`command.rs`) builds the root, gives up every
//! privilege and becomes the command. The launcher holds the other end of a socket, as a [`Jail`];
//! when that closes, the jail ends.

mod access;
mod channel;
mod command;
mod error;
mod folder_rename;
mod init;
mod jail;
pub mod network;
mod owner;
mod plan;
mod privileges;
mod root;
mod spawn;
mod sys;
mod syscalls;

pub use channel::Channel;
pub use error::{SetupError, Stage};
pub use jail::{Blank, Event, Exit, Jail, Started, Status};
pub use owner::as_owner;
pub use plan::*;
pub use root::as_seen_by_others;
pub use spawn::{Nursery, nursery_main};
