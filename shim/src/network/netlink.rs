//! Just enough netlink to send requests and learn whether the kernel took them.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_BYTES: usize = size_of::<libc::nlmsghdr>();

pub(super) struct Netlink(pub OwnedFd);

impl Netlink {
    /// `None` is the routing protocol.
    pub fn open(protocol: Option<Protocol>) -> io::Result<Self> {
        let family = AddressFamily::NETLINK;
        Ok(Self(net::socket_with(family, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?))
    }

    /// The kernel handles requests within `send` and answers only those that fail.
    pub fn send(&self, messages: &[Vec<u8>]) -> io::Result<()> {
        net::send(&self.0, &messages.concat(), SendFlags::empty())?;
        let mut answer = [0; HEADER_BYTES + 4];
        match net::recv(&self.0, &mut answer, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) => Ok(()),
            Err(error) => Err(error.into()),
            Ok(_) => {
                let [.., a, b, c, d] = answer;
                Err(io::Error::from_raw_os_error(-i32::from_ne_bytes([a, b, c, d])))
            }
        }
    }
}

/// A request: `struct nlmsghdr`, then the family's own header and the attributes in `parts`.
pub(super) fn message(kind: u16, flags: i32, parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    let length = (HEADER_BYTES + body.len()) as u32;
    let flags = (libc::NLM_F_REQUEST | flags) as u16;
    [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], &body].concat()
}

pub(super) fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub(super) fn nested(kind: u16, attributes: &[Vec<u8>]) -> Vec<u8> {
    attribute(kind | libc::NLA_F_NESTED as u16, &attributes.concat())
}
