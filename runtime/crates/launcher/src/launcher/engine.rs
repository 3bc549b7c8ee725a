//! The launcher's own side, where the store and the jails are.

use std::io::Write;
use std::sync::Arc;

use serde_json::Value;
use subjail_base::error::Context;
use subjail_base::{Error, Result};
use subjail_policy::Policy;

use crate::adapter::{Adapter, PreparedAgent};
use crate::caller::Caller;
use crate::operation::Served;
use crate::pool::JailPool;
use crate::request::Request;
use crate::supervise::Node;

/// The one request besides a launch that needs the adapters.
pub(super) const PREVIEW: &str = "preview";

/// What the layers above add to a launcher.
#[derive(Clone, Copy)]
pub struct Registry {
    pub adapters: &'static [&'static dyn Adapter],
    /// What a jail may ask for, besides launches and the adapters' own operations.
    pub operations: &'static [Served],
}

/// Carries out the requests of one caller.
#[derive(Clone)]
pub(super) struct Engine {
    pub caller: Caller,
    /// The caller's place in the tree of running jails, if it is a jail.
    pub node: Option<Arc<Node>>,
    pub pool: JailPool,
    pub registry: Registry,
}

impl Engine {
    /// The policy that `request` would get.
    pub fn preview(&self, mut request: Request) -> Result<Policy> {
        self.prepare_agents(&mut request)?;
        self.caller.policy_for(&request)
    }

    /// Has the request's agent resolve it or, under `wrap`, every agent.
    pub fn prepare_agents(&self, request: &mut Request) -> Result<Vec<Box<dyn PreparedAgent>>> {
        let mut adapters = self.registry.adapters.to_vec();
        match &request.agent {
            Some(agent) => {
                adapters.retain(|adapter| adapter.name() == agent.kind);
                if adapters.is_empty() {
                    let message = format!("there is no agent `{}`", agent.kind);
                    return Err(Error::bad_input(message, "`subjail --help` lists the agents"));
                }
            }
            None if request.wrap => {}
            None => adapters.clear(),
        }
        adapters.into_iter().map(|adapter| adapter.prepare(&self.caller, request)).collect()
    }

    /// Carries out the operation that a jail names.
    pub fn perform_named(&self, name: &str, arguments: &str, out: &mut dyn Write) -> Result<Value> {
        if name == PREVIEW {
            let request = serde_json::from_str(arguments).cannot("read the request")?;
            return serde_json::to_value(self.preview(request)?).cannot("write the reply");
        }
        let Registry { adapters, operations } = self.registry;
        let mut served = operations.iter().chain(adapters.iter().flat_map(|it| it.operations()));
        let operation = served.find(|served| served.name == name).ok_or_else(|| {
            Error::bad_input(
                format!("the launcher has no operation `{name}`"),
                "use `/.subjail/bin/subjail`",
            )
        })?;
        (operation.perform)(arguments, &self.caller, out)
    }
}
