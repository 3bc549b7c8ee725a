//! Hosts, the rules that grant them, and the addresses that only an exact grant reaches.

use std::net::{IpAddr, Ipv4Addr};
use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A host in its one canonical spelling: lower case, no trailing dot, IPv4 never mapped into IPv6.
#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Host {
    Name(String),
    Address(IpAddr),
}

/// Text that is not a host or a grant of one.
#[derive(Debug, thiserror::Error)]
#[error("write a host as `example.com`, `*.example.com`, `example.com:8443` or `[2001:db8::1]:22`")]
pub struct BadHost;

impl FromStr for Host {
    type Err = BadHost;

    fn from_str(text: &str) -> Result<Self, BadHost> {
        if let Ok(address) = text.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err(BadHost);
        }
        Ok(Self::Name(name))
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HostPattern {
    Exact(Host),
    /// Every name that ends in `.` and this domain, but not the domain itself.
    Subdomains(String),
}

impl HostPattern {
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            _ if self == other => true,
            (Self::Subdomains(domain), Self::Exact(Host::Name(name)) | Self::Subdomains(name)) => {
                name.strip_suffix(domain).is_some_and(|front| front.ends_with('.'))
            }
            _ => false,
        }
    }
}

/// One port of the hosts that match a pattern.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct HostRule {
    pub pattern: HostPattern,
    pub port: u16,
    /// Whether the host may be at an inward address. Only an exact grant can allow that.
    pub inward: bool,
}

impl HostRule {
    /// Reads `HOST[:PORT]` or `*.DOMAIN[:PORT]`. With no port, it grants 80 and 443.
    pub fn parse(grant: &str) -> Result<Vec<Self>, BadHost> {
        let (host, ports) = match grant.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, vec![port.parse().ok().filter(|&port| port != 0).ok_or(BadHost)?])
            }
            _ => (grant, vec![80, 443]),
        };
        let pattern = match host.strip_prefix("*.").map(str::parse).transpose()? {
            Some(Host::Name(domain)) => HostPattern::Subdomains(domain),
            Some(Host::Address(_)) => return Err(BadHost),
            None => HostPattern::Exact(host.parse()?),
        };
        let inward = matches!(pattern, HostPattern::Exact(_));
        Ok(ports.into_iter().map(|port| Self { pattern: pattern.clone(), port, inward }).collect())
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.pattern {
            HostPattern::Exact(host) => write!(f, "{host}:{}", self.port),
            HostPattern::Subdomains(domain) => write!(f, "*.{domain}:{}", self.port),
        }
    }
}

/// Whether `address` leads to this machine or its neighbours and not to the public internet.
pub fn is_inward(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_inward_v4(address),
        // Global unicast is 2000::/3.
        IpAddr::V6(address) => address.segments()[0] & 0xe000 != 0x2000,
    }
}

fn is_inward_v4(address: Ipv4Addr) -> bool {
    let [first, second, ..] = address.octets();
    let is_carrier_nat = first == 100 && second & 0xc0 == 64;
    address.is_loopback()
        || address.is_private()
        || address.is_link_local()
        || is_carrier_nat
        || first == 0
        || first >= 224
}
