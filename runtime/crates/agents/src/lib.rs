//! Coding agents as jailed children.
//!
//! A [`Task`] runs on the caller's side, which may itself be in a jail: it sends the launcher a
//! request, and talks to the agent over that jail's pipes. On the launcher's side, which trusts
//! nothing that the caller sends, an adapter resolves the request against the user's own set-up.
//! Both sides are written once. `backend.rs` lists what each agent has to supply.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod agent;
mod backend;
mod backends;
mod briefing;
mod child;
mod claude;
mod codex;
mod conversation;
mod error;
mod event;
mod files;
mod filter;
mod follow_up;
mod helper;
mod inputs;
mod kind;
mod outcome;
mod packaging;
mod preparation;
mod role;
mod session;
mod skills;
mod task;
mod token_command;
pub mod wrap;

pub use agent::Agent;
pub use backends::{ADAPTERS, Diagnosis, diagnose, stand_in};
pub use child::{Child, Handle};
pub use codex::hint_at_outer_sandbox;
pub use error::AgentError;
pub use event::Event;
pub use inputs::{Image, Schema};
pub use kind::Kind;
pub use outcome::{Outline, TaskResult};
pub use session::{OPERATIONS, Session};
pub use task::Task;
