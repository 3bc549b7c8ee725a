//! The launcher's side of a [`Group`](crate::Group): the runs of its queued tasks, and its socket.

use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use subjail_base::error::Context;
use subjail_base::report::TaskRecord;
use subjail_base::tail::clip;
use subjail_base::threads::lock;
use subjail_base::{Error, Report, Result};
use subjail_policy::Policy;
use subjail_shim::Channel;

use super::engine::Engine;
use crate::group::{self, Delivery, GroupIds, GroupOrder, QueuedTask};
use crate::host::{Host, OpenGroup};
use crate::store::{LiveRun, Store, now_ms};
use crate::supervise::SocketFile;

/// The launcher holds a descriptor for each queued task, outside the limits of the jail that asked.
const MAX_QUEUED_BY_JAILS: usize = 2048;
const MAX_TEXT_BYTES: usize = 4096;
const ORDER_TIME: Duration = Duration::from_secs(5);

/// Dropping it cancels the tasks that are still queued.
struct Keeper {
    ids: GroupIds,
    host: Arc<Host>,
    socket: (SocketFile, UnixListener),
    _lock: File,
}

impl Engine {
    /// Gives each task a run, tells `on_open` their ids, and then passes orders on to the group's
    /// `holder` until that hangs up.
    pub fn keep_group(
        &self,
        tasks: Vec<QueuedTask>,
        holder: &Channel,
        on_open: &dyn Fn(&GroupIds),
    ) -> Result<()> {
        let keeper = self.queue(tasks)?;
        on_open(&keeper.ids);
        keeper.serve(holder);
        Ok(())
    }

    fn queue(&self, tasks: Vec<QueuedTask>) -> Result<Keeper> {
        let host = &self.caller.host;
        let queued: usize = lock(&host.groups).values().map(|it| it.queued.len()).sum();
        if self.node.is_some() && queued + tasks.len() > MAX_QUEUED_BY_JAILS {
            let excess = format!("jails can queue at most {MAX_QUEUED_BY_JAILS} tasks at once");
            return Err(Error::refused(excess, "use `subjail batch`, which queues none"));
        }
        let files = getrlimit(Resource::Nofile);
        let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });

        let first_ms = now_ms().saturating_sub(tasks.len() as u64);
        // A millisecond each keeps them in order in a list.
        let timed = tasks.into_iter().zip(first_ms..);
        let runs = timed.map(|(task, started_ms)| self.create_queued(task, started_ms));
        // Until all have a run, a failure drops them, which leaves nothing behind.
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let group = Store::new_group_id();
        let socket =
            SocketFile::bind(host.store.group_socket(&group)).cannot("listen for `send`")?;
        let folder = File::open(host.store.group_folder(&group));
        let _lock = folder.and_then(|it| it.lock().map(|()| it)).cannot("lock the group")?;
        let ids = GroupIds { runs: runs.iter().map(|it| it.0.id().to_owned()).collect(), group };
        let keeper = Keeper { ids, host: host.clone(), socket, _lock };

        let owner = self.caller.viewer().map(str::to_owned);
        let mut open = OpenGroup { owner, queued: Default::default() };
        for (mut run, report, role) in runs {
            let group = Some(keeper.ids.group.clone());
            // The log keeps the run's folder, and so the task's record, if it never starts.
            run.open_log()?;
            let task = TaskRecord { group, role, ..TaskRecord::default() };
            host.store.save_task(run.id(), &task).cannot("record the task")?;
            self.node.iter().for_each(|node| node.charge_folders([run.folder()]));
            run.record_queued(report)?;
            open.queued.insert(run.id().to_owned(), run);
        }
        lock(&host.groups).insert(keeper.ids.group.clone(), open);
        Ok(keeper)
    }

    fn create_queued(
        &self,
        task: QueuedTask,
        started_ms: u64,
    ) -> Result<(LiveRun, Report, Option<String>)> {
        let caller = &self.caller;
        let ancestors = self.node.as_ref().map(|node| node.ids_from_the_top()).unwrap_or_default();
        let name = task.name.as_deref().map(|name| (name, &*task.workspace));
        let run = caller.host.store.create(name, &ancestors)?;
        if let Some(earlier) = &task.follows
            && caller.catalog()?.get(earlier).is_some()
            && !run.follows(earlier)?
        {
            return Err(Error::bad_input(
                format!("another turn or command is going on from `{earlier}`"),
                format!("`subjail wait {earlier}` waits for it"),
            ));
        }
        // Nothing is admitted yet, so the report claims no grant.
        let mode = caller.parent.as_ref().map_or(task.mode, |jail| task.mode.min(jail.policy.mode));
        let workspace = clip(&task.workspace.to_string_lossy(), MAX_TEXT_BYTES).into();
        let report = Report {
            id: run.id().to_owned(),
            name: task.name,
            parent: caller.viewer().map(str::to_owned),
            command: clip(&task.title, MAX_TEXT_BYTES).splitn(2, ' ').map(Into::into).collect(),
            started_ms,
            policy: Policy { mode, workspace, ..Policy::default() },
            has_log: true,
            ..Report::default()
        };
        Ok((run, report, task.role.map(|role| clip(&role, MAX_TEXT_BYTES))))
    }
}

impl Keeper {
    fn serve(&self, holder: &Channel) {
        let listener = &self.socket.1;
        loop {
            let mut ready =
                [PollFd::new(holder, PollFlags::IN), PollFd::new(listener, PollFlags::IN)];
            if rustix::io::retry_on_intr(|| poll(&mut ready, None)).is_err()
                || !ready[0].revents().is_empty()
            {
                return;
            }
            if let Err(error) = listener.accept().and_then(|(it, _)| pass_on(&it.into(), holder)) {
                log::debug!("an order for {} was lost: {error}", self.ids.group);
            }
        }
    }
}

fn pass_on(sender: &Channel, holder: &Channel) -> io::Result<()> {
    sender.socket().set_read_timeout(Some(ORDER_TIME))?;
    group::send(holder, &group::receive::<GroupOrder>(sender)?)?;
    group::send(sender, &group::receive::<Result<Delivery>>(holder)?)
}

impl Drop for Keeper {
    fn drop(&mut self) {
        let unstarted = lock(&self.host.groups).remove(&self.ids.group);
        drop(unstarted);
        let _ = fs::remove_dir_all(self.host.store.group_folder(&self.ids.group));
    }
}
