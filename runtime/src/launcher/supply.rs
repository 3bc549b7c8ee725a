//! Fresh namespaces for each launch, made ahead where there will be more than one.

use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use subjail_shim::{Blank, Nursery, SetupError};

use super::host_errors::explain;
use crate::error::Context;
use crate::supervise::lock;
use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Supply {
    binary: OnceLock<PathBuf>,
    /// Whether this process is the `subjail` binary.
    is_own_binary: bool,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    forked: Option<Blank>,
    nursery: Option<Nursery>,
    /// Jails with their own network that are ordered and not collected.
    ordered: usize,
    taken: usize,
}

impl Supply {
    /// `forked` is a jail that the command line forked as it started.
    pub fn of_this_binary(forked: Option<Blank>) -> Self {
        Self {
            is_own_binary: true,
            stock: Mutex::new(Stock { forked, ..Stock::default() }),
            ..Self::default()
        }
    }

    pub fn of_binary(binary: PathBuf) -> Self {
        Self { binary: binary.into(), ..Self::default() }
    }

    /// The `subjail` binary, which starts the jails and is shown inside them.
    pub fn binary(&self) -> Result<&Path> {
        if let Some(binary) = self.binary.get() {
            return Ok(binary);
        }
        let found = if self.is_own_binary {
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
        Ok(self.binary.get_or_init(|| found))
    }

    /// A jail is never reused: each call gives one that no command has run in.
    pub fn take(&self, own_network: bool) -> Result<Blank> {
        let mut stock = lock(&self.stock);
        if let Some(blank) = stock.forked.take().filter(|_| own_network) {
            return Ok(blank);
        }
        let mut nursery = match stock.nursery.take() {
            Some(nursery) => nursery,
            None => {
                stock.ordered = 0;
                let binary =
                    if self.is_own_binary { Path::new("/proc/self/exe") } else { self.binary()? };
                Nursery::start(binary).cannot_with(|| format!("start `{}`", binary.display()))?
            }
        };
        let blank = stock.collect(&mut nursery, own_network);
        // Dropping a nursery would end the jails that it has made.
        stock.nursery = nursery.is_alive().then_some(nursery);
        blank.map_err(|error| explain(&error))
    }
}

impl Stock {
    fn collect(&mut self, nursery: &mut Nursery, own_network: bool) -> Result<Blank, SetupError> {
        while !own_network && self.ordered > 0 {
            self.ordered -= 1;
            drop(nursery.collect());
        }
        match self.ordered.checked_sub(1) {
            Some(left) => self.ordered = left,
            None => nursery.order(own_network)?,
        }
        let blank = nursery.collect()?;
        self.taken += 1;
        if own_network && self.taken > 1 && nursery.order(true).is_ok() {
            self.ordered += 1;
        }
        Ok(blank)
    }
}
