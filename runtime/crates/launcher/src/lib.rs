//! Admits requests, builds and supervises their jails, and keeps their runs. It knows no agent:
//! those are registered from above, as [`Adapter`]s.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

pub mod adapter;
pub mod admission;
pub mod caller;
mod credentials;
mod delegation;
mod group;
pub mod host;
mod launcher;
pub mod operation;
mod options;
pub mod own_folder;
pub mod patterns;
pub mod plan;
pub mod pool;
mod probe;
pub mod profile;
mod request;
pub mod review;
mod running;
pub mod runs;
mod selection;
pub mod settings;
pub mod store;
pub mod supervise;
mod view;

pub use adapter::Adapter;
pub use credentials::Credentials;
pub use group::{Delivery, Group, GroupIds, GroupOrder, QueuedTask};
pub use launcher::{EntryError, Launcher, Registry};
pub use options::{Options, PublishedPort, Size, Span, Switch};
pub use request::{AgentRequest, DEFAULT_IDLE, Request, Stdio, Trace};
pub use running::{Control, Progress, Running};
