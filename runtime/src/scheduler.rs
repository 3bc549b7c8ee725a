//! Runs agents' turns, for a fan-out, a batch or the MCP server: a bounded number at once, first
//! come first served, and each agent's own one after another.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::Duration;

use subjail_agents::Handle;
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::threads::lock;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

/// How many jails work at once, unless the user says otherwise.
pub(crate) const DEFAULT_WIDTH: usize = 6;
/// More than any machine can run. It keeps the counts from overflowing.
const MAX_WIDTH: usize = 1 << 20;
/// How long an agent has to end its turn by itself before its jail is stopped.
const INTERRUPT_PATIENCE: Duration = Duration::from_secs(5);

/// One message for one agent. If it is taken out of the queue, it is dropped with neither call.
pub(crate) trait Turn: Send + 'static {
    /// Carries the turn through, on a thread that may block. It calls `started` once it has a jail.
    fn run(self: Box<Self>, started: &dyn Fn(Handle));

    /// It was next, but was halted while it waited for a slot.
    fn skip(self: Box<Self>) {}
}

/// What happens to an agent's running turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Ending {
    /// The agent is asked to end it, and so saves its conversation.
    Interrupt,
    Stop,
}

/// Clones share everything. Submit turns from within a tokio runtime.
#[derive(Clone, Default)]
pub(crate) struct Scheduler(Arc<Shared>);

#[derive(Default)]
struct Shared {
    slots: OnceLock<Arc<Semaphore>>,
    /// Only the agents that have a turn.
    agents: Mutex<HashMap<String, Agent>>,
    changed: watch::Sender<()>,
}

#[derive(Default)]
struct Agent {
    queue: VecDeque<Box<dyn Turn>>,
    /// The rest is for the turn that runs, or waits for a slot.
    handle: Option<Handle>,
    halted: CancellationToken,
    is_stopped: bool,
}

/// A turn that is never steered or interrupted.
struct Plain<F>(F);

impl<F: FnOnce() + Send + 'static> Turn for Plain<F> {
    fn run(self: Box<Self>, _started: &dyn Fn(Handle)) {
        self.0();
    }
}

/// Gives each of `items` one turn of `work`, `width` at once, and passes each result to `on_end`.
/// An item is drawn only once there is room for it, so there may be any number.
pub(crate) fn for_each<T: Send + 'static, R: Send + 'static>(
    width: usize,
    items: impl Iterator<Item = T>,
    work: impl Fn(T) -> R + Send + Sync + 'static,
    mut on_end: impl FnMut(R),
) -> Result<()> {
    let (scheduler, runtime) = Scheduler::with_runtime(width)?;
    let (work, (ended, results)) = (Arc::new(work), mpsc::channel());
    let (mut items, at_work) = (items.fuse().enumerate(), || lock(&scheduler.0.agents).len());
    runtime.block_on(scheduler.until(|| {
        loop {
            // A turn sends its result before it ends, so none is missed after this count.
            let busy = at_work();
            results.try_iter().for_each(&mut on_end);
            let Some((number, item)) = (busy < width).then(|| items.next()).flatten() else {
                return busy == 0;
            };
            let (work, ended) = (work.clone(), ended.clone());
            let turn = Plain(move || drop(ended.send(work(item))));
            scheduler.submit(&number.to_string(), Box::new(turn), false);
        }
    }));
    Ok(())
}

impl Scheduler {
    /// A scheduler with `width` slots, and a runtime for it, for a caller that has none.
    pub fn with_runtime(width: usize) -> Result<(Self, Runtime)> {
        let (scheduler, width) = (Self::default(), width.min(MAX_WIDTH));
        scheduler.use_slots(|| Arc::new(Semaphore::new(width)));
        let runtime =
            Builder::new_current_thread().enable_time().max_blocking_threads(width + 1).build();
        Ok((scheduler, runtime.cannot("start the scheduler")?))
    }

    /// Each running turn holds a permit of `slots`. The first call decides.
    pub fn use_slots(&self, slots: impl FnOnce() -> Arc<Semaphore>) {
        self.0.slots.get_or_init(slots);
    }

