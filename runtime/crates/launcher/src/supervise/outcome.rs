//! Writes down how a run ended.

use subjail_base::{Outcome, Report};
use subjail_policy::Limit;
use subjail_shim::{Exit, Status};

use super::inbox::Ending;
use super::tree::Node;
use super::watchdog::Watchdog;

pub(super) fn conclude(
    report: &mut Report,
    node: &Node,
    watchdog: Watchdog,
    exit: Option<Exit>,
    ending: Option<Ending>,
) {
    (report.usage.tokens, report.usage.model_requests, report.denials) =
        node.model_use_and_denials();
    report.usage.cpu_ms = node.total().cpu_time.as_millis() as u64;
    report.usage.peak_memory_bytes = watchdog.peak_memory_bytes;
    record(report, exit, ending);
    // Under `--processes 1` every run is at its limit, so that counts only if the run failed.
    let was_hindered = !report.succeeded() || node.limits.processes > Some(1);
    if was_hindered && watchdog.ran_out_of_processes() {
        report.limit.get_or_insert(Limit::Processes);
    }
}

/// Sets the outcome and the exit status.
pub(super) fn record(report: &mut Report, exit: Option<Exit>, ending: Option<Ending>) {
    let killed = Status::Signal(rustix::process::Signal::KILL.as_raw());
    let mut status = exit.map_or(killed, |exit| exit.status);
    report.outcome = Some(match ending {
        None if matches!(status, Status::Code(_)) => Outcome::Exited,
        None => Outcome::Signaled,
        Some(Ending::Cancelled) => {
            status = killed;
            Outcome::Cancelled
        }
        Some(Ending::Concluded { failure }) => {
            status = Status::Code(failure.is_some().into());
            report.error = failure;
            Outcome::Exited
        }
        Some(Ending::Failed(cause)) => {
            report.error = Some(cause);
            Outcome::Error
        }
        Some(Ending::Limit(limit)) => {
            status = killed;
            report.limit = Some(limit);
            outcome_of(limit)
        }
        Some(Ending::HostExhausted(limit)) => {
            status = killed;
            let outcome = outcome_of(limit);
            report
                .notices
                .push(format!("the run was ended because the host had no {outcome} left"));
            outcome
        }
    });
    match status {
        Status::Code(code) => report.exit_code = Some(code),
        Status::Signal(signal) => report.signal = Some(signal),
    }
}

fn outcome_of(limit: Limit) -> Outcome {
    match limit {
        Limit::Timeout => Outcome::Timeout,
        Limit::Memory => Outcome::Memory,
        Limit::Disk => Outcome::Disk,
        Limit::CpuTime => Outcome::CpuTime,
        Limit::MaxOutput => Outcome::Output,
        Limit::MaxTokens | Limit::MaxTurns => Outcome::Budget,
        Limit::Processes | Limit::MaxDepth | Limit::MaxChildren => Outcome::Signaled,
    }
}
