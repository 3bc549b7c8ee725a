//! A fan-out at work: its tasks' turns and checks, and the orders of `send` and `stop`.

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use subjail_agents::{Handle, Task, TaskResult};
use subjail_base::report::{Phase, TaskRecord};
use subjail_base::threads::{lock, spawn};
use subjail_base::{Error, Result};
use subjail_launcher::{Delivery, Group, GroupIds, GroupOrder};

use super::halt::Halt;
use super::merge;
use super::plan::{Conclusion, FanOut};
use super::task::{self, News, OUT_OF_QUOTA, explain};
use crate::Launcher;
use crate::scheduler::{Ending, Scheduler, Turn};

/// How long `send` waits to hear whether the running turn took its message.
const STEER_PATIENCE: Duration = Duration::from_secs(10);
const STOPPED: &str = "it was stopped";
const NOT_STARTED: &str = "not started: it was stopped";

/// A fan-out whose tasks all have their runs. None has started.
pub(crate) struct Queue {
    pub fan_out: FanOut,
    group: Group,
}

struct Shared {
    fan_out: FanOut,
    launcher: Launcher,
    group: String,
    halt: Halt,
    scheduler: Scheduler,
    /// One for each member. Empty once the last turn has ended.
    tasks: Mutex<Vec<TaskState>>,
    tell: Box<dyn Fn(usize, News) + Send + Sync>,
}

struct TaskState {
    /// One for each turn so far.
    runs: Vec<String>,
    halt: Halt,
    /// How many [`TaskTurn`]s there are for it.
    open_turns: usize,
    /// How many of those have yet to start, and are sure to.
    follow_ups: usize,
    conclusion: Conclusion,
}

impl Queue {
    pub fn new(launcher: &Launcher, fan_out: FanOut) -> Result<Self> {
        let tasks = fan_out.members.iter().map(|member| member.to_queued(launcher)).collect();
        Ok(Self { group: launcher.open_group(tasks)?, fan_out })
    }

    pub fn ids(&self) -> &GroupIds {
        &self.group.ids
    }

    /// Runs every task, and returns what came of each, in order. One failure stops no other.
    pub fn run(
        self,
        launcher: &Launcher,
        halt: &Halt,
        tell: impl Fn(usize, News) + Send + Sync + 'static,
    ) -> Result<Vec<Conclusion>> {
        let Self { fan_out, group } = self;
        let (scheduler, runtime) = Scheduler::with_runtime(fan_out.width())?;
        let tasks = fan_out.members.iter().zip(&group.ids.runs).map(|(member, run)| TaskState {
            runs: vec![run.clone()],
            halt: halt.for_part(),
            open_turns: 1,
            follow_ups: 0,
            conclusion: member
                .conclusion(TaskResult::not_started(&member.task.prompt, NOT_STARTED)),
        });
        let shared = Arc::new(Shared {
            tasks: Mutex::new(tasks.collect()),
            fan_out,
            launcher: launcher.clone(),
            group: group.ids.group.clone(),
            halt: halt.clone(),
            scheduler,
            tell: Box::new(tell),
        });
        let _context = runtime.enter();
        for index in 0..shared.fan_out.members.len() {
            let turn = TaskTurn { shared: shared.clone(), index, message: None };
            shared.scheduler.submit(&index.to_string(), Box::new(turn), false);
        }
        let group = Arc::new(group);
        let (served, server, context) = (group.clone(), shared.clone(), runtime.handle().clone());
        let orders = spawn(move || {
            served.serve(|order| server.obey(order, &context));
        })?;

        let mut ended = Vec::new();
        runtime.block_on(shared.scheduler.until(|| {
            let mut tasks = lock(&shared.tasks);
            let is_over = tasks.iter().all(|task| task.open_turns == 0);
            ended = if is_over { std::mem::take(&mut *tasks) } else { Vec::new() };
            is_over
        }));
        let (runs, mut conclusions): (Vec<_>, Vec<_>) =
            ended.into_iter().map(|task| (task.runs, task.conclusion)).unzip();
        // Only now, so that the tasks are merged, and the whole is checked, in one step.
        if shared.fan_out.apply {
            merge::apply_passed(launcher, &shared.fan_out, &mut conclusions, halt);
            runs.iter()
                .zip(&conclusions)
                .for_each(|(runs, it)| shared.record(runs, it, Phase::Done));
        }
        // A result has all of that itself, and is newer.
        conclusions.iter_mut().flat_map(|it| &mut it.result.run).for_each(|run| run.task = None);
        group.close();
        let _ = orders.join();
        Ok(conclusions)
    }
}

