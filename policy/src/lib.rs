//! The permission lattice of subjail, as pure data.
//!
//! A [`Request`] says what a caller asks for. [`admit`] turns it into a [`Policy`] that is at most
//! every [`Ceiling`], or says which field is too high. Nothing here touches the system, so callers
//! resolve symlinks before they hand a path in.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod admit;
mod host;
mod limits;
mod mode;
mod network;
mod paths;
mod patterns;
mod policy;
mod refusal;
mod secret;
mod shared;

pub use admit::{Ceiling, Request, admit};
pub use host::{BadHost, Host, HostPattern, HostRule, is_inward};
pub use limits::{Limit, Limits};
pub use mode::{Mode, UnknownMode};
pub use network::{Network, Reach};
pub use paths::PathSet;
pub use patterns::{PatternList, Patterns};
pub use policy::Policy;
pub use refusal::{Excess, Field, Refusal};
pub use secret::{BadSecretGrant, SecretGrant};
