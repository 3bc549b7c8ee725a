//! How the layer above teaches the launcher an agent.

use subjail_base::{Report, Result};
use subjail_net::gateway::Route;
use subjail_policy::Policy;

use crate::caller::Caller;
use crate::operation::Served;
use crate::plan::JailExtras;
use crate::request::Request;
use crate::store::LiveRun;

/// The launcher's side of one kind of agent.
pub trait Adapter: Sync {
    /// The name in [`AgentRequest::kind`](crate::AgentRequest::kind).
    fn name(&self) -> &'static str;

    /// What a jail may ask of this adapter besides a launch.
    fn operations(&self) -> &'static [Served];

    /// Resolves a request for this agent, or for `wrap`, against the user's own set-up. It runs
    /// before admission, and may narrow `request` or add to its `from`.
    fn prepare(&self, caller: &Caller, request: &mut Request) -> Result<Box<dyn PreparedAgent>>;
}

/// An agent whose request is resolved, and waits for admission.
pub trait PreparedAgent {
    /// How the gateway serves the agent's model requests.
    fn route(&self) -> Route;

    /// Adds to `extras` what the agent needs in its jail.
    fn equip(self: Box<Self>, launch: &Launch, extras: &mut JailExtras) -> Result<()>;
}

/// An admitted launch, as an adapter sees it.
pub struct Launch<'a> {
    pub caller: &'a Caller,
    pub request: &'a Request,
    pub policy: &'a Policy,
    pub run: &'a LiveRun,
    pub gateway_url: &'a str,
    /// Runs a further jail for the user, to its end, such as one that fills a cache.
    pub run_helper: &'a dyn Fn(Request, JailExtras) -> Result<Report>,
}
