//! The agents that have work to do. An idle agent is only a record in the archive.

mod record;
mod turns;

pub(super) use record::{AgentRecord, AgentSpec, Status};
pub(super) use turns::Turn;

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, OnceLock};

use subjail_agents::Handle;
use subjail_base::threads::lock;
use subjail_base::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use super::Server;
use super::records::{Archive, Owner};

/// How many agents run at once, unless `--max-children` or the user's Codex settings say otherwise.
const AT_ONCE: usize = 6;
/// Turns that are running or queued, of all agents together.
pub(super) const MAX_TURNS: usize = 256;

/// Some of [`MAX_TURNS`]. A turn holds one from its call to its end.
type Places = OwnedSemaphorePermit;

pub(super) struct Agents {
    busy: Mutex<HashMap<String, Busy>>,
    changed: watch::Sender<()>,
    places: Arc<Semaphore>,
    seats: OnceLock<Arc<Semaphore>>,
}

struct Busy {
    owner: Owner,
    record: AgentRecord,
    queue: VecDeque<(Turn, Places)>,
    handle: Option<Handle>,
    /// Ends the turn that is under way or waits for a seat.
    interruption: CancellationToken,
}

/// What happens to the work that an agent has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Halt {
    Interrupt,
    Close,
}

impl Agents {
    pub fn new(seats: Option<Arc<Semaphore>>) -> Self {
        let seats = seats.map(OnceLock::from).unwrap_or_default();
        let places = Arc::new(Semaphore::new(MAX_TURNS));
        Self { busy: Mutex::default(), changed: watch::Sender::new(()), places, seats }
    }

    /// The first call decides.
    fn seats(&self, wanted: Option<NonZeroUsize>) -> &Semaphore {
        let count = wanted.map_or(AT_ONCE, usize::from).min(MAX_TURNS);
        self.seats.get_or_init(|| Arc::new(Semaphore::new(count)))
    }

    pub fn find(&self, archive: &Archive, owner: &Owner, id: &str) -> Option<AgentRecord> {
        match lock(&self.busy).get(id) {
            Some(agent) => (agent.owner == *owner).then(|| agent.record.clone()),
            None => load_idle(archive, owner, id),
        }
    }

    /// The nickname and latest action of agent `id`, if it is busy.
    pub fn activity(&self, id: &str) -> Option<String> {
        let describe = |it: &Busy| format!("{}: {}", it.record.nickname, it.record.activity());
        lock(&self.busy).get(id).map(describe)
    }

    pub fn nicknames(&self) -> Vec<String> {
        lock(&self.busy).values().map(|agent| agent.record.nickname.clone()).collect()
    }

    pub fn is_idle(&self) -> bool {
        lock(&self.busy).is_empty()
    }

    pub fn handle(&self, id: &str) -> Option<Handle> {
        lock(&self.busy).get(id)?.handle.clone()
    }

    /// Waits until `condition` holds, trying it whenever an agent changes.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        let mut changed = self.changed.subscribe();
        while !condition() && changed.changed().await.is_ok() {}
    }

    /// Places in the queue for `turns` more, if there are so many.
    pub fn reserve(&self, turns: usize) -> Result<Places> {
        let wanted = turns.try_into().unwrap_or(u32::MAX);
        self.places.clone().try_acquire_many_owned(wanted).map_err(|_| {
            let taken = MAX_TURNS - self.places.available_permits();
            Error::refused(
                format!("at most {MAX_TURNS} tasks can be running or queued, and {taken} are"),
                "send fewer, or call `wait_agent` first",
            )
        })
    }

    /// Changes the record of an agent, busy or not.
    pub fn edit(
        &self,
        archive: &Archive,
        owner: &Owner,
        id: &str,
        change: impl FnOnce(&mut AgentRecord),
    ) -> Result<()> {
        let mut busy = lock(&self.busy);
        let mut idle = if busy.contains_key(id) { None } else { load_idle(archive, owner, id) };
        let Some(record) = idle.as_mut().or(busy.get_mut(id).map(|agent| &mut agent.record)) else {
            return Ok(());
        };
        change(record);
        archive.save(owner, id, record)
    }

    /// Ends the agent's turn and drops its queue. Returns how many turns never started.
    pub fn halt(&self, id: &str, how: Halt) -> usize {
        let halt = |agent: &mut Busy| {
            agent.interruption.cancel();
            agent.handle.iter().filter(|_| how == Halt::Close).for_each(Handle::stop);
            agent.queue.drain(..).count()
        };
        self.update(id, halt).unwrap_or(0)
    }

    fn update<T>(&self, id: &str, change: impl FnOnce(&mut Busy) -> T) -> Option<T> {
        let result = lock(&self.busy).get_mut(id).map(change);
        self.changed.send_replace(());
        result
    }
}

/// Gives `agent` a turn: after those that it has or, with `interrupts`, in place of the running one.
/// Returns a word for what happened.
pub(super) fn give(
    server: &Arc<Server>,
    owner: &Owner,
    agent: AgentRecord,
    turn: (Turn, Places),
    interrupts: bool,
) -> Result<&'static str> {
    let mut busy = lock(&server.agents.busy);
    if let Some(agent) = busy.get_mut(&agent.id) {
        // A turn that has not begun is kept: the message may make no sense without it.
        if interrupts && agent.handle.is_some() {
            agent.interruption.cancel();
            agent.queue.push_front(turn);
            return Ok("interrupted");
        }
        agent.queue.push_back(turn);
        return Ok("queued");
    }
    // It may have been busy when the caller looked it up.
    let mut record = load_idle(&server.archive, owner, &agent.id).unwrap_or(agent);
    if std::mem::take(&mut record.is_reported) {
        record.answers.clear();
    }
    (record.status, record.is_closed) = (Status::Queued, false);
    record.note("queued");
    server.archive.save(owner, &record.id, &record)?;
    let (id, seats) = (record.id.clone(), turn.0.max_at_once);
    let (owner, queue, interruption) = (owner.clone(), [turn].into(), CancellationToken::new());
    busy.insert(id.clone(), Busy { owner, record, queue, handle: None, interruption });
    tokio::spawn(turns::drive(server.clone(), id, seats));
    Ok("started")
}

/// A record that says "busy" was left by a server that was killed.
fn load_idle(archive: &Archive, owner: &Owner, id: &str) -> Option<AgentRecord> {
    let mut record: AgentRecord = archive.load(owner, id)?;
    if record.is_busy() {
        record.status = Status::Interrupted;
        record.error = Some("the server ended in the middle of the turn".into());
    }
    Some(record)
}
