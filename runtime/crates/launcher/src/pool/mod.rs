//! Fresh jails, with their foundations laid. A launcher that starts many has some made ahead.

mod host_errors;

pub use host_errors::{explain, explain_exec, minding_codex_sandbox};

use std::collections::VecDeque;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use subjail_base::error::Context;
use subjail_base::mount_table::mount_points;
use subjail_base::threads::{lock, spawn_deaf};
use subjail_base::{Error, Result};
use subjail_shim::{EmptyJail, ForkServer, Network, Step};

/// How many jails are kept ready.
const STOCK: usize = 2;
/// A jail that waits holds on to the host's mounts, so it does not wait for long.
const SHELF_LIFE: Duration = Duration::from_secs(10);
/// How long the steps of one foundation serve for further jails of the stock.
const FOUNDATION_LIFE: Duration = Duration::from_millis(100);

/// Gives the steps that every jail starts with, and the trees of mounts that they refer to.
pub type Foundation = fn(Network) -> (Vec<Step>, Vec<OwnedFd>);

/// The steps that make a jail's home, and what of the host they mount.
#[derive(Default)]
pub struct Home {
    pub steps: Vec<Step>,
    pub sources: Vec<PathBuf>,
}

fn lay(empty: EmptyJail, (steps, trees): &(Vec<Step>, Vec<OwnedFd>)) -> EmptyJail {
    empty.build(steps, &trees.iter().map(AsFd::as_fd).collect::<Vec<_>>());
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
    stock: Mutex<Stock>,
    taken_one: Condvar,
}

#[derive(Default)]
struct Stock {
    /// Each with the host's mounts as they were when it was made.
    ready: VecDeque<(PooledJail, Arc<[PathBuf]>)>,
    forked: Option<EmptyJail>,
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

/// Where two are equal, one that was built earlier serves for the other.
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
        lock(&pool.0.stock).forked = forked.map(|empty| lay(empty, &foundation(Network::Own)));
        pool
    }

    fn with(foundation: Foundation, binary: OnceLock<PathBuf>, is_own_binary: bool) -> Self {
        let (fork_server, stock, taken_one) = Default::default();
        Self(Arc::new(Shared { foundation, binary, is_own_binary, fork_server, stock, taken_one }))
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
        let mut stock = lock(&self.0.stock);
        let forked = stock.forked.take();
        if network == Network::Hosts {
            drop(stock);
            return self.make(network).map(PooledJail::from);
        }
        stock.taken += 1;
        if stock.taken > 1 && !stock.is_being_filled {
            let pool = self.clone();
            stock.is_being_filled = spawn_deaf(move || pool.keep_stocked()).is_ok();
        }
        stock.ready.retain(|(spare, mounts)| {
            spare.empty.is_waiting() && Arc::ptr_eq(mounts, &mount_points())
        });
        let ready = forked
            .map(PooledJail::from)
            .or_else(|| stock.ready.pop_front().map(|(spare, _)| spare));
        drop(stock);
        self.0.taken_one.notify_one();
        ready.map_or_else(|| self.make(network).map(PooledJail::from), Ok)
    }

    /// A jail with `home` in it. That is `spare`, unless it was given another home ahead of time.
    pub fn house(&self, spare: PooledJail, home: Home) -> Result<EmptyJail> {
        if spare.home.is_none() && !lock(&self.0.stock).is_being_filled {
            spare.empty.build(&home.steps, &[]);
            return Ok(spare.empty);
        }
        let home = Arc::new(StampedHome::from(home));
        let mut stock = lock(&self.0.stock);
        stock.is_home_steady = stock.latest_home.replace(home.clone()).as_ref() == Some(&home);
        stock.ready.retain(|(spare, _)| spare.home.as_ref().is_none_or(|built| *built == home));
        drop(stock);
        let empty = match spare.home {
            Some(built) if built == home => return Ok(spare.empty),
            Some(_) => self.make(Network::Own)?,
            None => spare.empty,
        };
        empty.build(&home.steps, &[]);
        Ok(empty)
    }

    fn keep_stocked(&self) {
        let mut latest = None;
        loop {
            let is_full = |stock: &mut Stock| stock.ready.len() >= STOCK;
            let waited =
                self.0.taken_one.wait_timeout_while(lock(&self.0.stock), SHELF_LIFE, is_full);
            let (stock, wait) = waited.unwrap_or_else(PoisonError::into_inner);
            let home = stock.latest_home.clone().filter(|_| stock.is_home_steady);
            drop(stock);
            if wait.timed_out() {
                break;
            }
            let mounts = mount_points();
            let Ok(empty) = self.fork(Network::Own) else { break };
            // A tree of mounts can be attached only once.
            latest.take_if(|(at, known, (_, trees)): &mut (Instant, _, (_, Vec<_>))| {
                at.elapsed() > FOUNDATION_LIFE || !Arc::ptr_eq(known, &mounts) || !trees.is_empty()
            });
            let plan = || (Instant::now(), mounts.clone(), (self.0.foundation)(Network::Own));
            let empty = lay(empty, &latest.get_or_insert_with(plan).2);
            home.iter().for_each(|home| empty.build(&home.steps, &[]));
            lock(&self.0.stock).ready.push_back((PooledJail { empty, home }, mounts));
        }
        *lock(&self.0.stock) = Stock::default();
    }

    fn make(&self, network: Network) -> Result<EmptyJail> {
        Ok(lay(self.fork(network)?, &(self.0.foundation)(network)))
    }

    fn fork(&self, network: Network) -> Result<EmptyJail> {
        let mut slot = lock(&self.0.fork_server);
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
