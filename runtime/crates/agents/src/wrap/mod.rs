//! `wrap`: what a stand-in does when an orchestrator calls an agent.

mod branches;
pub(crate) mod copies;
mod delegated;
mod landing;
mod surroundings;

pub use delegated::Delegated;
pub(crate) use delegated::{Wanted, lowering_note};
pub use landing::land;
pub(crate) use surroundings::{Surroundings, fingerprint};

use std::process::Command;

/// What to do for one start of a stand-in.
pub enum Call {
    /// Say this, and succeed. Orchestrators ask for the login before they start.
    LoginStatus(&'static str),
    /// Run the real agent in this jail.
    Direct(Command),
    /// The same, with each line of its stdin judged on the way in.
    Screened(Command, Box<dyn Fn(Vec<u8>) -> Verdict + Send>),
    Delegated(Box<Delegated>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Send this line to the agent, and tell the user if a mode was lowered.
    Pass { line: Vec<u8>, note: Option<String> },
    /// Send this line back to the orchestrator.
    Refuse(Vec<u8>),
}
