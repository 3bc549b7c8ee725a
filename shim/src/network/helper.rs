//! Makes sockets of the jail's namespace for the launcher, which connects them to published ports.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    self, AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags,
    SocketType,
};

/// A request is one of these bytes. The answer repeats it, with the socket if one could be made.
pub const WANT_IPV4: u8 = 4;
pub const WANT_IPV6: u8 = 6;

/// Work that PID 1, by then without capabilities, does for the launcher inside the namespace.
pub(crate) struct Helper(OwnedFd);

impl Helper {
    /// The helper, and the launcher's end of its channel.
    pub(super) fn pair() -> io::Result<(Self, OwnedFd)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let (ours, theirs) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?;
        Ok((Self(ours), theirs))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }

    /// Called when the descriptor is readable, and must not block. After an error it is dropped.
    pub fn serve(&self) -> io::Result<()> {
        let mut wanted = [0];
        if rustix::io::read(&self.0, &mut wanted)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let family = if wanted == [WANT_IPV6] { AddressFamily::INET6 } else { AddressFamily::INET };
        let socket = super::tcp_socket(family).ok();
        let made = socket.as_ref().map(AsFd::as_fd);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(made.as_slice()));
        net::sendmsg(&self.0, &[IoSlice::new(&wanted)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }
}
