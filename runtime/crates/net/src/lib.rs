//! The launcher's side of a jail's network: resolver, relay and model gateway.

#![cfg_attr(not(test), warn(unused_crate_dependencies))]

mod accept;
mod dial;
mod dns;
pub mod gateway;
mod grants;
mod lookup;
mod named_ports;
mod outside;
mod proxy;
mod publish;
mod pump;
mod relay;
mod resolver_files;
mod secret;
mod service;
mod stand_ins;
#[cfg(test)]
mod still_clock;
mod tasks;
mod tls;

pub use grants::{explain, parse_grant};
pub use named_ports::add_ports;
pub use resolver_files::resolver_files;
pub use secret::{SecretProxy, parse_secret};
pub use service::Service;

use subjail_base::{Denial, Tokens};

/// Where the network books what one jail does. Its ancestors share the budgets.
pub trait Account: Send + Sync {
    /// A jail can cause any number of these, and the same one again and again.
    fn deny(&self, denial: Denial);
    /// Counts one model request. If a budget is spent, it ends the run and returns `false`.
    fn admit_model_request(&self) -> bool;
    fn charge(&self, tokens: Tokens);
}
