//! The runtime that all jails of a launcher share, and the tasks that one jail has on it.

use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{EnterGuard, Runtime};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Account;
use crate::{Denial, DenialKind};

/// How long the last bytes of a jail that has ended may take to leave.
const LINGER: Duration = Duration::from_secs(2);
/// How long work that cannot be cancelled may take. A login refresh cut short logs the user out.
const LAST_WAIT: Duration = Duration::from_secs(60);
const MAX_DENIALS: usize = 100;
const MAX_WORKERS: usize = 4;

fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: OnceLock<io::Result<Runtime>> = OnceLock::new();
    let started = RUNTIME.get_or_init(|| {
        // Each relayed connection takes two descriptors, and the usual soft limit is 1024.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        let cores = rustix::thread::sched_getaffinity(None).map_or(1, |set| set.count() as usize);
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(cores.clamp(1, MAX_WORKERS))
            .thread_name("subjail-net")
            .enable_all()
            .build()
    });
    started.as_ref().map_err(|error| io::Error::new(error.kind(), error.to_string()))
}

/// Owns one jail's tasks. Dropping it lets them finish briefly, then cancels them and waits.
pub(super) struct Tasks {
    ended: CancellationToken,
    cancelled: CancellationToken,
    /// Disconnects when the last [`Scope`] is gone.
    all_done: Mutex<mpsc::Receiver<Infallible>>,
}

impl Tasks {
    pub fn start(account: Arc<dyn Account>) -> io::Result<(Self, Scope)> {
        let (alive, all_done) = mpsc::channel();
        let (ended, cancelled) = (CancellationToken::new(), CancellationToken::new());
        let scope = Scope(Arc::new(Shared {
            runtime: runtime()?,
            ended: ended.clone(),
            cancelled: cancelled.clone(),
            account,
            denials: Mutex::default(),
            _alive: alive,
        }));
        Ok((Self { ended, cancelled, all_done: all_done.into() }, scope))
    }
}

impl Drop for Tasks {
    fn drop(&mut self) {
        let all_done = self.all_done.get_mut().unwrap_or_else(PoisonError::into_inner);
        self.ended.cancel();
        all_done.recv_timeout(LINGER).ok();
        self.cancelled.cancel();
        all_done.recv_timeout(LAST_WAIT).ok();
    }
}

/// A task's hold on its jail.
#[derive(Clone)]
pub(super) struct Scope(Arc<Shared>);

struct Shared {
    runtime: &'static Runtime,
    ended: CancellationToken,
    cancelled: CancellationToken,
    account: Arc<dyn Account>,
    denials: Mutex<Vec<Denial>>,
    _alive: mpsc::Sender<Infallible>,
}

impl Scope {
    pub fn enter(&self) -> EnterGuard<'static> {
        self.0.runtime.enter()
    }

    pub fn account(&self) -> &dyn Account {
        &*self.0.account
    }

    pub fn deny(&self, kind: DenialKind, target: impl ToString, flag: Option<String>) {
        let denial = Denial { kind, target: target.to_string(), flag };
        let mut denials = self.0.denials.lock().unwrap_or_else(PoisonError::into_inner);
        if denials.len() < MAX_DENIALS && !denials.contains(&denial) {
            denials.push(denial.clone());
            self.0.account.deny(denial);
        }
    }

    /// Completes when the jail has ended.
    pub async fn ended(&self) {
        self.0.ended.cancelled().await;
    }

    /// Runs `task`, which may go on briefly after the jail has ended.
    pub fn spawn_lingering(&self, task: impl Future<Output: Send> + Send + 'static) {
        let scope = self.clone();
        self.0.runtime.spawn(async move {
            scope.0.cancelled.run_until_cancelled(task).await;
        });
    }

    /// Runs `task` until the jail ends.
    pub fn spawn(&self, task: impl Future<Output: Send> + Send + 'static) {
        let scope = self.clone();
        self.0.runtime.spawn(async move {
            scope.0.ended.run_until_cancelled(task).await;
        });
    }

    /// Runs `work` off the workers, to its end whatever becomes of the jail.
    pub fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let scope = self.clone();
        self.0.runtime.spawn_blocking(move || {
            let _held = scope;
            work()
        })
    }

    /// Gives `handle` each connection to `listener`, those still queued at the jail's end too.
    /// A connection that finds `limit` reached is reset.
    pub fn accept<F: Future<Output: Send> + Send + 'static>(
        &self,
        listener: OwnedFd,
        limit: &ConnectionLimit,
        handle: impl Fn(TcpStream) -> F + Send + Sync + 'static,
    ) -> io::Result<()> {
        let listener = TcpListener::from_std(listener.into())?;
        let (scope, limit) = (self.clone(), limit.clone());
        self.spawn_lingering(async move {
            loop {
                let accepted = tokio::select! {
                    biased;
                    () = scope.ended() => match accept_queued(&listener) {
                        Err(_) => return,
                        queued => queued,
                    },
                    accepted = listener.accept() => accepted.map(|(stream, _)| stream),
                };
                match accepted {
                    Ok(stream) => scope.admit(stream, &limit, &handle),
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
        limit: &ConnectionLimit,
        handle: impl Fn(TcpStream) -> F,
    ) {
        let Ok(slot) = limit.slots.clone().try_acquire_owned() else {
            self.deny(limit.kind, format!("more than {} connections at once", limit.size), None);
            return super::pump::reset(&stream);
        };
        stream.set_nodelay(true).ok();
        // Boxed, since each future that wraps it would keep room for another copy.
        let serving = Box::pin(handle(stream));
        self.spawn_lingering(async move {
            serving.await;
            drop(slot);
        });
    }
}

/// Asks the kernel, since the runtime may not have heard of the connection yet.
fn accept_queued(listener: &TcpListener) -> io::Result<TcpStream> {
    use rustix::net::SocketFlags;
    let socket = rustix::net::accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
    TcpStream::from_std(socket.into())
}

/// How many connections of one kind a jail may have open.
#[derive(Clone)]
pub(super) struct ConnectionLimit {
    kind: DenialKind,
    size: usize,
    slots: Arc<Semaphore>,
}

impl ConnectionLimit {
    /// `size`, or fewer if that would leave one jail more than half of the launcher's descriptors.
    pub fn new(kind: DenialKind, size: usize) -> Self {
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let size = size.min((descriptors / 4).try_into().unwrap_or(usize::MAX));
        Self { kind, size, slots: Arc::new(Semaphore::new(size)) }
    }
}
