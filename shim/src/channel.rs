//! The framing of all that the launcher, PID 1 and a delegating child say to each other.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, send, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The kernel's limit for one message.
const MAX_DESCRIPTORS: usize = 253;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS));

/// Messages with descriptors over a Unix socket. Each is a 32-bit length and that many bytes.
#[derive(Debug)]
pub struct Channel(UnixStream);

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(ours, theirs)| (Self(ours), Self(theirs)))
    }

    pub fn socket(&self) -> &UnixStream {
        &self.0
    }

    pub fn send_bytes(&self, body: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
        let length = u32::try_from(body.len()).map_err(io::Error::other)?;
        let frame = [&length.to_le_bytes(), body].concat();
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(io::Error::other("too many descriptors"));
        }
        let slices = [IoSlice::new(&frame)];
        let mut sent = retry_on_intr(|| sendmsg(self, &slices, &mut control, SendFlags::NOSIGNAL))?;
        while sent < frame.len() {
            sent += retry_on_intr(|| send(self, &frame[sent..], SendFlags::NOSIGNAL))?;
        }
        Ok(())
    }

    /// The length of the next message, which stays unread.
    pub fn next_length(&self) -> io::Result<usize> {
        let mut length = [0; 4];
        match retry_on_intr(|| rustix::net::recv(self, &mut length, RecvFlags::PEEK))? {
            (4, _) => Ok(u32::from_le_bytes(length) as usize),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    /// The next message, if it has at most `limit` bytes and `most_descriptors`. A closed peer is
    /// `UnexpectedEof`.
    pub fn receive_bytes(
        &self,
        limit: usize,
        most_descriptors: usize,
    ) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let mut length = [0; 4];
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        // The kernel opens only as many as there is room for. One more shows an excess.
        let room = rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS.min(most_descriptors + 1)));
        let mut control = RecvAncillaryBuffer::new(&mut space[..room]);
        let received = retry_on_intr(|| {
            recvmsg(
                self,
                &mut [IoSliceMut::new(&mut length)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        })?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        if descriptors.len() > most_descriptors {
            let excess = format!("the message has more than {most_descriptors} descriptors");
            return Err(io::Error::new(io::ErrorKind::InvalidData, excess));
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other("too many open files to receive descriptors"));
        }
        (&self.0).read_exact(&mut length[received.bytes..])?;
        let length = u32::from_le_bytes(length) as usize;
        if length > limit {
            let excess = format!("the message has {length} bytes, and the limit is {limit}");
            return Err(io::Error::new(io::ErrorKind::InvalidData, excess));
        }
        let mut body = vec![0; length];
        (&self.0).read_exact(&mut body)?;
        Ok((body, descriptors))
    }

    pub(crate) fn send(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd],
    ) -> io::Result<()> {
        self.send_bytes(&postcard::to_stdvec(message).map_err(io::Error::other)?, descriptors)
    }

    /// Drops a short message if the peer is too far behind to take it, so that no child can stall
    /// the launcher.
    pub(crate) fn send_if_room(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) {
        if poll(&mut [PollFd::new(self, PollFlags::OUT)], Some(&Default::default())) == Ok(1) {
            let _ = self.send(message, descriptors);
        }
    }

    /// For peers that are this program's own processes, never a child's.
    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (body, descriptors) = self.receive_bytes(usize::MAX, MAX_DESCRIPTORS)?;
        Ok((postcard::from_bytes(&body).map_err(io::Error::other)?, descriptors))
    }
}

impl<Socket: Into<UnixStream>> From<Socket> for Channel {
    fn from(socket: Socket) -> Self {
        Self(socket.into())
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
