//! Finds a host's real addresses as the user's system would: in its hosts file, then in DNS.

use std::io;
use std::net::IpAddr;
use std::sync::LazyLock;

use hickory_proto::op::Query;
use hickory_proto::rr::{Name, RecordType};
use hickory_resolver::config::{LookupIpStrategy, ResolveHosts};
use hickory_resolver::net::NetError;
use hickory_resolver::{Hosts, TokioResolver};
use subjail_policy::Host;

use super::dial::Unreachable;
use super::grants::on_both_loopbacks;

/// Far above what one jail may have under way, so that its slow look-ups fail no other's.
const MAX_QUERIES: usize = 4096;

static HOSTS_FILE: LazyLock<Hosts> = LazyLock::new(|| Hosts::from_system().unwrap_or_default());

static DNS: LazyLock<Result<TokioResolver, NetError>> = LazyLock::new(|| {
    let mut builder = TokioResolver::builder_tokio()?;
    let options = builder.options_mut();
    options.ip_strategy = LookupIpStrategy::Ipv4AndIpv6;
    options.max_active_requests = MAX_QUERIES;
    // It would still wait on DNS for the address family that the file lacks.
    options.use_hosts_file = ResolveHosts::Never;
    builder.build()
});

pub(super) async fn resolve(host: &Host) -> Result<Vec<IpAddr>, Unreachable> {
    let mut name = match host {
        Host::Address(address) => return Ok(vec![*address]),
        _ if host.is_loopback() => return Ok(on_both_loopbacks(0).map(|at| at.ip()).into()),
        Host::Name(name) => Name::from_ascii(name).map_err(|_| Unreachable::NoSuchHost)?,
    };
    let listed = in_hosts_file(&name);
    if !listed.is_empty() {
        return Ok(listed);
    }
    // Search domains complete a bare name, and never turn a granted domain into another.
    name.set_fqdn(name.num_labels() > 1);
    let dns = DNS.as_ref().map_err(|error| io::Error::other(format!("no name server: {error}")))?;
    match dns.lookup_ip(name).await {
        Ok(found) => Ok(found.iter().map(|address| address.to_canonical()).collect()),
        Err(error) if error.is_no_records_found() => Err(Unreachable::NoSuchHost),
        Err(error) => Err(io::Error::other(error).into()),
    }
}

fn in_hosts_file(name: &Name) -> Vec<IpAddr> {
    let find = |kind| HOSTS_FILE.lookup_static_host(&Query::query(name.clone(), kind));
    let found: Vec<_> = [RecordType::A, RecordType::AAAA].into_iter().filter_map(find).collect();
    let records = found.iter().flat_map(|lookup| lookup.answers());
    records.filter_map(|record| Some(record.data.ip_addr()?.to_canonical())).collect()
}
