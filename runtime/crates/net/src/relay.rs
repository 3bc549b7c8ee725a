//! Carries a jail's TCP connections to the hosts that it was granted, and resets the others.

use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::net::sockopt::{ip_original_dst, ipv6_original_dst};
use subjail_base::DenialKind;
use subjail_policy::{Host, Network, Reach, SecretGrant};
use tokio::net::TcpStream;

use super::accept::ConnectionLimit;
use super::dial::{self, Unreachable};
use super::grants::{flag_for, loopback_addresses, loopback_forwards};
use super::outside;
use super::proxy::Scheme;
use super::pump::{self, Link};
use super::secret::{Interception, SecretProxy};
use super::stand_ins::StandIns;
use super::tasks::Scope;
use super::tls::{self, Opening};

const MAX_CONNECTIONS: usize = 2048;

pub(super) struct Relay {
    pub scope: Scope,
    pub network: Network,
    pub limit: ConnectionLimit,
    pub stand_ins: StandIns,
    /// Whether a refused name gets an address too, so that the connection tells its port.
    pub reveals_ports: bool,
    secrets: Option<Arc<SecretProxy>>,
}

impl Relay {
    pub fn new(scope: Scope, network: Network, secrets: Option<Arc<SecretProxy>>) -> Self {
        let limit = ConnectionLimit::new(&scope, DenialKind::Network, MAX_CONNECTIONS);
        Self {
            scope,
            network,
            limit,
            secrets,
            stand_ins: StandIns::default(),
            reveals_ports: false,
        }
    }

    /// Serves the listener that gets every connection bound for outside.
    pub fn serve_redirected(self: &Arc<Self>, listener: OwnedFd) -> io::Result<()> {
        let relay = self.clone();
        self.limit.accept(listener, move |inside| {
            let relay = relay.clone();
            async move {
                let (host, port) =
                    relay.destination(&inside).inspect_err(|_| pump::reset(&inside))?;
                let is_destination = |it: &SecretGrant| it.host == host && it.port == port;
                match relay.intercept(is_destination, Vec::new(), relay.network.reach(&host, port))
                {
                    Some(opened) => Box::pin(opened.serve(inside)).await,
                    None => {
                        relay.carry(&inside, host, port).await.inspect_err(|_| pump::reset(&inside))
                    }
                }
            }
        })
    }

    /// Serves a port of the jail's loopback that leads to `targets` on the host's.
    pub fn serve_host_port(&self, listener: OwnedFd, targets: Vec<SocketAddr>) -> io::Result<()> {
        let is_destination = |it: &SecretGrant| {
            targets.first().is_some_and(|own| loopback_addresses(&it.host, it.port).contains(own))
        };
        let without_secrets = Network { secrets: BTreeSet::new(), ..self.network.clone() };
        let is_granted = targets
            .first()
            .is_some_and(|own| loopback_forwards(&without_secrets).contains_key(own));
        let other_requests = if is_granted { Reach::Anywhere } else { Reach::Denied };
        let opened = self.intercept(is_destination, targets.clone(), other_requests);
        let scope = self.scope.clone();
        self.limit.accept(listener, move |inside| {
            let (scope, targets, opened) = (scope.clone(), targets.clone(), opened.clone());
            async move {
                if let Some(opened) = opened {
                    return Box::pin(opened.serve(inside)).await;
                }
                let connected = dial::connect_directly(targets).await;
                let outside = connected.inspect_err(|_| pump::reset(&inside))?;
                Link { inside: &inside, outside: &outside }.run(&scope).await
            }
        })
    }

    fn intercept(
        &self,
        is_destination: impl Fn(&SecretGrant) -> bool,
        loopback: Vec<SocketAddr>,
        other_requests: Reach,
    ) -> Option<Interception> {
        Interception::find(
            &self.scope,
            self.secrets.as_ref()?,
            is_destination,
            loopback,
            other_requests,
        )
    }

    async fn carry(&self, inside: &TcpStream, host: Host, port: u16) -> io::Result<()> {
        let reach = self.network.reach(&host, port);
        if reach == Reach::Denied {
            return Err(self.refuse(&host, port));
        }
        let scheme = if port == 80 { Scheme::Http } else { Scheme::Https };
        // Boxed, so that an open connection does not keep the memory that connecting took.
        let outside = match Box::pin(outside::connect(&host, port, reach, scheme)).await {
            Ok(outside) => outside,
            Err(Unreachable::Inward) => return Err(self.refuse(&host, port)),
            // A reset alone would leave the user no way to tell that the proxy is the cause.
            Err(Unreachable::Proxy(cause)) => {
                self.scope.deny(DenialKind::Network, format!("{host}:{port} ({cause})"), None);
                return Err(io::Error::other(cause));
            }
            Err(failure) => return Err(io::Error::other(failure)),
        };
        let opening = Box::pin(self.checked_opening(inside, port, reach));
        Link { inside, outside: &outside }.run_after(&self.scope, opening).await
    }

    /// Where the jail meant to connect to.
    fn destination(&self, inside: &TcpStream) -> io::Result<(Host, u16)> {
        let original: SocketAddr = if inside.local_addr()?.is_ipv4() {
            ip_original_dst(inside)?.into()
        } else {
            ipv6_original_dst(inside)?.into()
        };
        let address = original.ip().to_canonical();
        if address.is_loopback() {
            // It was not redirected: something is probing the jail's own ports.
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let named = match address {
            IpAddr::V4(address) => self.stand_ins.host_at(address),
            IpAddr::V6(_) => None,
        };
        Ok((named.unwrap_or(Host::Address(address)), original.port()))
    }

    /// The client's first bytes, unless they ask a shared server for a name with less reach.
    async fn checked_opening(
        &self,
        inside: &TcpStream,
        port: u16,
        reach: Reach,
    ) -> io::Result<Vec<u8>> {
        if self.network.on && reach == Reach::Public {
            return Ok(Vec::new());
        }
        match tls::read_opening(inside, port).await? {
            (Opening::Names(name), _) if self.network.reach(&name, port) < reach => {
                Err(self.refuse(&name, port))
            }
            (Opening::Unreadable, _) => {
                let target = format!("an unreadable TLS handshake on port {port}");
                self.scope.deny(DenialKind::Network, target, None);
                Err(io::ErrorKind::InvalidData.into())
            }
            (_, bytes) => Ok(bytes),
        }
    }

    fn refuse(&self, host: &Host, port: u16) -> io::Error {
        self.scope.deny(DenialKind::Network, format!("{host}:{port}"), Some(flag_for(host, port)));
        io::ErrorKind::PermissionDenied.into()
    }
}
