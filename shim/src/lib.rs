//! Turns a [`Plan`] into a rootless jail. It decides nothing, and holds all of subjail's `unsafe`.
//!
//! `setup.rs` lists the steps by which a forked process builds the jail and becomes its PID 1
//! (`init.rs`). `command.rs` lists those by which the command is confined. The launcher holds the
//! other end of a socket, as a [`Jail`]; when that closes, the jail ends.
//!
//! To audit the guards, read `setup.rs`, `command.rs`, `privileges.rs`, `access.rs`, `syscalls.rs`,
//! `root/` and `sys.rs`, in that order. `folder_rename.rs` and `network/` hold none: they only give.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod access;
pub mod cgroup;
mod channel;
mod command;
mod error;
mod folder_rename;
mod identity;
mod init;
mod jail;
pub mod network;
mod owner;
mod plan;
mod privileges;
mod root;
mod setup;
mod spawn;
mod streams;
mod sys;
mod syscalls;

pub use channel::Channel;
pub use error::{SetupError, Stage};
pub use jail::{EmptyJail, Event, Exit, Jail, Started, Status};
pub use owner::as_owner;
pub use plan::*;
pub use root::as_seen_by_others;
pub use spawn::{ForkServer, fork_server_main};
pub use sys::trim_heap;
