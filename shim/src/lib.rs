//! Turns a [`Plan`] into a rootless jail, and holds all of subjail's `unsafe`. What a jail may see
//! is decided by the launcher; this crate only carries that out.
//!
//! A forked process builds the jail and becomes its PID 1. The launcher holds the other end of a
//! socket, as a [`Jail`]. When that socket closes, the jail ends.
//!
//! # What to read for an audit
//!
//! How a jail is built and a command confined, in order:
//!
//! 1. `spawn.rs`: where the process comes from, and why it holds no secret.
//! 2. `setup.rs`, `identity.rs` and `root/`: the namespaces and the mounts.
//! 3. `command.rs`, `exec/` and `streams.rs`: a command's process, up to its `exec`.
//! 4. `access.rs`, `syscalls/` and `privileges.rs`: Landlock, seccomp and capabilities.
//! 5. `init.rs`, `signals.rs` and `cgroup.rs`: how every process is ended.
//! 6. `sys.rs`: the `unsafe` calls behind all of these.
//!
//! What handles input that a child controls:
//!
//! - `intercept.rs` and `folder_rename.rs` read a child's system calls and memory, and rename
//!   folders for it. They run in PID 1, which has the jail's mounts and no capabilities, but is
//!   under neither Landlock nor seccomp.
//! - `exec/` starts further commands in an open jail, and gets their exit status.
//! - `trace.rs` reads a child's system calls for `subjail why`. It runs as the jail's command, and is
//!   confined like it.
//! - `init.rs` gets a child's signals and exit status.
//! - `root/places.rs` and `root/overlay.rs` open paths, with all capabilities, in layers that an
//!   earlier child or a parent jail wrote.
//! - `cover.rs` mounts over a path in a running jail, whose folders a child may have changed.
//! - `channel.rs` frames a child's requests in the launcher.
//! - `owner.rs` opens files whose modes a child set, in the launcher.
//!
//! `network/` reads nothing from a child. It makes the sockets that the launcher serves.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod access;
pub mod cgroup;
mod channel;
mod command;
mod cover;
mod error;
pub mod exec;
pub mod folder_rename;
mod identity;
mod init;
mod intercept;
mod jail;
mod messages;
pub mod network;
mod owner;
mod plan;
mod privileges;
mod root;
mod setup;
mod signals;
mod spawn;
mod streams;
mod sys;
mod syscalls;
pub mod trace;

pub use channel::Channel;
pub use error::{SetupError, Stage};
pub use jail::{EmptyJail, Jail, Started};
pub use messages::{Event, Exit, Invocation, Status};
pub use owner::as_owner;
pub use plan::*;
pub use root::as_seen_by_others;
pub use spawn::{ForkServer, Reaper, fork_server_main};
