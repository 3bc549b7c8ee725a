//! Runs agents and other commands in a rootless Linux jail, and reports their changes for review.
//!
//! [`Launcher`] is the whole API: it starts a [`Request`], and reviews and applies what the run
//! changed. The `subjail` command is one of its callers.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

#[doc(hidden)]
pub mod cli;
mod fanout;
mod launcher;
mod mcp;
mod scheduler;

pub use launcher::Launcher;
pub use subjail_base::report::*;
pub use subjail_base::{Error, ErrorKind, Result};
pub use subjail_launcher::{
    AgentRequest, Control, Delivery, Options, Progress, PublishedPort, Request, Running, Size,
    Span, Stdio, Switch,
};
pub use subjail_policy as policy;
pub use subjail_policy::Mode;

/// What [`Launcher`] takes and returns when it lists, prints, applies and deletes stored runs.
pub mod review {
    pub use subjail_launcher::review::*;
    pub use subjail_launcher::runs::{Discarded, Filter, Wait};
    pub use subjail_launcher::store::{Freed, KEPT_FOR, Listing};
}

/// Codex or Claude Code as a jailed child.
///
/// A [`Task`](agent::Task) is one turn of one agent in one jail. Its run ends with the turn, so that
/// its changes can be reviewed; a follow-up is a new task that names the [`Session`](agent::Session).
///
/// ```no_run
/// use subjail::agent::{Kind, Task};
///
/// let launcher = subjail::Launcher::new()?;
/// let mut task = Task::new("fix the failing test")?;
/// task.agent.kind = Some(Kind::Claude);
/// task.request.options.writable = true;
/// let child = task.start(&launcher)?;
/// let handle = child.handle();
/// std::thread::spawn(move || handle.steer("leave the public API as it is"));
/// let result = child.wait(|event| eprintln!("{event}"));
///
/// let mut follow_up = Task::new("now add a changelog entry")?;
/// follow_up.agent.session = result.session;
/// follow_up.request.options.writable = true;
/// follow_up.start(&launcher)?.wait(|_| ());
/// # Ok::<(), subjail::Error>(())
/// ```
pub mod agent {
    pub use subjail_agents::{
        Agent, Child, Event, Handle, Image, Kind, Outline, Schema, Session, Task, TaskResult,
    };
}

/// The same as [`agent`], whose tasks are for Codex unless they name another.
pub use agent as codex;
