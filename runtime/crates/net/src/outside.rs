//! Connections from the launcher to the world: direct or proxied, under the inward rule.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use subjail_policy::{Host, Reach, is_inward};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::dial::{Unreachable, connect_directly, first_to_connect};
use super::lookup::resolve;
use super::proxy::{Proxy, Scheme};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Finds out, while the jail is still resolving `host`, whether connecting is bound to fail.
pub(super) async fn check_name(host: &Host, reach: Reach) -> Result<(), Unreachable> {
    let proxy =
        Proxy::for_host(host, Scheme::Https).or_else(|| Proxy::for_host(host, Scheme::Http));
    match (reach, proxy) {
        (Reach::Anywhere, Some(_)) => Ok(()),
        (_, proxy) => addresses_within(host, reach, proxy.is_some()).await.map(drop),
    }
}

/// Connects to `host`. Below [`Reach::Anywhere`] the connection, through a proxy too, goes to an
/// address that was checked and never to the name.
pub(super) async fn connect(
    host: &Host,
    port: u16,
    reach: Reach,
    scheme: Scheme,
) -> Result<TcpStream, Unreachable> {
    let connecting = async {
        let proxy = Proxy::for_host(host, scheme);
        if let (Reach::Anywhere, Some(proxy)) = (reach, &proxy) {
            return proxy.tunnel(format!("{host}:{port}")).await;
        }
        let addresses = addresses_within(host, reach, proxy.is_some()).await?;
        let targets = addresses.into_iter().map(|address| SocketAddr::new(address, port));
        match &proxy {
            Some(proxy) => first_to_connect(targets, |to| proxy.tunnel(to.to_string())).await,
            None => Ok(connect_directly(targets).await?),
        }
    };
    timeout(CONNECT_TIMEOUT, connecting).await.map_err(io::Error::from)?
}

async fn addresses_within(
    host: &Host,
    reach: Reach,
    is_proxied: bool,
) -> Result<Vec<IpAddr>, Unreachable> {
    let mut addresses = match resolve(host).await {
        Err(_) if is_proxied => return Err(Unreachable::Inward),
        resolved => resolved?,
    };
    if reach < Reach::Anywhere {
        let own = own_networks()?;
        addresses.retain(|at| !is_inward(*at) && !own.iter().any(|network| network.contains(at)));
    }
    if addresses.is_empty() { Err(Unreachable::Inward) } else { Ok(addresses) }
}

/// The addresses at which this machine answers, read each time since a VPN can add one.
fn own_networks() -> io::Result<Vec<ipnet::IpNet>> {
    let ip = |address: Option<SockaddrStorage>| {
        let ipv4 = address?.as_sockaddr_in().map(|v4| IpAddr::from(v4.ip()));
        ipv4.or(address?.as_sockaddr_in6().map(|v6| v6.ip().into()))
    };
    let network = |interface: nix::ifaddrs::InterfaceAddress| {
        let address = ip(interface.address)?;
        // On the loopback, a whole IPv4 subnet is local.
        if address.is_ipv4() && interface.flags.contains(InterfaceFlags::IFF_LOOPBACK) {
            return ipnet::IpNet::with_netmask(address, ip(interface.netmask)?).ok();
        }
        Some(address.into())
    };
    Ok(nix::ifaddrs::getifaddrs()?.filter_map(network).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::still_clock::{ends_after, listener, with_still_clock};

    #[test]
    fn connecting_has_30_seconds() {
        with_still_clock(async |_| {
            let (server, address) = listener().await;
            let host = Host::Address(address.ip());
            let attempt = || connect(&host, address.port(), Reach::Anywhere, Scheme::Https);
            // The first connection fills the server's queue, so the kernel ignores the next.
            rustix::net::listen(&server, 0).unwrap();
            let _queued = attempt().await.unwrap();
            let failure = ends_after(30, attempt()).await.unwrap_err();
            assert_eq!(failure.to_string(), "timed out");
        });
    }
}
