//! The one API that joins plan, jail, store, changes and network.

mod operation;
mod stage;
mod start;
mod survey;

pub(crate) use operation::{Operation, Served, serve};

use survey::Series;

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use subjail_policy::Policy;

use crate::caller::Local;
use crate::error::Context;
use crate::host::Host;
use crate::running::Leash;
use crate::supply::Supply;
use crate::{
    Report, Request, Result, Running, Stdio, admission, codex, delegation, own_folder, plan,
};

pub(crate) const OPERATIONS: &[Served] = &[serve::<Preview>()];

/// Set by the command line, which is the `subjail` binary itself.
static OWN_SUPPLY: OnceLock<Supply> = OnceLock::new();

/// Starts jails, and reviews and applies what they changed.
///
/// Inside a jail it asks that jail's own launcher, so the same code works at any depth. Clones are
/// cheap and share everything. Its methods block. Its jails end when the process does.
#[derive(Clone)]
pub struct Launcher {
    side: Side,
    series: Option<Arc<Series>>,
}

#[derive(Clone)]
enum Side {
    Local(Local),
    Nested,
}

impl Launcher {
    /// A launcher for this user, with the store that the environment names. It starts jails with
    /// the `subjail` binary on `PATH`, which must be of this library's version.
    pub fn new() -> Result<Self> {
        Self::with_supply(
            OWN_SUPPLY.get().cloned().unwrap_or_else(|| Supply::new(plan::foundation, None)),
        )
    }

    /// As [`new`](Self::new), with the `subjail` binary at `binary`.
    pub fn with_binary(binary: &Path) -> Result<Self> {
        let binary =
            binary.canonicalize().cannot_with(|| format!("find `{}`", binary.display()))?;
        Self::with_supply(Supply::new(plan::foundation, Some(binary)))
    }

    fn with_supply(supply: Supply) -> Result<Self> {
        let side = match own_folder::is_in_a_jail() {
            true => Side::Nested,
            false => {
                Side::Local(Local { host: Arc::new(Host::discover(supply)?), enclosure: None })
            }
        };
        Ok(Self { side, series: None })
    }

    /// This launcher, for requests that differ only in their commands and have no agent.
    pub(crate) fn for_series(&self) -> Self {
        Self { side: self.side.clone(), series: Some(Arc::default()) }
    }

    /// Declares this process the `subjail` binary, before it has a second thread or any secret.
    pub(crate) fn adopt_process(will_launch: bool) {
        OWN_SUPPLY.get_or_init(|| {
            Supply::of_this_process(plan::foundation, will_launch && !own_folder::is_in_a_jail())
        });
    }

    /// Admits `request`, builds its jail and starts its command.
    pub fn start(&self, request: Request, stdio: Stdio) -> Result<Running> {
        self.start_attended(request, stdio, &|| ())?.in_background()
    }

    /// For a caller that goes straight on to wait. The run's limits are kept only while it does.
    /// Outside a jail, `at_brink` is called when all that can take long is done, and nothing runs yet.
    pub(crate) fn start_attended(
        &self,
        request: Request,
        stdio: Stdio,
        at_brink: &dyn Fn(),
    ) -> Result<Running> {
        match &self.side {
            Side::Local(local) => {
                let prepared = local.prepare(request, stdio, self.series.as_deref(), &|| true)?;
                at_brink();
                prepared.launch()
            }
            Side::Nested => delegation::start(request, stdio),
        }
    }

    /// Starts `request` and waits for its end.
    pub fn run(&self, request: Request, stdio: Stdio) -> Result<Report> {
        self.start_attended(request, stdio, &|| ())?.wait()
    }

    /// [`run`](Self::run) for async programs, on any executor. Dropping the future stops the run.
    pub async fn run_async(&self, request: Request, stdio: Stdio) -> Result<Report> {
        let launcher = self.clone();
        let running = off_thread(move || launcher.start(request, stdio)).await?;
        let _stops_when_dropped = Leash(running.control());
        off_thread(move || running.wait()).await
    }

    /// The policy that `request` would get, or why it would be refused. Nothing is started.
    pub fn preview(&self, request: &Request) -> Result<Policy> {
        self.perform(Preview(request.clone()), &mut std::io::sink())
    }

    /// Whether this process is itself in a jail.
    pub fn is_nested(&self) -> bool {
        matches!(self.side, Side::Nested)
    }

    /// Carries out `operation` where the store is.
    pub(crate) fn perform<O: Operation>(
        &self,
        operation: O,
        out: &mut dyn Write,
    ) -> Result<O::Reply> {
        match &self.side {
            Side::Local(local) => operation.perform(local, out),
            Side::Nested => delegation::perform(&operation, out),
        }
    }
}

impl Local {
    /// The policy that `request` would get.
    pub fn preview(&self, request: &Request) -> Result<Policy> {
        let mut request = request.clone();
        codex::Preparation::new(self, &mut request)?;
        Ok(admission::admit(self, &request)?.policy)
    }
}

async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (result, awaited) = tokio::sync::oneshot::channel();
    crate::threads::spawn(move || drop(result.send(work())))?;
    awaited.await.cannot("hear from the launcher's thread")?
}

#[derive(Serialize, Deserialize)]
struct Preview(Request);

impl Operation for Preview {
    const NAME: &'static str = "preview";
    type Reply = Policy;

    fn perform(self, local: &Local, _: &mut dyn Write) -> Result<Policy> {
        local.preview(&self.0)
    }
}
