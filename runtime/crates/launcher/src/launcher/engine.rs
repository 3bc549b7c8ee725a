//! The launcher's own side, where the store and the jails are.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use serde_json::Value;
use subjail_base::error::Context;
use subjail_base::{Denial, DenialKind, Error, Result};
use subjail_net::Account;
use subjail_policy::{Policy, Refusal};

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
    /// The values of the caller's secrets, if it is a jail.
    pub tokens: Arc<BTreeMap<String, String>>,
    pub pool: JailPool,
    pub registry: Registry,
}

impl Engine {
    /// The policy that `request` would get.
    pub fn preview(&self, mut request: Request) -> Result<Policy> {
        self.prepare_agents(&mut request)?;
        let policy = self.caller.policy_for(&request)?;
        self.check_agent_names(&policy)?;
        self.tokens_for(&request, &policy)?;
        Ok(policy)
    }

    /// Has the request's agent resolve it or, under `wrap`, each agent that the jail is granted.
    pub fn prepare_agents(&self, request: &mut Request) -> Result<Vec<Box<dyn PreparedAgent>>> {
        let mut names = match &request.agent {
            Some(agent) => [agent.kind.clone()].into(),
            None if request.wrap => self.caller.policy_for(request)?.agents,
            None => return Ok(Vec::new()),
        };
        if names.is_empty() {
            names.extend(self.registry.adapters.first().map(|adapter| adapter.name().to_owned()));
            request.options.allow_agent.extend(names.iter().cloned());
        }
        let mut prepare = |name: &String| {
            let adapter = self.adapter(name)?;
            self.require_grant(adapter)?;
            adapter.prepare(&self.caller, request)
        };
        names.iter().map(&mut prepare).collect()
    }

    /// A misspelt grant would be idle.
    pub fn check_agent_names(&self, policy: &Policy) -> Result<()> {
        policy.agents.iter().try_for_each(|name| self.adapter(name).map(drop))
    }

    fn adapter(&self, name: &str) -> Result<&'static dyn Adapter> {
        let all = self.registry.adapters.iter().copied();
        all.clone().find(|adapter| adapter.name() == name).ok_or_else(|| {
            let known: Vec<_> = all.map(|adapter| format!("`{}`", adapter.name())).collect();
            Error::bad_input(
                format!("there is no agent `{name}`"),
                format!("name {}", known.join(" or ")),
            )
        })
    }

    /// An adapter reads the user's set-up and may run their login helper, so a jail without the
    /// grant is turned away before that.
    fn require_grant(&self, adapter: &dyn Adapter) -> Result<()> {
        let (Some(jail), Some(node)) = (&self.caller.parent, &self.node) else { return Ok(()) };
        let name = adapter.name();
        jail.policy.check_agent(name).map_err(|excess| {
            let flag = Some(format!("{} {name}", excess.field));
            node.deny(Denial { kind: DenialKind::Agent, target: name.to_owned(), flag });
            Refusal { excess, holder: jail.holder() }.into()
        })
    }

    /// Carries out the operation that a jail names.
    pub fn perform_named(&self, name: &str, arguments: &str, out: &mut dyn Write) -> Result<Value> {
        if name == PREVIEW {
            let request = serde_json::from_str(arguments).cannot("read the request")?;
            return serde_json::to_value(self.preview(request)?).cannot("write the reply");
        }
        let Registry { adapters, operations } = self.registry;
        let find = |served: &'static [Served]| served.iter().find(|served| served.name == name);
        let owner = adapters.iter().find(|adapter| find(adapter.operations()).is_some());
        owner.map_or(Ok(()), |&adapter| self.require_grant(adapter))?;
        let operation = find(owner.map_or(operations, |it| it.operations())).ok_or_else(|| {
            Error::bad_input(
                format!("the launcher has no operation `{name}`"),
                "use `/.subjail/bin/subjail`",
            )
        })?;
        (operation.perform)(arguments, &self.caller, out)
    }
}
