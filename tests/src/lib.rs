//! The harness for black-box tests of `subjail`; `docs/testing.md` is its manual.
//!
//! A test's body runs in namespaces of its own, on a [`TestHost`] with a fresh home and workspace.

mod agents;
mod command;
mod guard;
mod host;
pub mod internet;
mod isolation;
mod layout;
pub mod mcp;
mod output;
mod processes;
mod programs;
mod setup;
mod snapshot;
mod terminal;
mod toolchains;
mod wait;

pub use agents::MODEL_KEY;
pub use command::{Background, Cmd};
pub use host::TestHost;
pub use isolation::{as_root, as_root_with, as_user, as_user_with, text_as_user};
pub use layout::USER_ID;
pub use nix::errno::Errno;
pub use nix::sys::signal::Signal;
pub use output::Output;
pub use processes::Process;
pub use scripted_model::ScriptedModel;
pub use setup::Setup;
pub use snapshot::steady;
pub use terminal::Terminal;
pub use wait::{wait_for, wait_until};