impl Shared {
    fn with_task<T>(&self, index: usize, change: impl FnOnce(&mut TaskState) -> T) -> Option<T> {
        lock(&self.tasks).get_mut(index).map(change)
    }

    /// Stores `conclusion` with the last of `runs`.
    fn record(&self, runs: &[String], conclusion: &Conclusion, phase: Phase) {
        let (group, role) = (Some(self.group.clone()), conclusion.role.clone());
        let record = TaskRecord { group, role, phase, ..TaskRecord::default() };
        if let Some(run) = runs.last() {
            task::record(&self.launcher, run, record, Some(&conclusion.result));
        }
    }

    /// For a task that has no turn left.
    fn settle(&self, task: &TaskState) {
        let result = &task.conclusion.result;
        let has_changes = result.run.as_ref().is_some_and(|run| run.work.has_changes());
        let will_merge = self.fan_out.apply && result.success && has_changes;
        self.record(
            &task.runs,
            &task.conclusion,
            if will_merge { Phase::Merging } else { Phase::Done },
        );
    }

    fn obey(
        self: &Arc<Self>,
        order: GroupOrder,
        runtime: &tokio::runtime::Handle,
    ) -> Result<Delivery> {
        let index_of =
            |run: &String| lock(&self.tasks).iter().position(|task| task.runs.contains(run));
        match order {
            GroupOrder::Stop { runs } => {
                self.stop(&runs.iter().filter_map(index_of).collect::<Vec<_>>())
            }
            GroupOrder::Send { run, message } => {
                if let Some(turn) = index_of(&run).and_then(|it| self.new_turn(it, message)) {
                    return turn.deliver(runtime.clone());
                }
                if self.fan_out.apply && lock(&self.tasks).is_empty() {
                    let hint = format!("`subjail wait {run}`, then send the message again");
                    return Err(Error::bad_input("the task is being merged", hint));
                }
            }
        }
        Ok(Delivery::Ended)
    }

    fn new_turn(self: &Arc<Self>, index: usize, message: String) -> Option<TaskTurn> {
        self.with_task(index, |task| {
            // A stopped task takes no more turns here, so its session is resumed anew.
            let is_open = !task.halt.is_cancelled();
            if is_open && task.open_turns == 0 {
                self.record(&task.runs, &task.conclusion, Phase::Queued);
            }
            task.open_turns += usize::from(is_open);
            is_open.then(|| TaskTurn { shared: self.clone(), index, message: Some(message) })
        })?
    }

    fn stop(&self, indices: &[usize]) {
        let mut tasks = lock(&self.tasks);
        if tasks.is_empty() {
            // The merge has begun, and takes all its tasks or none.
            return self.halt.cancel();
        }
        for (_, task) in tasks.iter_mut().enumerate().filter(|(index, _)| indices.contains(index)) {
            task.halt.close(STOPPED);
            task.halt.cancel();
            if task.open_turns == 0 && task.conclusion.result.success && self.fan_out.apply {
                task.conclusion.result.fail("it was stopped before it was applied".into());
                self.settle(task);
            }
        }
        drop(tasks);
        indices.iter().for_each(|index| _ = self.scheduler.halt(&index.to_string(), Ending::Stop));
    }
}

/// A task's first turn, or a message for it. The task is not over while one exists.
struct TaskTurn {
    shared: Arc<Shared>,
    index: usize,
    message: Option<String>,
}

