//! The launcher's side of a jail's network: resolver, relay and model gateway.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use subjail_policy::{HostRule, Policy};

use crate::error::Context;
use crate::host::Host;
use crate::{Denial, Result, Tokens};

/// Where a jail with a gateway finds the model API.
pub(crate) const GATEWAY_URL: &str = "http://127.0.0.1:1023/v1";

/// Where the network books what one jail does. Its ancestors share the budgets.
pub(crate) trait Account: Send + Sync {
    fn deny(&self, denial: Denial);
    /// Counts one model request. If a budget is spent, it ends the run and returns `false`.
    fn admit_model_request(&self) -> bool;
    fn charge(&self, tokens: Tokens);
}

/// The user's model provider and the way to its credential.
pub(crate) struct Provider;

impl Provider {
    /// Reads the user's Codex configuration. `codex` is the host's binary, which refreshes a login.
    pub fn load(_host: &Host, _codex: &std::path::Path) -> Result<Arc<Self>> {
        Ok(Arc::new(Self))
    }
}

/// Reads the value of one `--allow-host`.
pub(crate) fn parse_grant(grant: &str) -> Result<Vec<HostRule>> {
    HostRule::parse(grant).cannot("read the host")
}

/// The files that replace the host's in a jail with a network of its own: path and content.
pub(crate) fn resolver_files() -> Vec<(&'static str, Vec<u8>)> {
    vec![("/etc/resolv.conf", b"nameserver 127.0.0.1\n".to_vec())]
}

/// One jail's network service. Dropping it closes every connection and published port.
pub(crate) struct Service;

impl Service {
    /// Does what can fail before the command runs, such as binding the published ports.
    /// Under `full` the jail has the host's network, and only the gateway is served.
    pub fn prepare(_policy: &Policy, _provider: Option<Arc<Provider>>) -> Result<Self> {
        Ok(Self)
    }

    /// Where this jail finds the model API.
    pub fn gateway_url(&self) -> String {
        GATEWAY_URL.into()
    }

    /// What the shim must set up. `None` leaves the jail on the host's network.
    pub fn plan(&self) -> Option<subjail_shim::network::Plan> {
        Some(subjail_shim::network::Plan::default())
    }

    /// Takes the sockets that the shim made for the plan.
    pub fn attach(&mut self, _sockets: Vec<OwnedFd>, _account: Arc<dyn Account>) -> Result<()> {
        Ok(())
    }

    /// Sockets that nobody serves yet. The supervisor calls `wake` when one is readable, so that a
    /// jail that never uses the network starts no runtime.
    pub fn dormant(&self) -> Vec<BorrowedFd<'_>> {
        Vec::new()
    }

    pub fn wake(&mut self) -> Result<()> {
        Ok(())
    }
}
