//! Connections from the launcher to the world: direct or proxied, under the inward rule.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use hyper::Uri;
use hyper_util::rt::TokioIo;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;
use subjail_policy::{Host, Reach, is_inward};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower_service::Service;

use super::lookup::resolve;
use super::proxy::{Proxy, Scheme};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long one address has before the next is tried beside it, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);
const MAX_ADDRESSES: usize = 8;

#[derive(Debug, thiserror::Error)]
pub(super) enum Unreachable {
    /// Or else only the proxy knows the address, so that it cannot be checked.
    #[error("it is at an inward address")]
    Inward,
    #[error("the name does not resolve")]
    NoSuchHost,
    #[error("{0}")]
    Proxy(String),
    #[error(transparent)]
    Failed(#[from] io::Error),
}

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

pub(super) async fn connect_directly(
    targets: impl IntoIterator<Item = SocketAddr>,
) -> io::Result<TcpStream> {
    let stream = first_to_connect(targets, TcpStream::connect).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn first_to_connect<E: From<io::Error>, F: Future<Output = Result<TcpStream, E>>>(
    targets: impl IntoIterator<Item = SocketAddr>,
    connect: impl Fn(SocketAddr) -> F,
) -> Result<TcpStream, E> {
    let mut waiting = targets.into_iter().take(MAX_ADDRESSES);
    let mut attempts = FuturesUnordered::new();
    let mut failure = io::Error::from(io::ErrorKind::HostUnreachable).into();
    loop {
        attempts.extend(waiting.next().map(&connect));
        match timeout(HEAD_START, attempts.next()).await {
            Ok(Some(Ok(stream))) => return Ok(stream),
            Ok(Some(Err(error))) => failure = error,
            Ok(None) => return Err(failure),
            Err(_still_trying) => {}
        }
    }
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

pub(super) fn host_and_port(uri: &Uri) -> io::Result<(Host, u16)> {
    let host = uri.host().unwrap_or_default().parse().map_err(io::Error::other)?;
    Ok((host, uri.port_u16().unwrap_or(if uri.scheme_str() == Some("https") { 443 } else { 80 })))
}

/// An error and its sources, as one line.
pub(super) fn causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

type Dialing<T> = futures_util::future::BoxFuture<'static, Result<T, Unreachable>>;

/// A function that connects, as the connector that hyper's clients take.
#[derive(Clone)]
pub(super) struct Dial(pub fn(Uri) -> Dialing<TcpStream>);

impl Service<Uri> for Dial {
    type Response = TokioIo<TcpStream>;
    type Error = Unreachable;
    type Future = Dialing<Self::Response>;

    fn poll_ready(
        &mut self,
        _: &mut std::task::Context,
    ) -> std::task::Poll<Result<(), Unreachable>> {
        std::task::Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let dialing = self.0(uri);
        Box::pin(async { dialing.await.map(TokioIo::new) })
    }
}
