//! One jail's sockets, from the plan that asks for them to the tasks that serve them.

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags, Timespec};
use subjail_base::error::Context;
use subjail_base::{Error, Result};
use subjail_policy::{Mode, Network, Policy};
use subjail_shim::network::{Plan, listen};

use super::gateway::{Gateway, Route};
use super::grants::{self, on_both_loopbacks};
use super::relay::Relay;
use super::secret::SecretProxy;
use super::tasks::{Scope, Tasks};
use super::{Account, dns, publish};

/// Each takes two of the descriptors that one message from the shim can carry.
const MAX_HOST_PORTS: usize = 24;

/// One jail's network service. Dropping it closes every connection and published port.
///
/// Drop it after the jail has ended and before reading the account: what the jail sent last is
/// still delivered, and booked, then.
pub struct Service {
    network: Network,
    plan: Option<Plan>,
    routes: Vec<Route>,
    secrets: Option<Arc<SecretProxy>>,
    reveals_ports: bool,
    gateway_port: u16,
    gateway_path: String,
    /// The jail's loopback addresses that lead to the host's, and where each leads.
    forwarded: BTreeMap<SocketAddr, Vec<SocketAddr>>,
    dormant: Vec<(Role, OwnedFd)>,
    helper: Option<OwnedFd>,
    netfilter: Option<OwnedFd>,
    account: Option<Arc<dyn Account>>,
    tasks: Option<Tasks>,
}

enum Role {
    Resolver,
    Gateway,
    Redirected,
    HostPort(Vec<SocketAddr>),
    Published(u16),
}

impl Service {
    /// Does what can fail before the command runs, such as binding the published ports.
    /// Under `full` the jail has the host's network, and only the gateway is served.
    pub fn prepare(policy: &Policy, routes: Vec<Route>) -> Result<Self> {
        let mut service = Self {
            network: policy.network.clone(),
            plan: None,
            routes,
            secrets: None,
            reveals_ports: false,
            gateway_port: 0,
            gateway_path: String::new(),
            forwarded: BTreeMap::new(),
            dormant: Vec::new(),
            helper: None,
            netfilter: None,
            account: None,
            tasks: None,
        };
        if policy.mode < Mode::Full {
            service.plan_namespace()?;
        } else if !service.routes.is_empty() {
            service.network.web_search = true;
            service.listen_on_host().cannot("open the model gateway")?;
        }
        Ok(service)
    }

    /// Has a host refused as it is connected to, and not as it is looked up, so that its denial
    /// names the port. It grants nothing.
    pub fn reveal_ports(&mut self) {
        let port = self.spare_ports().nth(1);
        self.reveals_ports = true;
        if let Some(plan) = self.plan.as_mut().filter(|plan| plan.redirect_to.is_none()) {
            plan.redirect_to = port;
            plan.listeners.extend(port.into_iter().flat_map(on_both_loopbacks));
        }
    }

    /// Has connections to the hosts of the policy's secrets go through `secrets`.
    #[must_use]
    pub fn with_secrets(mut self, secrets: Option<Arc<SecretProxy>>) -> Self {
        self.secrets = secrets;
        self
    }

    fn plan_namespace(&mut self) -> Result<()> {
        self.forwarded = grants::loopback_forwards(&self.network);
        if self.forwarded.len() > 2 * MAX_HOST_PORTS {
            return Err(Error::bad_input(
                format!("more than {MAX_HOST_PORTS} ports of the host are granted"),
                "name fewer with `--host-port`",
            ));
        }
        for &host_port in &self.network.publish {
            let port = self.network.jail_port(host_port);
            if self.is_forwarded(port) {
                return Err(Error::bad_input(
                    format!("port {port} is both published and forwarded to the host"),
                    format!("drop `--publish {port}` or `--host-port {port}`"),
                ));
            }
            let listeners = publish::listen_on_host(host_port)?.into_iter();
            self.dormant.extend(listeners.map(|listener| (Role::Published(port), listener)));
        }

        let gateway_port = self.spare_ports().next().unwrap_or_default();
        let redirect_to =
            self.spare_ports().nth(1).filter(|_| grants::leads_outside(&self.network));
        let mut listeners: Vec<_> = self.forwarded.keys().copied().collect();
        listeners.extend(redirect_to.into_iter().flat_map(on_both_loopbacks));
        if !self.routes.is_empty() {
            self.gateway_port = gateway_port;
            listeners.push((Ipv4Addr::LOCALHOST, gateway_port).into());
        }
        self.plan = Some(Plan { helper: !self.network.publish.is_empty(), redirect_to, listeners });
        Ok(())
    }