impl TaskTurn {
    /// Steers the running turn with the message, or else queues it.
    fn deliver(self, runtime: tokio::runtime::Handle) -> Result<Delivery> {
        let (delivered, delivery) = mpsc::channel();
        spawn(move || {
            let (shared, agent) = (self.shared.clone(), self.index.to_string());
            let running = shared.scheduler.handle(&agent).zip(self.message.as_ref());
            if running.is_some_and(|(handle, message)| handle.steer(message).is_ok()) {
                let _ = delivered.send(Delivery::Steered);
                return;
            }
            shared.with_task(self.index, |task| task.follow_ups += 1);
            let _context = runtime.enter();
            shared.scheduler.submit(&agent, Box::new(self), false);
            let _ = delivered.send(Delivery::Queued);
        })?;
        Ok(delivery.recv_timeout(STEER_PATIENCE).unwrap_or(Delivery::Queued))
    }

    fn task(&self, state: &TaskState) -> Result<Task, String> {
        let mut task = self.shared.fan_out.members[self.index].task.clone();
        if let Some(reason) = state.halt.reason() {
            return Err(format!("not started: {reason}"));
        }
        let Some(message) = &self.message else {
            task.request.queued_as = state.runs.first().cloned();
            return Ok(task);
        };
        let session = state.conclusion.result.session.clone().or(task.agent.session);
        task.agent.session = Some(session.ok_or("a follow-up had no conversation to go on with")?);
        (task.prompt, task.images) = (message.clone(), Vec::new());
        task.request.from.clear();
        Ok(task)
    }
}

impl Turn for TaskTurn {
    fn run(self: Box<Self>, started: &dyn Fn(Handle)) {
        let (shared, index) = (&*self.shared, self.index);
        let (member, tell) = (&shared.fan_out.members[index], |news| (shared.tell)(index, news));
        let begun = shared.with_task(index, |state| {
            state.follow_ups -= usize::from(self.message.is_some());
            (self.task(state), state.halt.clone())
        });
        let Some((task, halt)) = begun else { return };
        let on_start = |run: &str, handle| {
            started(handle);
            shared.with_task(index, |state| {
                if self.message.is_some() {
                    shared.record(&state.runs, &state.conclusion, Phase::Done);
                    state.runs.push(run.to_owned());
                }
            });
            tell(News::Started { run: run.to_owned() });
            Ok(())
        };
        let on_event = |event| tell(News::Agent(event));
        let run = |task| {
            task::run(&shared.launcher, task, Some(&shared.group), &halt, on_start, on_event)
        };
        let result = task.and_then(|task| run(task).map_err(|error| explain(&error)));
        let mut conclusion = match result {
            Ok(result) => member.conclusion(result),
            Err(reason) => {
                shared.with_task(index, |it| it.conclusion.result.fail(reason));
                return;
            }
        };
        if conclusion.result.out_of_quota {
            shared.halt.close(OUT_OF_QUOTA);
        }
        let is_last = shared.with_task(index, |state| state.follow_ups == 0) == Some(true);
        if let Some(command) =
            shared.fan_out.verify.as_ref().filter(|_| conclusion.result.success && is_last)
        {
            tell(News::Verifying);
            shared
                .with_task(index, |state| shared.record(&state.runs, &conclusion, Phase::Checking));
            conclusion.verification =
                merge::verify_one(&shared.launcher, member, command, &mut conclusion.result, &halt);
        }
        shared.with_task(index, |state| {
            conclusion.result.tokens += state.conclusion.result.tokens;
            state.conclusion = conclusion;
        });
    }
}

impl Drop for TaskTurn {
    fn drop(&mut self) {
        let shared = &self.shared;
        shared.with_task(self.index, |task| {
            task.open_turns -= 1;
            if task.open_turns > 0 {
                return;
            }
            // Such a task has not had all its turns, or its check.
            if task.conclusion.result.success && task.follow_ups > 0 {
                task.conclusion.result.fail(STOPPED.into());
            }
            shared.settle(task);
            let TaskResult { success, error, tokens, .. } = &task.conclusion.result;
            let news =
                News::Ended { success: *success, error: error.clone(), tokens: tokens.total() };
            (shared.tell)(self.index, news);
        });
        shared.scheduler.notify();
    }
}
