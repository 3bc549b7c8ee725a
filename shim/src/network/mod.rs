//! The jail's own network: a loopback, and the sockets through which the launcher serves it.
//!
//! The namespace has no link to the host. All that leaves it does so through a socket that was
//! made here and handed to the launcher.

mod helper;
mod netlink;
mod redirect;
mod routes;

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType};
use serde::{Deserialize, Serialize};

pub(crate) use helper::Helper;
pub use helper::{WANT_IPV4, WANT_IPV6};
use netlink::Netlink;

use crate::error::During;
use crate::{SetupError, Stage};

pub const HOSTNAME: &str = "subjail";
/// The jail's one address besides its loopback. Without one, `AI_ADDRCONFIG` resolves nothing.
pub const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

/// The sockets to make. They reach the launcher in the order of these fields, after the
/// resolver's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// Whether the launcher gets a channel on which to ask PID 1 for sockets of this namespace.
    pub helper: bool,
    /// The loopback port that gets every outbound TCP connection. The launcher gets the netlink
    /// socket that set this up, since closing that at once waits for an RCU grace period.
    pub redirect_to: Option<u16>,
    /// Where the launcher listens. IPv6 addresses are left out on a host without IPv6.
    pub listeners: Vec<SocketAddr>,
}

/// What every jail's fresh network namespace gets, before its plan is known.
pub(crate) struct Loopback {
    routing: Netlink,
    resolver: UdpSocket,
}

impl Loopback {
    /// Runs with every capability, in the new namespace, while the launcher is still planning.
    pub fn raise() -> io::Result<Self> {
        let routing = Netlink::open(None)?;
        routes::raise_loopback(&routing)?;
        Ok(Self { routing, resolver: UdpSocket::bind((Ipv4Addr::LOCALHOST, 53))? })
    }

    /// Returns the sockets for the launcher, and what PID 1 goes on serving.
    pub fn finish(self, plan: &Plan) -> Result<(Vec<OwnedFd>, Option<Helper>), SetupError> {
        let mut listeners = Vec::new();
        let mut has_ipv6 = false;
        for address in &plan.listeners {
            match listen(address) {
                Err(error) if address.is_ipv6() && lacks_ipv6(&error) => continue,
                listener => listeners.push(listener.during(Stage::Process, "listen in the jail")?),
            }
            has_ipv6 |= address.is_ipv6();
        }
        let mut sockets = vec![self.resolver.into()];
        let pair = plan.helper.then(Helper::pair).transpose();
        let (helper, channel) = pair.during(Stage::Process, "create a socket")?.unzip();
        sockets.extend(channel);
        if let Some(port) = plan.redirect_to {
            let redirect = redirect::outbound_tcp(port, has_ipv6);
            sockets.push(redirect.during(Stage::Network, "redirect the jail's connections")?);
            routes::route_everything_locally(&self.routing, has_ipv6)
                .during(Stage::Process, "route the jail's connections")?;
        }
        sockets.extend(listeners);
        Ok((sockets, helper))
    }
}

/// Whether `error` is how a host with IPv6 switched off refuses an IPv6 socket or address.
pub fn lacks_ipv6(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EAFNOSUPPORT | libc::EADDRNOTAVAIL))
}

/// A listener that does not block, with room for a burst of connections.
pub fn listen(address: &SocketAddr) -> io::Result<OwnedFd> {
    let socket =
        tcp_socket(if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 })?;
    net::sockopt::set_socket_reuseaddr(&socket, true)?;
    net::bind(&socket, address)?;
    net::listen(&socket, 4096)?;
    Ok(socket)
}

fn tcp_socket(family: AddressFamily) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(net::socket_with(family, SocketType::STREAM, flags, None)?)
}
