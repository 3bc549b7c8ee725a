//! What the user's grants mean for a name or an address, and the flag that would grant more.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use subjail_base::{Error, Result};
use subjail_policy::{Host, HostPattern, HostRule, Mode, Network, Policy, Reach, SecretGrant};

/// The hosts that each `--allow-host @NAME` stands for.
const SETS: &[(&str, &[&str])] = &[
    ("conda", &["conda.anaconda.org", "repo.anaconda.com"]),
    ("crates", &["crates.io", "index.crates.io", "static.crates.io"]),
    (
        "github",
        &[
            "github.com",
            "api.github.com",
            "codeload.github.com",
            "objects.githubusercontent.com",
            "raw.githubusercontent.com",
            "release-assets.githubusercontent.com",
        ],
    ),
    ("go", &["proxy.golang.org", "sum.golang.org"]),
    ("maven", &["repo.maven.apache.org", "repo1.maven.org"]),
    ("npm", &["registry.npmjs.org", "registry.yarnpkg.com"]),
    ("pypi", &["pypi.org", "files.pythonhosted.org"]),
    ("rubygems", &["rubygems.org", "index.rubygems.org"]),
];

/// Reads the value of one `--allow-host`.
pub fn parse_grant(grant: &str) -> Result<Vec<HostRule>> {
    let Some(name) = grant.strip_prefix('@') else {
        return HostRule::parse(grant).map_err(|bad| not_a_host(grant, bad));
    };
    let Some((_, hosts)) = SETS.iter().find(|(set, _)| set.eq_ignore_ascii_case(name)) else {
        let known: Vec<_> = SETS.iter().map(|(set, _)| format!("@{set}")).collect();
        let hint = format!("use one of {}", known.join(", "));
        return Err(Error::bad_input(format!("there is no set of hosts named `{grant}`"), hint));
    };
    Ok(hosts.iter().copied().flat_map(HostRule::parse).flatten().collect())
}

fn not_a_host(text: &str, bad: subjail_policy::BadHost) -> Error {
    let hint = match url::Url::parse(text).as_ref().map(|url| (url.host_str(), url.port())) {
        Ok((Some(host), Some(port))) => format!("write just `{host}:{port}`"),
        Ok((Some(host), None)) => format!("write just `{host}`"),
        _ if text == "*" => "use `--net on` to grant every public host".into(),
        _ => bad.to_string(),
    };
    Error::bad_input(format!("`{text}` is not a host"), hint)
}

/// What `subjail why` says of a host.
pub struct Explanation {
    /// `HOST:PORT`, in its canonical spelling.
    pub target: String,
    /// `Public` is reachable unless the name leads to an inward address, which is not looked up.
    pub reach: Reach,
    /// The flag that would take `reach` further, if any would.
    pub flag: Option<String>,
}

/// Whether a jail with `policy` reaches `HOST[:PORT]`. The port is 443 unless given.
pub fn explain(policy: &Policy, target: &str) -> Result<Explanation> {
    let rule = HostRule::parse(target).map_err(|bad| not_a_host(target, bad))?.pop();
    let Some(HostRule { pattern: HostPattern::Exact(host), port, .. }) = rule else {
        return Err(Error::bad_input(format!("`{target}` is a pattern"), "name one host"));
    };
    let is_forwarded = || {
        let forwards = loopback_forwards(&policy.network);
        loopback_addresses(&host, port).iter().any(|address| forwards.contains_key(address))
    };
    let reach = match policy.mode {
        Mode::Full => Reach::Anywhere,
        _ if host.is_loopback() && is_forwarded() => Reach::Anywhere,
        _ if host.is_loopback() => Reach::Denied,
        _ => policy.network.reach(&host, port),
    };
    let flag = (reach < Reach::Anywhere).then(|| flag_for(&host, port));
    Ok(Explanation { target: format!("{host}:{port}"), reach, flag })
}

/// The flag that grants `port` of `host`, ready to paste into a shell.
pub(super) fn flag_for(host: &Host, port: u16) -> String {
    if on_both_loopbacks(port).iter().any(|own| loopback_addresses(host, port).contains(own)) {
        return format!("--host-port {port}");
    }
    let port = if matches!(port, 80 | 443) { String::new() } else { format!(":{port}") };
    match host {
        Host::Address(address) if address.is_ipv6() => format!("--allow-host '{host}{port}'"),
        Host::Name(name) if port.is_empty() => match set_with(name) {
            Some(set) => format!("--allow-host @{set}"),
            None => format!("--allow-host {name}"),
        },
        _ => format!("--allow-host {host}{port}"),
    }
}

fn set_with(name: &str) -> Option<&'static str> {
    SETS.iter().find(|(_, hosts)| hosts.contains(&name)).map(|(set, _)| *set)
}

/// The furthest that `host` is granted, on any port.
pub(super) fn reach_on_any_port(network: &Network, host: &Host) -> Reach {
    if network.secrets.iter().any(|secret| secret.host == *host) {
        return Reach::Anywhere;
    }
    let ports = network.hosts.iter().map(|rule| rule.port).chain([443]);
    ports.map(|port| network.reach(host, port)).max().unwrap_or(Reach::Denied)
}

/// Whether any grant is for more than the host's loopback.
pub(super) fn leads_outside(network: &Network) -> bool {
    network.on || rules(network).any(|rule| loopback_host(&rule).is_none())
}

/// Each host that the jail may connect to, if only for some requests.
fn rules(network: &Network) -> impl Iterator<Item = HostRule> {
    network.hosts.iter().cloned().chain(network.secrets.iter().map(SecretGrant::rule))
}

/// The granted addresses of the host's loopback, each with those to try for it in order.
pub(super) fn loopback_forwards(network: &Network) -> BTreeMap<SocketAddr, Vec<SocketAddr>> {
    let named = rules(network).filter(|rule| rule.inward);
    let named = named.filter_map(|rule| Some(loopback_addresses(loopback_host(&rule)?, rule.port)));
    let ports = network.host_ports.iter().map(|&port| on_both_loopbacks(port).to_vec());
    let mut forwards = BTreeMap::new();
    for addresses in named.chain(ports) {
        for &address in &addresses {
            let mut targets = addresses.clone();
            targets.sort_by_key(|&target| target != address);
            forwards.insert(address, targets);
        }
    }
    forwards
}

fn loopback_host(rule: &HostRule) -> Option<&Host> {
    match &rule.pattern {
        HostPattern::Exact(host) if host.is_loopback() => Some(host),
        _ => None,
    }
}

pub(super) fn loopback_addresses(host: &Host, port: u16) -> Vec<SocketAddr> {
    match host {
        _ if !host.is_loopback() => Vec::new(),
        Host::Address(address) => vec![(*address, port).into()],
        Host::Name(_) => on_both_loopbacks(port).to_vec(),
    }
}

pub(super) fn on_both_loopbacks(port: u16) -> [SocketAddr; 2] {
    [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()]
}
