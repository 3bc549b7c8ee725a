//! What `apply --json` prints.

use serde::Serialize;
use subjail_base::Result;
use subjail_base::report::{Change, Check, NewCommits};
use subjail_launcher::review::{Applied, HeldBack, Reason, Switch};

use crate::cli::output;

#[derive(Serialize)]
struct Printed<'a> {
    /// Whether any run was taken and this is no dry run.
    applied: bool,
    dry_run: bool,
    runs: &'a [String],
    changes: &'a [Change],
    commits: &'a [NewCommits],
    marked: &'a [String],
    branch: Option<&'a str>,
    check: Option<&'a Check>,
    switches: &'a [Switch],
    held_back: Vec<Obstacle<'a>>,
}

#[derive(Default, Serialize)]
struct Obstacle<'a> {
    /// The ids of the runs that are to blame.
    runs: Vec<String>,
    reason: &'static str,
    message: String,
    conflicts: Vec<Conflict<'a>>,
    /// The sensitive paths.
    paths: Vec<&'a str>,
    check: Option<Check>,
}

#[derive(Serialize)]
struct Conflict<'a> {
    path: &'a str,
    run: &'a str,
    other: Option<&'a str>,
    reason: Reason,
}

/// Each of `held_back` has the ids of the runs that are to blame.
pub(super) fn print(
    applied: Option<&Applied>,
    held_back: &[(Vec<String>, HeldBack)],
    dry_run: bool,
) -> Result<()> {
    let nothing = Applied::default();
    let Applied { runs, changes, commits, marked, branch, check, switches, .. } =
        applied.unwrap_or(&nothing);
    output::print_json(&Printed {
        applied: applied.is_some() && !dry_run,
        dry_run,
        runs,
        changes,
        commits,
        marked,
        branch: branch.as_deref(),
        check: check.as_ref(),
        switches,
        held_back: held_back.iter().map(|(runs, held)| obstacle(runs.clone(), held)).collect(),
    })
}

fn obstacle(runs: Vec<String>, held: &HeldBack) -> Obstacle<'_> {
    let mut it = Obstacle { runs, message: held.to_string(), ..Obstacle::default() };
    it.reason = match held {
        HeldBack::Conflicts(conflicts) => {
            it.runs.extend(conflicts.iter().map(|conflict| conflict.run.clone()));
            it.conflicts.extend(conflicts.iter().map(|conflict| Conflict {
                path: &conflict.path,
                run: &conflict.run,
                other: conflict.other.as_deref(),
                reason: conflict.reason,
            }));
            "conflicts"
        }
        HeldBack::Sensitive(flagged) => {
            it.runs.extend(flagged.iter().map(|flag| flag.run.clone()));
            it.paths.extend(flagged.iter().map(|flag| &*flag.path));
            "sensitive"
        }
        HeldBack::Torn(_) => "torn",
        HeldBack::Check { command, status, output } => {
            let (command, output, together) = (command.clone(), output.clone(), Vec::new());
            it.check = Some(Check { command, passed: false, exit_code: *status, output, together });
            "check-failed"
        }
        HeldBack::Failed { check, .. } => {
            it.check = Some(check.clone());
            "check-failed"
        }
        HeldBack::Moved => "moved",
    };
    it.runs.sort();
    it.runs.dedup();
    it
}