    /// Gives `agent` a turn after those that it has or, with `interrupts`, in place of its running
    /// one. Returns whether it interrupted one.
    pub fn submit(&self, agent: &str, turn: Box<dyn Turn>, interrupts: bool) -> bool {
        let mut agents = lock(&self.0.agents);
        let busy = agents.entry(agent.to_owned()).or_insert_with(|| {
            tokio::spawn(self.clone().drive(agent.to_owned()));
            Agent::default()
        });
        // A turn that has not begun is kept: the message may make no sense without it.
        let interrupts = interrupts && busy.handle.is_some();
        if interrupts {
            busy.halted.cancel();
            busy.queue.push_front(turn);
        } else {
            busy.queue.push_back(turn);
        }
        interrupts
    }

    /// Steers the running turn of `agent`.
    pub fn handle(&self, agent: &str) -> Option<Handle> {
        lock(&self.0.agents).get(agent)?.handle.clone()
    }

    /// Ends the turn of `agent`, and drops those in its queue. Returns how many those were.
    pub fn halt(&self, agent: &str, how: Ending) -> usize {
        let dropped = self.update(agent, |agent| {
            agent.halted.cancel();
            agent.is_stopped |= how == Ending::Stop;
            std::mem::take(&mut agent.queue)
        });
        // Here no lock is held, so dropping a turn may call back.
        dropped.map_or(0, |turns| turns.len())
    }

    pub fn stop_all(&self) {
        let agents: Vec<_> = lock(&self.0.agents).keys().cloned().collect();
        agents.iter().for_each(|agent| _ = self.halt(agent, Ending::Stop));
    }

    /// Has everyone in [`Scheduler::until`] try their condition again.
    pub fn notify(&self) {
        self.0.changed.send_replace(());
    }

    /// Waits until `condition` holds, trying it whenever a turn starts or ends.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        let mut changed = self.0.changed.subscribe();
        while !condition() && changed.changed().await.is_ok() {}
    }

    fn update<T>(&self, agent: &str, change: impl FnOnce(&mut Agent) -> T) -> Option<T> {
        let result = lock(&self.0.agents).get_mut(agent).map(change);
        self.notify();
        result
    }

    async fn drive(self, agent: String) {
        let slots = self.0.slots.get_or_init(|| Arc::new(Semaphore::new(DEFAULT_WIDTH))).clone();
        while let Some((turn, halted)) = self.next_turn(&agent) {
            let slot = halted.run_until_cancelled(slots.acquire()).await;
            if slot.is_none() || halted.is_cancelled() {
                turn.skip();
                continue;
            }
            let (scheduler, name) = (self.clone(), agent.clone());
            let started = move |handle| _ = scheduler.update(&name, |it| it.handle = Some(handle));
            let mut ended = tokio::task::spawn_blocking(move || turn.run(&started));
            tokio::select! {
                _ = &mut ended => {}
                () = self.end_when_halted(&agent, &halted) => drop(ended.await),
            }
        }
        self.notify();
    }

    /// With no turn left, the agent is removed under the same lock that adds turns.
    fn next_turn(&self, name: &str) -> Option<(Box<dyn Turn>, CancellationToken)> {
        let mut agents = lock(&self.0.agents);
        let mut queue = agents.remove(name)?.queue;
        let turn = queue.pop_front()?;
        let agent = agents.entry(name.to_owned()).or_insert(Agent { queue, ..Agent::default() });
        Some((turn, agent.halted.clone()))
    }

    async fn end_when_halted(&self, agent: &str, halted: &CancellationToken) {
        halted.cancelled().await;
        self.until(|| self.handle(agent).is_some()).await;
        let Some(handle) = self.handle(agent) else { return };
        let is_stopped = || lock(&self.0.agents).get(agent).is_some_and(|it| it.is_stopped);
        if !is_stopped() {
            handle.interrupt();
            let _ = tokio::time::timeout(INTERRUPT_PATIENCE, self.until(is_stopped)).await;
        }
        handle.stop();
    }
}
