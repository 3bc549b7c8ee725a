//! `--publish`: carries connections from the host's loopback to a port of the jail's.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use subjail_base::{Error, Result};
use subjail_shim::network::{WANT_IPV4, WANT_IPV6, lacks_ipv6, listen};
use tokio::io::Interest;
use tokio::net::{TcpSocket, TcpStream, UnixDatagram};
use tokio::sync::Mutex;

use super::grants::on_both_loopbacks;
use super::pump::{self, Link};
use super::relay::Relay;

pub(super) fn listen_on_host(port: u16) -> Result<Vec<OwnedFd>> {
    let bind = |address: SocketAddr| match listen(&address) {
        Err(error) if address.is_ipv6() && lacks_ipv6(&error) => None,
        bound => Some(bound),
    };
    on_both_loopbacks(port).into_iter().filter_map(bind).collect::<Result<_, _>>().map_err(
        |cause| {
            let hint = match cause.kind() {
                io::ErrorKind::PermissionDenied => "publish a port above 1023",
                _ => "stop what listens on that port of the host, or publish another, as in `--publish 8080:3000`",
            };
            Error::bad_input(format!("cannot publish port {port}: {cause}"), hint)
        },
    )
}

/// The channel to PID 1, which makes sockets in the jail's namespace.
pub(super) struct Inside(Mutex<UnixDatagram>);

impl Inside {
    pub fn new(channel: OwnedFd) -> io::Result<Self> {
        Ok(Self(Mutex::new(UnixDatagram::from_std(channel.into())?)))
    }

    pub fn serve(self: &Arc<Self>, relay: &Relay, listener: OwnedFd, port: u16) -> io::Result<()> {
        let (jail, scope) = (self.clone(), relay.scope.clone());
        relay.limit.accept(listener, move |outside| {
            let (jail, scope) = (jail.clone(), scope.clone());
            async move {
                let inside = jail.connect(port).await.inspect_err(|_| pump::reset(&outside))?;
                Link { inside: &inside, outside: &outside }.run(&scope).await
            }
        })
    }

    /// A server that was told `localhost` may have taken either address.
    async fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let [ipv4, ipv6] = on_both_loopbacks(port);
        match self.socket(WANT_IPV4).await?.connect(ipv4).await {
            Err(_) => self.socket(WANT_IPV6).await?.connect(ipv6).await,
            connected => connected,
        }
    }

    async fn socket(&self, family: u8) -> io::Result<TcpSocket> {
        let channel = self.0.lock().await;
        channel.send(&[family]).await?;
        let socket = channel.async_io(Interest::READABLE, || receive_socket(&channel)).await?;
        let socket = TcpSocket::from_std_stream(socket.into());
        socket.set_nodelay(true)?;
        Ok(socket)
    }
}

fn receive_socket(channel: &UnixDatagram) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    rustix::net::recvmsg(channel, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
    let socket = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
        _ => None,
    });
    socket.ok_or_else(|| io::ErrorKind::Unsupported.into())
}
