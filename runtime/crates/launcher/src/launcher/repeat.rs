//! A new jail with the policy that an earlier run had.

use std::num::NonZeroU16;
use std::path::PathBuf;

use subjail_base::Report;
use subjail_policy::PathSet;

use crate::patterns::{hide_entries, only_entries};
use crate::{Options, PublishedPort, Request, Switch};

impl Request {
    /// Asks for the grants of `run`, under its policy as a ceiling, which also passes on its
    /// restrictions and limits. A variable gets this caller's value, since no value is stored.
    #[doc(hidden)]
    pub fn repeat_policy(&mut self, run: &Report) {
        let (policy, network) = (&run.policy, &run.policy.network);
        let existing = |paths: &PathSet| -> Vec<PathBuf> {
            paths.iter().filter(|path| path.exists()).map(Into::into).collect()
        };
        let published = |&host: &u16| {
            let jail = network.jail_port(host).try_into().ok()?;
            Some(PublishedPort { host: host.try_into().ok()?, jail })
        };
        self.options = Options {
            sandbox: Some(policy.mode),
            scratch: policy.scratch,
            cd: Some(policy.workspace.clone()),
            read: existing(&policy.read),
            write: existing(&policy.write),
            only: only_entries(policy).collect(),
            hide: hide_entries(policy).collect(),
            env: policy.env.iter().cloned().collect(),
            allow_agent: policy.agents.iter().cloned().collect(),
            net: network.on.then_some(Switch::On),
            allow_host: network.hosts.iter().map(ToString::to_string).collect(),
            host_port: network.host_ports.iter().filter_map(|&it| NonZeroU16::new(it)).collect(),
            publish: network.publish.iter().filter_map(published).collect(),
            secret: network.secrets.iter().map(ToString::to_string).collect(),
            web_search: network.web_search,
            ..Options::default()
        };
        self.checked.push((format!("the run `{}`", run.label()), policy.clone()));
    }
}
