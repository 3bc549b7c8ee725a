//! The MCP server: jailed commands and Codex children as tools.
//!
//! It runs outside its caller's sandbox, so each call gets a [`ceiling`] and does nothing but
//! through the [`Launcher`] under it. The launcher blocks, and is only called in [`blocking`].

mod agents;
mod call;
mod ceiling;
mod handler;
mod hints;
mod output;
mod records;
mod tools;
mod transport;

use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_launcher::Options;
use subjail_launcher::host::Host;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::Launcher;

/// Calls that are under way or queued. One more is refused.
const MAX_CALLS: u32 = 1024;
/// How many commands run at once, unless `--max-children` says otherwise.
const COMMANDS_AT_ONCE: usize = 8;
/// How many jails from `open_jail` there can be at once.
const MAX_OPEN_JAILS: u32 = 16;
/// How many launches, diffs and the like are worked on at once. It bounds threads and memory.
const STEPS_AT_ONCE: usize = 8;
/// How long calls under way may take once the input has ended, as after `echo ... | subjail mcp`.
const GRACE: Duration = Duration::from_secs(1);

/// What all calls share.
struct Server {
    launcher: Launcher,
    flags: Arc<ceiling::Flags>,
    archive: records::Archive,
    agents: agents::Agents,
    pages: output::Pages,
    redactor: output::Redactor,
    calls: Semaphore,
    steps: Semaphore,
    command_seats: Arc<Semaphore>,
    open_jails: Arc<Semaphore>,
    /// Cancelled when the client has gone.
    closing: CancellationToken,
}

/// Answers until `input` ends or a signal comes, and then ends every child.
pub(crate) fn serve(
    options: Options,
    input: impl Read + Send + 'static,
    output: impl Write + Send + 'static,
) -> Result<()> {
    let server = Arc::new(Server::new(options)?);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        // Each call and each turn can hold a thread, and none may wait for another's.
        .max_blocking_threads((MAX_CALLS + MAX_OPEN_JAILS) as usize + agents::MAX_TURNS)
        .build();
    runtime.cannot("start the server")?.block_on(async {
        let signalled = ending_signal()?;
        let (lines, connection) = transport::connect(input, output)?;
        let handler = handler::Handler(server.clone());
        tokio::spawn(async { rmcp::serve_server(handler, lines).await.ok()?.waiting().await.ok() });
        let pruned = server.clone();
        // Not on the runtime's pool, which would be waited for at the end.
        let _ = subjail_base::threads::spawn(move || pruned.archive.prune());
        let left = async {
            connection.input_ended.cancelled().await;
            tokio::time::sleep(GRACE).await;
        };
        tokio::select! {
            () = signalled => {}
            () = left => {}
            () = connection.output_ended.cancelled() => {}
        }
        server.close().await;
        if connection.input_ended.is_cancelled() {
            let _ = timeout(GRACE, connection.output_ended.cancelled()).await;
        }
        Ok(())
    })
}

impl Server {
    fn new(options: Options) -> Result<Self> {
        let launcher = Launcher::new()?;
        let host = Host::discover()?;
        let flags = Arc::new(ceiling::Flags::new(&launcher, &host, options)?);
        let seats = |count| Arc::new(Semaphore::new(count));
        let shared_seats = flags.max_children().map(|most| seats(most.min(MAX_CALLS as usize)));
        Ok(Self {
            archive: records::Archive::new(host.store.root().join("mcp"))?,
            agents: agents::Agents::new(shared_seats.clone()),
            pages: output::Pages::new(host.store.root().to_owned()),
            redactor: output::Redactor::new(std::env::vars_os()),
            steps: Semaphore::new(STEPS_AT_ONCE),
            calls: Semaphore::new(MAX_CALLS as usize),
            command_seats: shared_seats.unwrap_or_else(|| seats(COMMANDS_AT_ONCE)),
            open_jails: seats(MAX_OPEN_JAILS as usize),
            closing: CancellationToken::new(),
            launcher,
            flags,
        })
    }

    /// Does work that blocks, but not for as long as a child likes.
    async fn step<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let _turn = self.steps.acquire().await;
        blocking(work).await
    }

    /// Ends every child, and waits until its changes are stored.
    async fn close(&self) {
        self.closing.cancel();
        let _no_call_is_left = self.calls.acquire_many(MAX_CALLS).await;
        self.agents.stop_all();
        self.agents.until(|| self.agents.is_idle()).await;
        let _no_jail_is_open = self.open_jails.acquire_many(MAX_OPEN_JAILS).await;
        self.archive.flush();
    }
}

fn ending_signal() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).cannot("listen for signals");
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut hangup = listen(SignalKind::hangup())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            _ = hangup.recv() => {}
        }
    })
}

/// Starts `work` now, on a thread that may block.
fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    let started = tokio::task::spawn_blocking(work);
    async { started.await.cannot("finish the call")? }
}
