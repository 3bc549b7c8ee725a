//! Codex as a jailed child.

// The caller's side, which may itself be in a jail.
mod agent;
mod child;
mod conversation;
mod event;
mod inputs;
mod protocol;
mod task;
pub mod wrap;

// The launcher's side, which trusts nothing that the caller sends.
mod briefing;
mod databases;
mod extras;
mod follow_up;
mod install;
mod preparation;
mod role;
mod session;
mod settings;

pub use agent::Agent;
pub use child::{Child, Handle};
pub use event::Event;
pub use inputs::{Image, Schema};
pub use install::is_binary_name;
pub use preparation::Codex;
pub use session::Session;
pub use task::{Outline, Task, TaskResult};

use subjail_launcher::operation::{Served, serve};

/// All that is put into a jail for Codex.
const FOLDER: &str = "/.subjail/codex";

const OPERATIONS: &[Served] =
    &[serve::<preparation::Check>(), serve::<session::Find>(), serve::<session::LastMessage>()];

/// The native binary of the user's Codex.
pub fn installed_binary() -> subjail_base::Result<std::path::PathBuf> {
    Ok(install::Install::find()?.binary)
}
