//! Supplies empty jails that already have the mounts which every jail needs. From its second launch
//! on, a launcher keeps a few ready, which a background thread makes.

mod host_errors;

pub use host_errors::{Feature, Fix, HostError};
pub(crate) use host_errors::{explain, explain_exec};

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use subjail_base::error::Context;
use subjail_base::mount_table::mount_points;
use subjail_base::threads::{close_in_background, lock, spawn_deaf};
use subjail_base::{Error, ErrorKind, Result};
use subjail_shim::{EmptyJail, ForkServer, Jail, Network, Reaper, Step};

/// How many jails are kept ready.
const READY_JAILS: usize = 2;
/// A jail that waits holds on to the host's mounts, so it does not wait for long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an exiting launcher waits for its jails' processes to go.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// Gives the steps that every jail starts with, and the trees of mounts that they refer to.
pub type Foundation = fn(Network) -> (Vec<Step>, Vec<OwnedFd>);

/// The steps that make a jail's home, and what of the host they mount.
#[derive(Default)]
pub struct Home {
    pub steps: Vec<Step>,
    pub sources: Vec<PathBuf>,
}

fn with_foundation(empty: EmptyJail, foundation: Foundation, network: Network) -> EmptyJail {
    let (steps, trees) = foundation(network);
    empty.build(&steps, &trees.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    empty
}

#[derive(Clone)]
pub struct JailPool(Arc<Shared>);

struct Shared {
    foundation: Foundation,
    binary: OnceLock<PathBuf>,
    /// Whether this process is the `subjail` binary.
    is_own_binary: bool,
    fork_server: Mutex<Option<ForkServer>>,
    state: Mutex<State>,
    taken_one: Condvar,
    /// PID 1 of the jail that this process forked itself.
    own_child: Mutex<Option<Reaper>>,
    /// The mounts of that jail. Tearing them down takes longer than a short command does, so this
    /// process holds them, and leaves that work to the kernel as it exits.
    own_mounts: Mutex<Option<OwnedFd>>,
    is_closed: AtomicBool,
}

#[derive(Default)]
struct State {
    /// Each with the host's mounts as they were when it was made.
    ready: VecDeque<(PooledJail, Arc<[PathBuf]>)>,
    /// Forked as the process started, for its first launch.
    forked: Option<EmptyJail>,
    /// How many jails have been asked for.
    taken: usize,
    is_being_filled: bool,
    latest_home: Option<Arc<StampedHome>>,
    /// Whether the launch before the latest had that home too, so that the next likely will.
    is_home_steady: bool,
}

/// A jail that no command has run in.
pub struct PooledJail {
    empty: EmptyJail,
    home: Option<Arc<StampedHome>>,
}

/// A home with the state of its sources. If two are equal, a jail that was built with one can be
/// used for the other.
#[derive(PartialEq)]
struct StampedHome {
    steps: Vec<Step>,
    /// The inode and change time of each source, since a mount holds on to what it found.
    stamps: Vec<Option<(u64, i64, i64)>>,
}

impl From<Home> for StampedHome {
    fn from(home: Home) -> Self {
        let found = home.sources.iter().map(|source| source.metadata().ok());
        let stamps = found.map(|found| found.map(|it| (it.ino(), it.ctime(), it.ctime_nsec())));
        Self { stamps: stamps.collect(), steps: home.steps }
    }
}

impl From<EmptyJail> for PooledJail {
    fn from(empty: EmptyJail) -> Self {
        Self { empty, home: None }
    }
}

impl JailPool {
    /// With no `binary`, the one on `PATH` starts the jails.
    pub fn new(foundation: Foundation, binary: Option<PathBuf>) -> Self {
        Self::with(foundation, binary.map(OnceLock::from).unwrap_or_default(), false)
    }

    /// For the `subjail` binary, as it starts. With `will_launch`, it forks a jail right away, which
    /// is then built while the request is still being read.
    pub fn of_this_process(foundation: Foundation, will_launch: bool) -> Self {
        // A failure shows again, and is explained, when the launch asks for its jail.
        let forked = will_launch.then(|| EmptyJail::fork(Network::Own)).and_then(Result::ok);
        let pool = Self::with(foundation, OnceLock::new(), true);
        *lock(&pool.0.own_child) = forked.as_ref().and_then(|empty| empty.reaper().ok());
        lock(&pool.0.state).forked =
            forked.map(|empty| with_foundation(empty, foundation, Network::Own));
        pool
    }

    fn with(foundation: Foundation, binary: OnceLock<PathBuf>, is_own_binary: bool) -> Self {
        let (fork_server, state, taken_one, own_child, own_mounts, is_closed) = Default::default();
        Self(Arc::new(Shared {
            foundation,
            binary,
            is_own_binary,
            fork_server,
            state,
            taken_one,
            own_child,
            own_mounts,
            is_closed,
        }))
    }

    /// Ends the jails that are kept ready, and reaps this pool's processes. It makes no more.
    pub(crate) fn close(&self) {
        self.0.is_closed.store(true, Ordering::SeqCst);
        *lock(&self.0.state) = State::default();
        let fork_server = lock(&self.0.fork_server).take();
        let closing = fork_server.as_ref().and_then(|server| server.close().ok());
        for child in lock(&self.0.own_child).take().into_iter().chain(closing) {
            if !child.reap(EXIT_PATIENCE) {
                log::debug!("a jail is still there as the launcher exits");
            }
        }
        lock(&self.0.own_mounts).take().into_iter().for_each(close_in_background);
    }

    /// Holds the mounts of `jail` until this process exits, if that is its one jail. Returns
    /// whether it does.
    pub(crate) fn keep_mounts(&self, jail: &Jail) -> bool {
        let is_only = lock(&self.0.own_child).is_some() && lock(&self.0.fork_server).is_none();
        let mounts = is_only.then(|| jail.mounts().try_clone_to_owned().ok()).flatten();
        mounts.map(|mounts| *lock(&self.0.own_mounts) = Some(mounts)).is_some()
    }

    /// The `subjail` binary, which starts the jails and is shown inside them.
    pub fn binary(&self) -> Result<&Path> {
        if let Some(binary) = self.0.binary.get() {
            return Ok(binary);
        }
        let found = if self.0.is_own_binary {
            std::env::current_exe().cannot("find the subjail binary")?
        } else {
            let on_path = which::which("subjail").ok().and_then(|path| path.canonicalize().ok());
            on_path.ok_or_else(|| {
                Error::bad_input(
                    "`subjail` is not on `PATH`",
                    "install it, or name it with `Launcher::with_binary`",
                )
            })?
        };
        Ok(self.0.binary.get_or_init(|| found))
    }

    pub fn take(&self, network: Network) -> Result<PooledJail> {
        let mut state = lock(&self.0.state);
        let forked = state.forked.take();
        if network == Network::Hosts {
            drop(state);
            return self.make(network).map(PooledJail::from);
        }
        state.taken += 1;
        if state.taken > 1 && !state.is_being_filled {
            let pool = self.clone();
            state.is_being_filled = spawn_deaf(move || pool.refill()).is_ok();
        }
        state.ready.retain(|(pooled, mounts)| {
            pooled.empty.is_waiting() && Arc::ptr_eq(mounts, &mount_points())
        });
        let ready = forked
            .map(PooledJail::from)
            .or_else(|| state.ready.pop_front().map(|(pooled, _)| pooled));
        drop(state);
        self.0.taken_one.notify_one();
        ready.map_or_else(|| self.make(network).map(PooledJail::from), Ok)
    }

    /// A jail with `home` in it. That is `pooled`, unless it was given another home ahead of time.
    pub fn house(&self, pooled: PooledJail, home: Home) -> Result<EmptyJail> {
        if pooled.home.is_none() && !lock(&self.0.state).is_being_filled {
            pooled.empty.build(&home.steps, &[]);
            return Ok(pooled.empty);
        }
        let home = Arc::new(StampedHome::from(home));
        let mut state = lock(&self.0.state);
        state.is_home_steady = state.latest_home.replace(home.clone()).as_ref() == Some(&home);
        state.ready.retain(|(pooled, _)| pooled.home.as_ref().is_none_or(|built| *built == home));
        drop(state);
        let empty = match pooled.home {
            Some(built) if built == home => return Ok(pooled.empty),
            Some(_) => self.make(Network::Own)?,
            None => pooled.empty,
        };
        empty.build(&home.steps, &[]);
        Ok(empty)
    }

    fn refill(&self) {
        loop {
            let is_full = |state: &mut State| state.ready.len() >= READY_JAILS;
            let waited =
                self.0.taken_one.wait_timeout_while(lock(&self.0.state), IDLE_TIMEOUT, is_full);
            let (state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            let home = state.latest_home.clone().filter(|_| state.is_home_steady);
            drop(state);
            if wait.timed_out() {
                break;
            }
            let mounts = mount_points();
            let made = self.make(Network::Own);
            let Ok(empty) = made.inspect_err(|error| log::debug!("no jail is kept ready: {error}"))
            else {
                break;
            };
            home.iter().for_each(|home| empty.build(&home.steps, &[]));
            let mut state = lock(&self.0.state);
            if self.0.is_closed.load(Ordering::SeqCst) {
                break;
            }
            state.ready.push_back((PooledJail { empty, home }, mounts));
        }
        *lock(&self.0.state) = State::default();
    }

    fn make(&self, network: Network) -> Result<EmptyJail> {
        Ok(with_foundation(self.fork(network)?, self.0.foundation, network))
    }

    fn fork(&self, network: Network) -> Result<EmptyJail> {
        let mut slot = lock(&self.0.fork_server);
        if self.0.is_closed.load(Ordering::SeqCst) {
            return Err(Error::new(ErrorKind::Failed, "the launcher is exiting"));
        }
        slot.take_if(|fork_server| !fork_server.is_alive());
        let fork_server = match &mut *slot {
            Some(fork_server) => fork_server,
            None => {
                let binary =
                    if self.0.is_own_binary { Path::new("/proc/self/exe") } else { self.binary()? };
                slot.insert(
                    ForkServer::start(binary)
                        .cannot_with(|| format!("start `{}`", binary.display()))?,
                )
            }
        };
        fork_server.fork(network).map_err(|error| explain(&error))
    }
}
