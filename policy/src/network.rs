use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::refusal::list;
use crate::{Excess, Field, Host, HostPattern, HostRule, SecretGrant, is_inward};

/// What a jail may reach beyond its own loopback. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// `--net on`: every host and port, except at inward addresses.
    pub on: bool,
    pub hosts: BTreeSet<HostRule>,
    /// Ports of the host's loopback.
    pub host_ports: BTreeSet<u16>,
    /// Ports of the host's loopback that lead into the jail.
    pub publish: BTreeSet<u16>,
    /// The jail's port for each of `publish` that leads to another number. This grants nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub publish_to: Vec<(u16, u16)>,
    /// Whether the model provider may search the web for an agent.
    pub web_search: bool,
    /// Tokens that the launcher adds to requests. The jail holds placeholders.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub secrets: BTreeSet<SecretGrant>,
}

/// How far a grant goes for one host and port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Denied,
    /// Only if the host is at a public address.
    Public,
    /// At any address, inward ones too.
    Anywhere,
}

impl Network {
    pub fn reach(&self, host: &Host, port: u16) -> Reach {
        self.reach_of(&HostPattern::Exact(host.clone()), port)
    }

    /// The jail's port that the published port `host` leads to.
    pub fn jail_port(&self, host: u16) -> u16 {
        self.publish_to.iter().find(|(from, _)| *from == host).map_or(host, |&(_, to)| to)
    }

    /// Adds `secret`, and with it its host, unless it is for only some requests to that host.
    pub fn grant_secret(&mut self, secret: SecretGrant) {
        self.hosts.extend((!secret.is_narrowed()).then(|| secret.rule()));
        self.secrets.insert(secret);
    }

    fn reach_of(&self, pattern: &HostPattern, port: u16) -> Reach {
        let rules = self.hosts.iter().filter(|rule| rule.port == port);
        let granted = rules.filter(|rule| rule.pattern.covers(pattern)).map(HostRule::reach);
        let best = granted.chain(self.on.then_some(Reach::Public)).max().unwrap_or(Reach::Denied);
        match (best, pattern) {
            (Reach::Public, HostPattern::Exact(Host::Address(at))) if is_inward(*at) => {
                Reach::Denied
            }
            _ => best,
        }
    }

    /// `--allow-host localhost:PORT` is `--host-port PORT`, and has to compare as that.
    pub(crate) fn spell_loopback_as_ports(&mut self) {
        let is_localhost = |rule: &HostRule| {
            rule.inward
                && matches!(&rule.pattern, HostPattern::Exact(host @ Host::Name(_)) if host.is_loopback())
        };
        self.host_ports.extend(self.hosts.extract_if(.., is_localhost).map(|rule| rule.port));
    }

    /// Naming a host exactly must not open inward addresses that `parent` keeps closed.
    pub(crate) fn inherit_restrictions(&mut self, parent: &Self) {
        let lower = |mut rule: HostRule| {
            rule.inward &= parent.reach_of(&rule.pattern, rule.port) != Reach::Public;
            rule
        };
        self.hosts = std::mem::take(&mut self.hosts).into_iter().map(lower).collect();
    }

    pub(crate) fn check_within(&self, parent: &Self) -> Result<(), Excess> {
        if self.on && !parent.on {
            return Err(Excess::new(Field::Net, "on", "off"));
        }
        if self.web_search && !parent.web_search {
            return Err(Excess::new(Field::WebSearch, "on", "off"));
        }
        let is_granted = |secret: &&SecretGrant| parent.secrets.iter().any(|it| it.covers(secret));
        if let Some(secret) = self.secrets.iter().find(|secret| !is_granted(secret)) {
            return Err(Excess::new(Field::Secret, secret, list(&parent.secrets)));
        }
        let goes_further = |rule: &&HostRule| {
            self.reach_of(&rule.pattern, rule.port) > parent.reach_of(&rule.pattern, rule.port)
        };
        if let Some(rule) = self.hosts.iter().find(goes_further) {
            let granted = parent.hosts.iter().map(HostRule::to_string);
            let public = parent.on.then(|| "public hosts".to_owned());
            return Err(Excess::new(Field::AllowHost, rule, list(granted.chain(public))));
        }
        check_subset(Field::HostPort, &self.host_ports, &parent.host_ports)?;
        check_subset(Field::Publish, &self.publish, &parent.publish)
    }
}

impl HostRule {
    fn reach(&self) -> Reach {
        if self.inward { Reach::Anywhere } else { Reach::Public }
    }
}

pub(crate) fn check_subset<T: Ord + std::fmt::Display>(
    field: Field,
    asked: &BTreeSet<T>,
    granted: &BTreeSet<T>,
) -> Result<(), Excess> {
    match asked.difference(granted).next() {
        Some(extra) => Err(Excess::new(field, extra, list(granted))),
        None => Ok(()),
    }
}
