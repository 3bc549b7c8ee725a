//! Fresh jails, with their foundations laid. A launcher that starts many has some made ahead.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use subjail_shim::{Blank, Nursery};

use super::host_errors::explain;
use crate::error::Context;
use crate::mount_table::mount_points;
use crate::supervise::{lock, spawn};
use crate::{Error, Result, plan};

/// How many jails are kept ready.
const STOCK: usize = 2;
/// A jail that waits holds on to the host's mounts, so it does not wait for long.
const SHELF_LIFE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub(crate) struct Supply(Arc<Shared>);

#[derive(Default)]
struct Shared {
    binary: OnceLock<PathBuf>,
    /// Whether this process is the `subjail` binary.
    is_own_binary: bool,
    nursery: Mutex<Option<Nursery>>,
    stock: Mutex<Stock>,
    taken_one: Condvar,
}

#[derive(Default)]
struct Stock {
    /// Each with the host's mounts as they were when it was made.
    ready: VecDeque<(Blank, Arc<[PathBuf]>)>,
    forked: Option<Blank>,
    taken: usize,
    is_being_filled: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Full,
    Confined,
    /// Confined, and for the stock.
    Ahead,
}

fn lay_foundation(blank: Blank, kind: Kind) -> Blank {
    let (mut foundation, trees) = plan::foundation(kind != Kind::Full);
    foundation.is_ahead = kind == Kind::Ahead;
    blank.lay(&foundation, &trees.iter().map(AsFd::as_fd).collect::<Vec<_>>());
    blank
}

impl Supply {
    /// For the `subjail` binary, as it starts. With `will_launch`, it forks a jail right away, which
    /// is then built while the request is still being read.
    pub fn of_this_process(will_launch: bool) -> Self {
        // A failure shows again, and is explained, when the launch asks for its jail.
        let forked = will_launch
            .then(Blank::fork)
            .and_then(Result::ok)
            .map(|blank| lay_foundation(blank, Kind::Confined));
        let stock = Mutex::new(Stock { forked, ..Stock::default() });
        Self(Arc::new(Shared { is_own_binary: true, stock, ..Shared::default() }))
    }

    pub fn of_binary(binary: PathBuf) -> Self {
        Self(Arc::new(Shared { binary: binary.into(), ..Shared::default() }))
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

    /// A jail is never reused: each call gives one that no command has run in.
    pub fn take(&self, is_confined: bool) -> Result<Blank> {
        let mut stock = lock(&self.0.stock);
        let forked = stock.forked.take();
        if !is_confined {
            drop(stock);
            return self.make(Kind::Full);
        }
        stock.taken += 1;
        if stock.taken > 1 && !stock.is_being_filled {
            let supply = self.clone();
            stock.is_being_filled = spawn(move || supply.keep_stocked()).is_ok();
        }
        stock
            .ready
            .retain(|(blank, mounts)| blank.is_waiting() && Arc::ptr_eq(mounts, &mount_points()));
        let ready = forked.or_else(|| stock.ready.pop_front().map(|(blank, _)| blank));
        drop(stock);
        self.0.taken_one.notify_one();
        ready.map_or_else(|| self.make(Kind::Confined), Ok)
    }

    fn keep_stocked(&self) {
        loop {
            let is_full = |stock: &mut Stock| stock.ready.len() >= STOCK;
            let waited =
                self.0.taken_one.wait_timeout_while(lock(&self.0.stock), SHELF_LIFE, is_full);
            if waited.unwrap_or_else(PoisonError::into_inner).1.timed_out() {
                break;
            }
            let mounts = mount_points();
            let Ok(blank) = self.make(Kind::Ahead) else { break };
            lock(&self.0.stock).ready.push_back((blank, mounts));
        }
        *lock(&self.0.stock) = Stock::default();
    }

    fn make(&self, kind: Kind) -> Result<Blank> {
        let mut slot = lock(&self.0.nursery);
        slot.take_if(|nursery| !nursery.is_alive());
        let nursery = match &mut *slot {
            Some(nursery) => nursery,
            None => {
                let binary =
                    if self.0.is_own_binary { Path::new("/proc/self/exe") } else { self.binary()? };
                slot.insert(
                    Nursery::start(binary)
                        .cannot_with(|| format!("start `{}`", binary.display()))?,
                )
            }
        };
        let blank = nursery.fork().map_err(|error| explain(&error))?;
        drop(slot);
        Ok(lay_foundation(blank, kind))
    }
}
