//! Moves bytes both ways between two sockets, keeping none of them.

use std::cell::RefCell;
use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rustix::net::{RecvFlags, Shutdown, recv, shutdown};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::tasks::Scope;

/// A connection that carries nothing for one whole period is reset.
const IDLE_PERIOD: Duration = Duration::from_secs(60 * 60);
const CHUNK_BYTES: usize = 256 << 10;

/// Makes closing `stream` a reset, so that its peer cannot take a failure for a clean end.
pub(super) fn reset(stream: &TcpStream) {
    rustix::net::sockopt::set_socket_linger(stream, Some(Duration::ZERO)).ok();
}

pub(super) struct Link<'a> {
    pub inside: &'a TcpStream,
    pub outside: &'a TcpStream,
}

impl Link<'_> {
    /// Runs until both sides have closed, or the jail has ended and its last bytes are out.
    pub async fn run(self, scope: &Scope) -> io::Result<()> {
        self.run_after(scope, async { Ok(Vec::new()) }).await
    }

    /// As [`Link::run`], but nothing leaves the jail until `opening` has given the bytes to send first.
    pub async fn run_after(
        self,
        scope: &Scope,
        opening: impl Future<Output = io::Result<Vec<u8>>>,
    ) -> io::Result<()> {
        let Self { inside, outside } = self;
        let active = AtomicBool::new(false);
        let mut outward = pin!(async {
            write_all(outside, &opening.await?).await?;
            copy(inside, outside, &active).await
        });
        let mut inward = pin!(async {
            tokio::select! {
                copied = copy(outside, inside, &active) => copied,
                () = scope.ended() => Ok(Ok(())),
            }
        });
        let both = async {
            tokio::select! {
                sent = &mut outward => sent?.and(inward.await?),
                received = &mut inward => received?.and(outward.await?),
            }
        };
        let result = tokio::select! {
            result = both => result,
            () = until_idle(&active) => Err(io::ErrorKind::TimedOut.into()),
        };
        result.inspect_err(|_| [inside, outside].into_iter().for_each(reset))
    }
}

async fn until_idle(active: &AtomicBool) {
    loop {
        tokio::time::sleep(IDLE_PERIOD).await;
        if !active.swap(false, Relaxed) {
            return;
        }
    }
}

async fn write_all(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[to.async_io(Interest::WRITABLE, || send(to, bytes)).await?..];
    }
    Ok(())
}

fn send(to: &TcpStream, bytes: &[u8]) -> io::Result<usize> {
    Ok(rustix::net::send(to, bytes, rustix::net::SendFlags::NOSIGNAL)?)
}

/// Copies until `from` closes, and passes that on. The outer error is `from`'s. The inner one is
/// `to`'s, whose last words the other direction may still have to deliver.
async fn copy(from: &TcpStream, to: &TcpStream, active: &AtomicBool) -> io::Result<io::Result<()>> {
    loop {
        from.readable().await?;
        to.writable().await?;
        match move_chunk(from, to) {
            Ok(Ok(0)) => return Ok(shutdown(to, Shutdown::Write).map_err(Into::into)),
            Ok(Ok(moved)) => {
                active.store(true, Relaxed);
                // Waiting for readiness never yields while both sides keep up.
                if moved == CHUNK_BYTES {
                    tokio::task::yield_now().await;
                } else {
                    tokio::task::coop::consume_budget().await;
                }
            }
            Ok(Err(error)) | Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            failed => return failed.map(|sent| sent.map(drop)),
        }
    }
}

/// Peeks, sends, and then discards only what was sent. The rest stays with the kernel, so one
/// buffer for each thread serves any number of connections, however slow.
fn move_chunk(from: &TcpStream, to: &TcpStream) -> io::Result<io::Result<usize>> {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; CHUNK_BYTES]));
    BUFFER.with_borrow_mut(|buffer| {
        let peek = || Ok(recv(from, &mut buffer[..], RecvFlags::PEEK)?.0);
        let waiting = from.try_io(Interest::READABLE, peek)?;
        if waiting == 0 {
            return Ok(Ok(0));
        }
        let sent = to.try_io(Interest::WRITABLE, || send(to, &buffer[..waiting]));
        if let Ok(sent) = sent {
            recv(from, &mut buffer[..sent], RecvFlags::TRUNC)?;
        }
        Ok(sent)
    })
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;
    use crate::still_clock::{ends_after, listener, pass, with_still_clock};

    const HOUR: u64 = 60 * 60;

    async fn pair() -> (TcpStream, TcpStream) {
        let (listener, address) = listener().await;
        (TcpStream::connect(address).await.unwrap(), listener.accept().await.unwrap().0)
    }

    #[test]
    fn silence_is_borne_for_between_one_and_two_hours() {
        with_still_clock(async |scope| {
            // How far into its first hour a connection carries its last byte, and when it is reset.
            for (last_byte, silence) in [(0, 2 * HOUR), (HOUR - 1, HOUR + 1)] {
                let ((mut jail, inside), (mut server, outside)) = (pair().await, pair().await);
                let scope = scope.clone();
                tokio::spawn(async move {
                    Link { inside: &inside, outside: &outside }.run(&scope).await
                });
                pass(last_byte).await;
                server.write_u8(1).await.unwrap();
                jail.read_u8().await.unwrap();
                pass(silence - HOUR).await;
                let ends =
                    ends_after(HOUR, async { [jail.read_u8().await, server.read_u8().await] });
                let kinds = ends.await.map(|end| end.unwrap_err().kind());
                assert_eq!(kinds, [io::ErrorKind::ConnectionReset; 2]);
            }
        });
    }
}
