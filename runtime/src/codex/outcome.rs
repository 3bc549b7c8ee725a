use crate::{Outcome, Report};

/// What went wrong with a run, to follow its subject: "exited with status 2". `None` if nothing did.
pub(crate) fn failure_of(report: &Report) -> Option<String> {
    if report.succeeded() {
        return None;
    }
    Some(match (report.outcome?, report.limit) {
        (Outcome::Exited, _) => format!("exited with status {}", report.exit_status()),
        (Outcome::Signaled, _) => format!("was killed by signal {}", report.signal.unwrap_or(0)),
        (Outcome::Cancelled, _) => "was cancelled".into(),
        (Outcome::Error, _) => format!("failed: {}", report.error.as_deref().unwrap_or("no cause")),
        (outcome, Some(limit)) => {
            let value = limit.describe(report.policy.limits.get(limit));
            format!("was ended ({outcome}) at its limit `{} {value}`", limit.flag())
        }
        (outcome, None) => format!("was ended at a limit ({outcome})"),
    })
}
