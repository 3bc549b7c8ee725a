//! The one API that joins plan, jail, store, changes and network.

mod engine;
mod enter;
mod queue;
mod repeat;
mod secrets;
mod sequel;
mod stage;
mod start;

pub use engine::Registry;
pub use enter::EntryError;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, OnceLock, mpsc};

use subjail_base::error::Context;
use subjail_base::{Report, Result};
use subjail_policy::Policy;

use crate::caller::Caller;
use crate::host::Host;
use crate::operation::Operation;
use crate::pool::JailPool;
use crate::running::StopOnDrop;
use crate::{Group, GroupIds, QueuedTask, Request, Running, Stdio, delegation, own_folder, plan};
use engine::Engine;

/// Set by the command line, which is the `subjail` binary itself.
static OWN_POOL: OnceLock<JailPool> = OnceLock::new();

/// Starts jails, and reviews and applies what they changed.
///
/// Inside a jail it asks that jail's own launcher, so the same code works at any depth. Clones are
/// cheap and share everything. Its methods block. Its jails end when the process does.
#[derive(Clone)]
pub struct Launcher {
    /// `None` inside a jail, where each call goes to that jail's launcher.
    engine: Option<Engine>,
}

impl Launcher {
    /// A launcher for this user, with the store that the environment names. It starts jails with
    /// the `subjail` binary at `binary`, or else the one on `PATH`.
    pub fn with_registry(registry: Registry, binary: Option<&Path>) -> Result<Self> {
        let find =
            |path: &Path| path.canonicalize().cannot_with(|| format!("find `{}`", path.display()));
        let pool = match (binary.map(find).transpose()?, OWN_POOL.get()) {
            (None, Some(pool)) => pool.clone(),
            (binary, _) => JailPool::new(plan::foundation, binary),
        };
        if own_folder::is_in_a_jail() {
            return Ok(Self::nested());
        }
        let caller = Caller { host: Arc::new(Host::discover()?), parent: None };
        Ok(Self {
            engine: Some(Engine { caller, node: None, tokens: Arc::default(), pool, registry }),
        })
    }

    /// For code that runs only inside a jail.
    #[doc(hidden)]
    pub fn nested() -> Self {
        Self { engine: None }
    }

    /// Declares this process the `subjail` binary, before it has a second thread or any secret.
    #[doc(hidden)]
    pub fn adopt_process(will_launch: bool) {
        OWN_POOL.get_or_init(|| {
            JailPool::of_this_process(plan::foundation, will_launch && !own_folder::is_in_a_jail())
        });
    }

    /// For the `subjail` binary, as it exits: waits for the processes that it started for jails.
    #[doc(hidden)]
    pub fn release_process() {
        OWN_POOL.get().into_iter().for_each(JailPool::close);
    }

    /// Admits `request`, builds its jail and starts its command.
    pub fn start(&self, request: Request, stdio: Stdio) -> Result<Running> {
        self.start_attended(request, stdio)?.in_background()
    }

    /// For a caller that goes straight on to wait. The run's limits are kept only while it does.
    #[doc(hidden)]
    pub fn start_attended(&self, request: Request, stdio: Stdio) -> Result<Running> {
        match &self.engine {
            Some(engine) => engine.start(request, stdio, &|| true),
            None => delegation::start(request, stdio),
        }
    }

    /// Starts `request` and waits for its end.
    pub fn run(&self, request: Request, stdio: Stdio) -> Result<Report> {
        self.start_attended(request, stdio)?.wait()
    }

    /// [`run`](Self::run) for async programs, on any executor. Dropping the future stops the run.
    pub async fn run_async(&self, request: Request, stdio: Stdio) -> Result<Report> {
        let launcher = self.clone();
        let running = off_thread(move || launcher.start(request, stdio)).await?;
        let _stops_when_dropped = StopOnDrop(running.control());
        off_thread(move || running.wait()).await
    }

    /// The policy that `request` would get, or why it would be refused. Nothing is started.
    pub fn preview(&self, request: &Request) -> Result<Policy> {
        match &self.engine {
            Some(engine) => engine.preview(request.clone()),
            None => delegation::perform(engine::PREVIEW, request, &mut std::io::sink()),
        }
    }

    /// Gives each of `tasks` a run that waits for its launch.
    #[doc(hidden)]
    pub fn open_group(&self, tasks: Vec<QueuedTask>) -> Result<Group> {
        let Some(engine) = self.engine.clone() else { return delegation::open_group(tasks) };
        let (own_end, its_end) = UnixStream::pair().cannot("create a socket")?;
        let (opened, heard) = mpsc::channel();
        subjail_base::threads::spawn(move || {
            let on_open = |ids: &GroupIds| drop(opened.send(Ok(ids.clone())));
            if let Err(error) = engine.keep_group(tasks, &its_end.into(), &on_open) {
                let _ = opened.send(Err(error));
            }
        })?;
        Ok(Group { ids: heard.recv().cannot("queue the tasks")??, channel: own_end.into() })
    }

    /// Whether this process is itself in a jail.
    pub fn is_nested(&self) -> bool {
        self.engine.is_none()
    }

    /// Carries out `operation` where the store is.
    #[doc(hidden)]
    pub fn perform<O: Operation>(&self, operation: O, out: &mut dyn Write) -> Result<O::Reply> {
        match &self.engine {
            Some(engine) => operation.perform(&engine.caller, out),
            None => delegation::perform(O::NAME, &operation, out),
        }
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (result, awaited) = tokio::sync::oneshot::channel();
    subjail_base::threads::spawn(move || drop(result.send(work())))?;
    awaited.await.cannot("hear from the launcher's thread")?
}