    /// The jail cannot bind a port below 1024, so these are in no child's way.
    fn spare_ports(&self) -> impl Iterator<Item = u16> {
        (1..1024).rev().filter(|&port| !self.is_forwarded(port))
    }

    fn is_forwarded(&self, port: u16) -> bool {
        self.forwarded.keys().any(|address| address.port() == port)
    }

    /// Every user of the host can reach this port, so only a secret path is served.
    fn listen_on_host(&mut self) -> io::Result<()> {
        let listener = TcpListener::from(listen(&(Ipv4Addr::LOCALHOST, 0).into())?);
        let mut secret = [0; 16];
        rustix::rand::getrandom(&mut secret, rustix::rand::GetRandomFlags::empty())?;
        self.gateway_port = listener.local_addr()?.port();
        self.gateway_path = format!("/{:032x}", u128::from_ne_bytes(secret));
        self.dormant.push((Role::Gateway, listener.into()));
        Ok(())
    }

    /// Where this jail finds the gateway. Each route has its prefix below that.
    pub fn gateway_url(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.gateway_port, self.gateway_path)
    }

    /// What the shim must set up. `None` leaves the jail on the host's network.
    pub fn plan(&self) -> Option<Plan> {
        self.plan.clone()
    }

    /// Takes the sockets that the shim made for the plan.
    pub fn attach(&mut self, sockets: Vec<OwnedFd>, account: Arc<dyn Account>) -> Result<()> {
        self.account = Some(account);
        let Some(plan) = &self.plan else { return Ok(()) };
        let mut sockets = sockets.into_iter();
        self.dormant.extend(sockets.next().map(|socket| (Role::Resolver, socket)));
        self.helper = plan.helper.then(|| sockets.next()).flatten();
        self.netfilter = plan.redirect_to.and_then(|_| sockets.next());
        for listener in sockets.map(TcpListener::from) {
            let address = listener.local_addr().cannot("take over the jail's network")?;
            let role = match self.forwarded.remove(&address) {
                Some(targets) => Role::HostPort(targets),
                None if address.port() == self.gateway_port => Role::Gateway,
                None => Role::Redirected,
            };
            self.dormant.push((role, listener.into()));
        }
        Ok(())
    }

    /// Sockets that nobody serves yet. The supervisor calls `wake` when one is readable, so that a
    /// jail that never uses the network starts no runtime.
    pub fn dormant(&self) -> Vec<BorrowedFd<'_>> {
        self.dormant.iter().map(|(_, socket)| socket.as_fd()).collect()
    }

    pub fn wake(&mut self) -> Result<()> {
        let Some(account) = self.account.take() else { return Ok(()) };
        let started = Tasks::start(account).and_then(|(tasks, scope)| {
            self.tasks = Some(tasks);
            self.serve(&scope)
        });
        started.cannot("serve the jail's network")
    }

    fn serve(&mut self, scope: &Scope) -> io::Result<()> {
        let _runtime = scope.enter();
        let mut relay = Relay::new(scope.clone(), self.network.clone(), self.secrets.clone());
        relay.reveals_ports = self.reveals_ports;
        let relay = Arc::new(relay);
        let inside = self.helper.take().map(publish::Inside::new).transpose()?.map(Arc::new);
        for (role, socket) in std::mem::take(&mut self.dormant) {
            match (role, &inside) {
                (Role::Resolver, ..) => dns::serve(relay.clone(), UdpSocket::from(socket))?,
                (Role::Redirected, ..) => relay.serve_redirected(socket)?,
                (Role::HostPort(targets), ..) => relay.serve_host_port(socket, targets)?,
                (Role::Published(port), Some(inside)) => inside.serve(&relay, socket, port)?,
                (Role::Gateway, _) => {
                    let (path, web_search) = (&self.gateway_path, self.network.web_search);
                    Gateway::serve(scope, socket, self.routes.clone(), path, web_search)?;
                }
                _ => return Err(io::Error::other("the shim's sockets do not match its plan")),
            }
        }
        Ok(())
    }

    fn has_waiting_input(&self) -> bool {
        let poll_for_input = |socket| PollFd::from_borrowed_fd(socket, PollFlags::IN);
        let mut sockets: Vec<_> = self.dormant().into_iter().map(poll_for_input).collect();
        rustix::event::poll(&mut sockets, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // A quick command can send and exit before the supervisor has woken the service.
        if self.has_waiting_input() {
            self.wake().ok();
        }
    }
}
