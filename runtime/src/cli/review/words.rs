//! Short phrases that the table of runs, the summary and the terminal view share.

use subjail_base::report::{Outcome, Phase, State, TaskRecord};

/// Where a run stands or, until its task is done, how far that has come.
pub(super) fn state(state: State, task: Option<&TaskRecord>) -> String {
    let phase = task.map(|task| task.phase).filter(|&phase| phase != Phase::Done);
    phase.map_or(state.to_string(), |phase| phase.to_string())
}

/// How a run ended, such as "exit 0" or "timeout".
pub(super) fn ending(outcome: Option<Outcome>, exit_code: Option<i32>) -> String {
    match (outcome, exit_code) {
        (None, _) => "running".into(),
        (Some(Outcome::Exited), Some(code)) => format!("exit {code}"),
        (Some(outcome), _) => outcome.to_string(),
    }
}

/// How long ago `time_ms` was, such as "5m ago".
pub(super) fn age(time_ms: u64) -> String {
    match subjail_launcher::store::now_ms().saturating_sub(time_ms) / 1000 {
        seconds @ ..60 => format!("{seconds}s ago"),
        seconds @ ..3600 => format!("{}m ago", seconds / 60),
        seconds @ ..86_400 => format!("{}h ago", seconds / 3600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}
