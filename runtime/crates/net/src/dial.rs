//! Opens a TCP connection to the first of some addresses that answers. It checks no grant.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use hyper::Uri;
use hyper_util::rt::TokioIo;
use subjail_policy::Host;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower_service::Service;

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

pub(super) async fn connect_directly(
    targets: impl IntoIterator<Item = SocketAddr>,
) -> io::Result<TcpStream> {
    let stream = first_to_connect(targets, TcpStream::connect).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

pub(super) async fn first_to_connect<
    E: From<io::Error>,
    F: Future<Output = Result<TcpStream, E>>,
>(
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
