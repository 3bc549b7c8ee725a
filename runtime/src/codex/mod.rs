//! Codex as a jailed child.
//!
//! A [`Task`] is one turn of one agent in one jail. Its run ends with the turn, so that its changes
//! can be reviewed; a follow-up is a new task that names the [`Session`].
//!
//! ```no_run
//! use subjail::codex::Task;
//!
//! let launcher = subjail::Launcher::new()?;
//! let mut task = Task::new("fix the failing test")?;
//! task.request.options.writable = true;
//! let child = task.start(&launcher)?;
//! let handle = child.handle();
//! std::thread::spawn(move || handle.steer("leave the public API as it is"));
//! let result = child.wait(|event| eprintln!("{event}"));
//!
//! let mut follow_up = Task::new("now add a changelog entry")?;
//! follow_up.agent.session = result.session;
//! follow_up.request.options.writable = true;
//! follow_up.start(&launcher)?.wait(|_| ());
//! # Ok::<(), subjail::Error>(())
//! ```

// The caller's side, which may itself be in a jail.
mod agent;
mod child;
mod conversation;
mod event;
mod inputs;
mod outcome;
mod protocol;
mod task;
pub(crate) mod wrap;

// The launcher's side, which trusts nothing that the caller sends.
mod briefing;
mod databases;
mod follow_up;
mod furnishing;
mod install;
mod preparation;
mod role;
mod session;
mod settings;

pub use agent::Agent;
pub use child::{Child, Handle};
pub use event::Event;
pub use inputs::{Image, Schema};
pub(crate) use install::is_binary_name;
pub(crate) use outcome::failure_of;
pub(crate) use preparation::Preparation;
pub use session::Session;
pub use task::{Outline, Task, TaskResult};

use crate::launcher::{Served, serve};
use crate::own_folder::CODEX as FOLDER;

pub(crate) const OPERATIONS: &[Served] =
    &[serve::<preparation::Check>(), serve::<session::Find>(), serve::<session::LastMessage>()];

/// The native binary of the user's Codex.
pub(crate) fn installed_binary() -> crate::Result<std::path::PathBuf> {
    Ok(install::Install::find()?.binary)
}
