//! Hosts, the rules that grant them, and the addresses that only an exact grant reaches.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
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
        let bracketed = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        if let Ok(address) = bracketed.unwrap_or(&name).parse::<IpAddr>() {
            return Ok(Self::Address(address.to_canonical()));
        }
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if name.len() > 253 || !name.split('.').all(is_label) || ends_in_number(&name) {
            return Err(BadHost);
        }
        Ok(Self::Name(name))
    }
}

/// Resolvers and proxies read `127.1`, `2130706433` and `0x7f.1` as addresses, so none is a name.
fn ends_in_number(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name);
    match last.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => last.bytes().all(|byte| byte.is_ascii_digit()),
    }
}

impl Host {
    /// Whether this is a loopback address, `localhost` or a name under it.
    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => address.is_loopback(),
        }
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
///
/// The machine's own public addresses are inward too, which only the runtime can tell.
pub fn is_inward(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_inward_v4(address),
        IpAddr::V6(address) => is_inward_v6(address),
    }
}

fn is_inward_v4(address: Ipv4Addr) -> bool {
    match address.octets() {
        // "This network", then multicast, reserved and broadcast.
        [0 | 224.., ..] => true,
        // Carrier NAT.
        [100, 64..=127, ..] => true,
        // Protocol assignments, where one cloud keeps its metadata.
        [192, 0, 0, _] => true,
        // Benchmarking, which stand-in addresses come from.
        [198, 18 | 19, ..] => true,
        // Azure's platform address, which looks public and leads to the hypervisor.
        [168, 63, 129, 16] => true,
        _ => address.is_loopback() || address.is_private() || address.is_link_local(),
    }
}

fn is_inward_v6(address: Ipv6Addr) -> bool {
    let carried = |high: u16, low: u16| Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low));
    match address.segments() {
        // NAT64 and 6to4 lead to the IPv4 address that they carry.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_inward_v4(carried(high, low))
        }
        // Teredo tunnels through NAT, and the rest of 2001::/23 is protocol assignments.
        [0x2001, 0..0x200, ..] => true,
        // Global unicast is 2000::/3.
        [first, ..] => first & 0xe000 != 0x2000,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_host_is_one_host() {
        for (spelling, canonical) in [
            ("Example.TEST.", "example.test"),
            ("203.0.113.5.", "203.0.113.5"),
            ("[::ffff:203.0.113.5]", "203.0.113.5"),
            ("2001:DB8:0::1", "[2001:db8::1]"),
            ("3com.0xygen", "3com.0xygen"),
        ] {
            assert_eq!(spelling.parse::<Host>().unwrap().to_string(), canonical);
        }
    }

    #[test]
    fn numbers_that_resolvers_take_for_addresses_are_not_names() {
        for text in ["127.1", "2130706433", "0x7f000001", "0177.0.0.1", "1.0X7F", "[[::1]]", "a..b"]
        {
            assert!(text.parse::<Host>().is_err(), "{text}");
        }
    }

    #[test]
    fn inward_addresses_are_known_in_every_wrapping() {
        let inward = "0.0.0.0 127.0.0.2 10.0.0.1 172.31.0.1 192.168.0.1 169.254.0.1 100.64.0.1 \
            198.19.0.1 192.0.0.192 224.0.0.1 255.255.255.255 :: ::1 fe80::1 fd00::1 ff02::1 \
            ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::7f00:1 64:ff9b:1::cb00:7105 2002:a00:1:: 2001::1";
        let public = "203.0.113.5 172.32.0.1 100.128.0.1 198.20.0.1 2001:db8::1 \
            ::ffff:203.0.113.5 64:ff9b::cb00:7105 2002:cb00:7105::";
        for (addresses, expected) in [(inward, true), (public, false)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_inward(address.parse().unwrap()), expected, "{address}");
            }
        }
    }
}
