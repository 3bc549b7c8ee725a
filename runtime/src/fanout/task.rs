//! One turn of one agent, with its stored record.

use schemars::JsonSchema;
use serde::Serialize;
use subjail_agents::{Event, Handle, Task, TaskResult};
use subjail_base::report::{Phase, TaskRecord};
use subjail_base::{Error, Result};

use super::halt::Halt;
use crate::Launcher;

pub(super) const OUT_OF_QUOTA: &str = "the model provider's quota is spent";

/// What happens to one task.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "kebab-case")]
pub(crate) enum News {
    Started {
        run: String,
    },
    Verifying,
    Ended {
        success: bool,
        error: Option<String>,
        tokens: u64,
    },
    #[serde(untagged)]
    Agent(Event),
}

/// Runs `task` under `halt`, which it closes if the quota is spent. The record of a task that has a
/// `group` is left for that to finish. `on_start` gets the run's id.
pub(crate) fn run(
    launcher: &Launcher,
    task: Task,
    group: Option<&str>,
    halt: &Halt,
    on_start: impl FnOnce(&str, Handle) -> Result<()>,
    on_event: impl FnMut(Event),
) -> Result<TaskResult> {
    let (group, role) = (group.map(str::to_owned), task.agent.role.clone());
    let record = TaskRecord { group, role, ..TaskRecord::default() };
    let child = task.start(launcher)?;
    let id = child.id().to_owned();
    self::record(launcher, &id, TaskRecord { phase: Phase::Running, ..record.clone() }, None);
    on_start(&id, child.handle())?;
    let result = halt.watch(child.control(), || child.wait(on_event));
    if result.out_of_quota {
        halt.close(OUT_OF_QUOTA);
    }
    if record.group.is_none() {
        self::record(launcher, &id, TaskRecord { phase: Phase::Done, ..record }, Some(&result));
    }
    Ok(result)
}

/// The result reaches the caller in any case, so a record that cannot be stored fails no task.
pub(super) fn record(
    launcher: &Launcher,
    run: &str,
    mut record: TaskRecord,
    result: Option<&TaskResult>,
) {
    if let Some(result) = result {
        (record.answer, record.tokens) = (result.final_message.clone(), result.tokens.total());
        (record.session, record.error) = (result.session.clone(), result.error.clone());
    }
    if let Err(error) = launcher.record_task(run, record) {
        log::debug!("the task of {run} is not recorded: {error}");
    }
}

/// An error and its hints as one line, for a result.
pub(crate) fn explain(error: &Error) -> String {
    let error = subjail_agents::hint_at_outer_sandbox(error.clone());
    let parts: Vec<_> =
        [&error.message].into_iter().chain(&error.hints).map(String::as_str).collect();
    parts.join("; ")
}
