//! The agents that have work to do. An idle agent is only a record in the archive.

mod record;
mod turns;

pub(super) use record::{AgentRecord, AgentSpec, Status};
pub(super) use turns::Turn;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use subjail_agents::Handle;
use subjail_base::threads::lock;
use subjail_base::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Server;
use super::records::{Archive, Owner};
use crate::scheduler::{DEFAULT_WIDTH, Ending, Scheduler};

/// Turns that are running or queued, of all agents together.
pub(super) const MAX_TURNS: usize = 256;

/// Some of [`MAX_TURNS`]. A turn holds one from its call to its end.
type Places = OwnedSemaphorePermit;

pub(super) struct Agents {
    busy: Mutex<HashMap<String, Busy>>,
    scheduler: Scheduler,
    places: Arc<Semaphore>,
}

struct Busy {
    owner: Owner,
    record: AgentRecord,
    /// How many of its turns are running or queued.
    turns: usize,
    /// What it is retired with after its last turn.
    status: Status,
}

impl Agents {
    /// Without `slots`, the settings of the first agent decide how many run at once.
    pub fn new(slots: Option<Arc<Semaphore>>) -> Self {
        let scheduler = Scheduler::default();
        slots.into_iter().for_each(|slots| scheduler.use_slots(|| slots));
        Self { busy: Mutex::default(), scheduler, places: Arc::new(Semaphore::new(MAX_TURNS)) }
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
        self.scheduler.handle(id)
    }

    /// Waits until `condition` holds, trying it whenever an agent changes.
    pub async fn until(&self, condition: impl FnMut() -> bool) {
        self.scheduler.until(condition).await;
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
    pub fn halt(&self, id: &str, how: Ending) -> usize {
        self.scheduler.halt(id, how)
    }

    pub fn stop_all(&self) {
        self.scheduler.stop_all();
    }

    fn update<T>(&self, id: &str, change: impl FnOnce(&mut Busy) -> T) -> Option<T> {
        let result = lock(&self.busy).get_mut(id).map(change);
        self.scheduler.notify();
        result
    }

    /// After its last turn the agent is retired to the archive, under the lock that adds turns.
    fn end_turn(&self, archive: &Archive, id: &str) {
        let mut busy = lock(&self.busy);
        let Some(agent) = busy.get_mut(id) else { return };
        agent.turns -= 1;
        if agent.turns == 0 {
            agent.record.status = agent.status;
            // If this fails, the record of the turn's start stays, and leads to the run.
            let _ = archive.save(&agent.owner, id, &agent.record);
            busy.remove(id);
        }
        self.scheduler.notify();
    }
}

/// Gives `agent` a turn: after those that it has or, with `interrupts`, in place of the running one.
/// Returns a word for what happened.
pub(super) fn give(
    server: &Arc<Server>,
    owner: &Owner,
    agent: AgentRecord,
    (turn, place): (Turn, Places),
    interrupts: bool,
) -> Result<&'static str> {
    let Agents { busy, scheduler, .. } = &server.agents;
    let (mut busy, id) = (lock(busy), agent.id.clone());
    let was_busy = busy.get_mut(&id).map(|agent| agent.turns += 1).is_some();
    if !was_busy {
        // It may have been busy when the caller looked it up.
        let mut record = load_idle(&server.archive, owner, &id).unwrap_or(agent);
        if std::mem::take(&mut record.is_reported) {
            record.answers.clear();
        }
        (record.status, record.is_closed) = (Status::Queued, false);
        record.note("queued");
        server.archive.save(owner, &id, &record)?;
        let (owner, status) = (owner.clone(), Status::Interrupted);
        busy.insert(id.clone(), Busy { owner, record, turns: 1, status });
    }
    let width = turn.max_at_once.map_or(DEFAULT_WIDTH, usize::from).min(MAX_TURNS);
    scheduler.use_slots(|| Arc::new(Semaphore::new(width)));
    let turn = turns::Scheduled { server: server.clone(), id: id.clone(), turn, _place: place };
    Ok(match (scheduler.submit(&id, Box::new(turn), interrupts && was_busy), was_busy) {
        (true, _) => "interrupted",
        (false, true) => "queued",
        (false, false) => "started",
    })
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
