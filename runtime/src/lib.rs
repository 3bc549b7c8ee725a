//! Runs agents and other commands in a rootless Linux jail, and reports their changes for review.
//!
//! [`Launcher`] is the whole API: it starts a [`Request`], and reviews and applies what the run
//! changed. The `subjail` command is one of its callers.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod admission;
mod caller;
mod changes;
#[doc(hidden)]
pub mod cli;
pub mod codex;
mod credentials;
mod delegation;
mod error;
mod fanout;
mod hiding;
mod host;
mod launcher;
mod mcp;
mod mount_table;
mod net;
mod options;
mod own_folder;
mod plan;
mod probe;
mod report;
mod repository;
mod request;
pub mod review;
mod running;
mod selection;
mod settings;
mod store;
mod supervise;
mod supply;
mod text;
mod threads;

pub use error::{Error, ErrorKind, Result};
pub use launcher::Launcher;
pub use options::{Options, Size, Span, Switch};
pub use report::*;
pub use request::{Request, Stdio};
pub use running::{Control, Progress, Running};
pub use subjail_policy as policy;
pub use subjail_policy::Mode;
