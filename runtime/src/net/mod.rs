//! The launcher's side of a jail's network: resolver, relay and model gateway.

mod dns;
mod gateway;
mod grants;
mod lookup;
mod outside;
mod proxy;
mod publish;
mod pump;
mod relay;
mod resolver_files;
mod service;
mod tasks;
mod tls;

pub(crate) use gateway::Provider;
pub(crate) use grants::{explain, parse_grant};
pub(crate) use resolver_files::resolver_files;
pub(crate) use service::Service;

use crate::{Denial, Tokens};

/// Where the network books what one jail does. Its ancestors share the budgets.
pub(crate) trait Account: Send + Sync {
    /// The network reports each denial once, and a bounded number of them.
    fn deny(&self, denial: Denial);
    /// Counts one model request. If a budget is spent, it ends the run and returns `false`.
    fn admit_model_request(&self) -> bool;
    fn charge(&self, tokens: Tokens);
}
