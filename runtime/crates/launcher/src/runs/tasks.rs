//! Agents' tasks: their records, and the orders that `send` and `stop` give to their groups.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::{Phase, TaskRecord};
use subjail_base::tail::clip;
use subjail_base::threads::lock;
use subjail_base::{Error, Result};
use subjail_shim::Channel;

use crate::Launcher;
use crate::caller::Caller;
use crate::group::{self, Delivery, GroupOrder};
use crate::operation::Operation;
use crate::store::{Catalog, Store};
use crate::supervise::SocketFile;

const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_FIELD_BYTES: usize = 8 << 10;
/// How long a group has to answer, since its process may be suspended.
const SEND_PATIENCE: Duration = Duration::from_secs(20);
const STOP_PATIENCE: Duration = Duration::from_secs(3);

impl Launcher {
    /// Gives `message` to the agent of `run`, if that is a task of a fan-out at work: in its running
    /// turn if it can, or else in a turn after those that it has.
    pub fn send(&self, run: &str, message: &str) -> Result<Delivery> {
        self.perform(Send { run: run.to_owned(), message: message.to_owned() }, &mut io::sink())
    }

    /// Stores `task` with the caller's own run of this id. A queued run ends if the task is done.
    #[doc(hidden)]
    pub fn record_task(&self, run: &str, mut task: TaskRecord) -> Result<()> {
        // A longer one might not fit in a jail's request.
        task.answer = clip(&task.answer, MAX_ANSWER_BYTES);
        self.perform(Record { run: run.to_owned(), task }, &mut io::sink())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    run: String,
    task: TaskRecord,
}

impl Record {
    fn is_callers(&self, caller: &Caller) -> Result<bool> {
        // The user's own process need not read the history for each task.
        let Some(viewer) = caller.viewer() else { return Ok(true) };
        let catalog = caller.catalog()?;
        let parent = catalog.get(&self.run).and_then(|run| run.listing.parent.as_deref());
        let groups = lock(&caller.host.groups);
        let owner = |group| groups.get(group).and_then(|it| it.owner.as_deref());
        Ok(parent == Some(viewer) && self.task.group.iter().all(|it| owner(it) == Some(viewer)))
    }
}

impl Operation for Record {
    const NAME: &'static str = "record-task";
    type Reply = ();

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<()> {
        if !self.is_callers(caller)? {
            let message = format!("`{}` is no task of this jail", self.run);
            return Err(Error::bad_input(message, "`subjail list` shows those"));
        }
        let Self { run, mut task } = self;
        task.answer = clip(&task.answer, 2 * MAX_ANSWER_BYTES);
        for field in [&mut task.role, &mut task.session, &mut task.error].into_iter().flatten() {
            *field = clip(field, MAX_FIELD_BYTES);
        }
        let saved = caller.host.store.save_task(&run, &task);
        if task.phase == Phase::Done {
            drop(caller.host.take_queued(caller.viewer(), &run));
        }
        saved.cannot("record the task")
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Send {
    run: String,
    message: String,
}

impl Operation for Send {
    const NAME: &'static str = "send";
    type Reply = Delivery;

    fn perform(self, caller: &Caller, _: &mut dyn Write) -> Result<Delivery> {
        let Self { run: name, message } = self;
        if message.trim().is_empty() {
            return Err(Error::bad_input("the message is empty", "say what the agent should do"));
        }
        if Store::is_group_id(&name) {
            let fix = "name one of its tasks; `subjail list` shows them";
            return Err(Error::bad_input(format!("`{name}` is a group of tasks"), fix));
        }
        let (catalog, store) = (caller.catalog()?, &caller.host.store);
        let id = &catalog.find(&name)?.listing.id;
        let with_group = |run: &String| Some((run.clone(), store.task(run)?.group?));
        if let Some((run, group)) = store.line_from(id).iter().rev().find_map(with_group) {
            match give(store, &group, &GroupOrder::Send { run, message }, SEND_PATIENCE)? {
                Delivery::Ended => {}
                delivery => return Ok(delivery),
            }
        }
        if store.line_from(id).iter().any(|run| store.is_running(run)) {
            return Err(Error::bad_input(
                format!("`{name}` is busy, and only a task of `subjail agent run` takes messages"),
                format!("`subjail wait {name}` waits for it, and `subjail exec {name}` enters it"),
            ));
        }
        Ok(Delivery::Ended)
    }
}

/// The ids of the runs that `names` stand for. A group's id stands for its tasks.
pub(super) fn expand(catalog: &Catalog, names: &[String]) -> Result<Vec<String>> {
    let mut ids = Vec::new();
    for name in names {
        if !Store::is_group_id(name) {
            ids.push(catalog.find(name)?.listing.id.clone());
            continue;
        }
        let mut runs: Vec<_> = catalog.runs().map(|run| run.listing.clone()).collect();
        catalog.store.add_tasks(&mut runs);
        runs.retain(|run| run.task.as_ref().is_some_and(|task| task.group.as_ref() == Some(name)));
        runs.sort_by_key(|run| run.started_ms);
        if runs.is_empty() {
            let fix = "`subjail show RUN` names the group of a task";
            return Err(Error::bad_input(format!("there is no group `{name}`"), fix));
        }
        ids.extend(runs.into_iter().map(|run| run.id));
    }
    Ok(ids)
}

/// Has the groups of `runs` give up those tasks, with their follow-ups and checks.
pub(super) fn withdraw(store: &Store, runs: &[String]) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        let unfinished = store.task(run).filter(|task| task.phase != Phase::Done);
        if let Some(group) = unfinished.and_then(|task| task.group) {
            groups.entry(group).or_default().push(run.clone());
        }
    }
    for (group, runs) in groups {
        if let Err(error) = give(store, &group, &GroupOrder::Stop { runs }, STOP_PATIENCE) {
            log::debug!("{group} has not confirmed the stop: {error}");
        }
    }
}

fn give(store: &Store, group: &str, order: &GroupOrder, patience: Duration) -> Result<Delivery> {
    let exchange = || {
        let socket = SocketFile::connect(&store.group_socket(group))?;
        socket.set_read_timeout(Some(patience))?;
        socket.set_write_timeout(Some(patience))?;
        let channel = Channel::from(socket);
        group::send(&channel, order).and_then(|()| group::receive(&channel))
    };
    exchange().unwrap_or_else(|error| match error.kind() {
        ErrorKind::WouldBlock => Err(Error::bad_input(
            "the command that runs this task does not answer",
            "if it is suspended, continue it with `fg`; it then gets the message",
        )),
        _ => {
            log::debug!("{group} has ended: {error}");
            Ok(Delivery::Ended)
        }
    })
}
