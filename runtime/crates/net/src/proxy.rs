//! The user's proxy: which connections take it, and tunnels through it.

use std::io;
use std::sync::LazyLock;

use hyper::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use subjail_policy::Host;
use tokio::net::TcpStream;
use tower_service::Service;

use super::dial::{Dial, Unreachable, causes, connect_directly, host_and_port};
use super::lookup::resolve;

static SETTINGS: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);

/// Which variable applies to a connection: `HTTP_PROXY` or `HTTPS_PROXY`.
#[derive(Clone, Copy)]
pub(super) enum Scheme {
    Http,
    Https,
}

pub(super) struct Proxy(Intercept);

impl Proxy {
    pub fn for_host(host: &Host, scheme: Scheme) -> Option<Self> {
        let url = match scheme {
            _ if host.is_loopback() => return None,
            Scheme::Http => format!("http://{host}"),
            Scheme::Https => format!("https://{host}"),
        };
        SETTINGS.intercept(&url.parse().ok()?).map(Self)
    }

    /// A tunnel to `target`, which is `HOST:PORT`.
    pub async fn tunnel(&self, target: String) -> Result<TcpStream, Unreachable> {
        let target: Uri = target.parse().map_err(io::Error::other)?;
        // This has no login in it.
        let address = self.0.uri();
        let dial = Dial(|address| Box::pin(dial(address)));
        let tunnel = match address.scheme_str() {
            Some("http") => {
                let mut proxy = Tunnel::new(address.clone(), dial);
                if let Some(login) = self.0.basic_auth() {
                    proxy = proxy.with_auth(login.clone());
                }
                proxy.call(target).await.map_err(|error| causes(&error))
            }
            Some("socks5" | "socks5h") => {
                let mut proxy = SocksV5::new(address.clone(), dial);
                if let Some((user, password)) = self.0.raw_auth() {
                    proxy = proxy.with_auth(user.into(), password.into());
                }
                proxy.call(target).await.map_err(|error| error.to_string())
            }
            _ => Err("only `http://` and `socks5://` proxies are supported".into()),
        };
        let failed = |cause| Unreachable::Proxy(format!("the proxy {address} failed: {cause}"));
        tunnel.map(TokioIo::into_inner).map_err(failed)
    }
}

async fn dial(proxy: Uri) -> Result<TcpStream, Unreachable> {
    let (host, port) = host_and_port(&proxy)?;
    let targets = resolve(&host).await?.into_iter().map(|address| (address, port).into());
    Ok(connect_directly(targets).await?)
}
