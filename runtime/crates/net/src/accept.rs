//! Takes a jail's connections, as many at once as it may have.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::SocketFlags;
use rustix::process::{Resource, getrlimit};
use subjail_base::DenialKind;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::pump;
use super::tasks::Scope;

/// How many connections of one kind a jail may have open, over any number of listeners.
#[derive(Clone)]
pub(super) struct ConnectionLimit {
    scope: Scope,
    kind: DenialKind,
    size: usize,
    slots: Arc<Semaphore>,
}

impl ConnectionLimit {
    /// `size`, or fewer if that would leave one jail more than half of the launcher's descriptors.
    pub fn new(scope: &Scope, kind: DenialKind, size: usize) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let size = size.min((descriptors / 4).try_into().unwrap_or(usize::MAX));
        Self { scope: scope.clone(), kind, size, slots: Arc::new(Semaphore::new(size)) }
    }

    /// Gives `handle` each connection to `listener`, those still queued at the jail's end too.
    /// A connection that finds the limit reached is reset.
    pub fn accept<F: Future<Output: Send> + Send + 'static>(
        &self,
        listener: OwnedFd,
        handle: impl Fn(TcpStream) -> F + Send + Sync + 'static,
    ) -> io::Result<()> {
        let (listener, limit) = (TcpListener::from_std(listener.into())?, self.clone());
        self.scope.spawn_lingering(async move {
            loop {
                let accepted = tokio::select! {
                    biased;
                    () = limit.scope.ended() => match accept_queued(&listener) {
                        Err(_) => return,
                        queued => queued,
                    },
                    accepted = listener.accept() => accepted.map(|(stream, _)| stream),
                };
                match accepted {
                    Ok(stream) => limit.admit(stream, &handle),
                    // The launcher is out of descriptors or memory; the connection stays queued.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        });
        Ok(())
    }

    fn admit<F: Future<Output: Send> + Send + 'static>(
        &self,
        stream: TcpStream,
        handle: impl Fn(TcpStream) -> F,
    ) {
        let Ok(slot) = self.slots.clone().try_acquire_owned() else {
            self.scope.deny(
                self.kind,
                format!("more than {} connections at once", self.size),
                None,
            );
            return pump::reset(&stream);
        };
        stream.set_nodelay(true).ok();
        // Boxed, since each future that wraps it would keep room for another copy.
        let serving = Box::pin(handle(stream));
        self.scope.spawn_lingering(async move {
            serving.await;
            drop(slot);
        });
    }
}

/// Asks the kernel, since the runtime may not have heard of the connection yet.
fn accept_queued(listener: &TcpListener) -> io::Result<TcpStream> {
    let socket = rustix::net::accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
    TcpStream::from_std(socket.into())
}
