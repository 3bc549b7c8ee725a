//! The runtime that all jails of a launcher share, and the tasks that one jail has on it.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use subjail_base::{Denial, DenialKind};
use tokio::runtime::{EnterGuard, Handle, Runtime};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::Account;

/// How long the last bytes of a jail that has ended may take to leave.
const LINGER: Duration = Duration::from_secs(2);
/// How long work that cannot be cancelled may take. A login refresh cut short logs the user out.
const LAST_WAIT: Duration = Duration::from_secs(60);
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
        Ok(Self::on(runtime()?.handle().clone(), account))
    }

    pub fn on(runtime: Handle, account: Arc<dyn Account>) -> (Self, Scope) {
        let (alive, all_done) = mpsc::channel();
        let (ended, cancelled) = (CancellationToken::new(), CancellationToken::new());
        let scope = Scope(Arc::new(Shared {
            runtime,
            ended: ended.clone(),
            cancelled: cancelled.clone(),
            account,
            _alive: alive,
        }));
        (Self { ended, cancelled, all_done: all_done.into() }, scope)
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
    runtime: Handle,
    ended: CancellationToken,
    cancelled: CancellationToken,
    account: Arc<dyn Account>,
    _alive: mpsc::Sender<Infallible>,
}

impl Scope {
    pub fn enter(&self) -> EnterGuard<'_> {
        self.0.runtime.enter()
    }

    pub fn account(&self) -> &dyn Account {
        &*self.0.account
    }

    pub fn deny(&self, kind: DenialKind, target: impl ToString, flag: Option<String>) {
        self.0.account.deny(Denial { kind, target: target.to_string(), flag });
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
}
