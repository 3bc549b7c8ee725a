//! What came of an apply.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};
use subjail_base::report::{Change, Check, NewCommits};
use subjail_base::text::count;
use subjail_base::{Error, ErrorKind, Result};
use subjail_changes::name::Name;

use super::{Reason, Switch};

/// How many paths an error lists.
const MAX_LISTED: usize = 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[must_use = "the changes may have been held back"]
pub enum Verdict {
    Applied(Applied),
    /// Nothing was written.
    HeldBack(HeldBack),
}

/// What was written, or on a dry run what would be.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applied {
    /// The runs' ids.
    pub runs: Vec<String>,
    /// Their names, or ids where they have none.
    pub labels: Vec<String>,
    pub changes: Vec<Change>,
    pub commits: Vec<NewCommits>,
    /// Files that now hold conflict markers.
    pub marked: Vec<String>,
    /// The branch that holds the changes, if the files do not. It is the first of `commits`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
    /// The runs that started on another branch or commit than the workspace is on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub switches: Vec<Switch>,
    pub workspace: Name,
    /// The check that ran first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    /// A hash of the merged result. `--verify` writes only a result with the hash that it checked.
    pub(super) fingerprint: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HeldBack {
    Conflicts(Vec<Conflict>),
    Sensitive(Vec<Flagged>),
    /// A crash may have left this run's files half written.
    Torn(String),
    /// The check failed. `output` is the end of what it printed.
    Check {
        command: String,
        status: u8,
        output: String,
    },
    /// This run failed an earlier check.
    Failed {
        run: String,
        check: Check,
    },
    /// The files kept changing while the check ran.
    Moved,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Conflict {
    pub path: String,
    /// The id of the run that does not fit.
    pub run: String,
    pub label: String,
    /// The run that changed the path first, if one did.
    pub other: Option<String>,
    pub reason: Reason,
    /// `--markers` could write it.
    pub is_text: bool,
    /// The apply's runs and paths, as a shell would take them after `subjail apply`.
    pub arguments: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switch: Option<Switch>,
}

/// A sensitive change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Flagged {
    pub path: String,
    /// The id of the run that made it.
    pub run: String,
    pub label: String,
}

impl Verdict {
    /// Turns changes that were held back into an error that names the next steps.
    pub fn applied(self) -> Result<Applied> {
        match self {
            Self::Applied(applied) => Ok(applied),
            Self::HeldBack(held) => Err(held.into()),
        }
    }
}

impl Display for HeldBack {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Conflicts(conflicts) => f.write_str(&count(conflicts.len() as u64, "conflict")),
            Self::Sensitive(flagged) => {
                let number = count(flagged.len() as u64, "sensitive change");
                write!(f, "{number} could make the host run something unasked")
            }
            Self::Torn(run) => write!(f, "a crash may have left files of `{run}` half written"),
            Self::Check { command, status, .. } => {
                write!(f, "the check `{command}` failed with status {status}")
            }
            Self::Failed { run, check: Check { command, exit_code, together, .. } } => {
                let others = if together.is_empty() { "" } else { " together with the others" };
                write!(f, "`{run}` failed the check `{command}`{others}, with status {exit_code}")
            }
            Self::Moved => f.write_str("the files kept changing while the check ran"),
        }
    }
}

impl HeldBack {
    /// A line for each of the first paths that stand in the way.
    pub fn details(&self) -> Vec<String> {
        match self {
            Self::Conflicts(conflicts) => listed(conflicts.iter().map(|it| {
                let other =
                    it.other.as_ref().map_or("the workspace".into(), |it| format!("`{it}`"));
                format!("`{}`: `{}` conflicts with {other}: {}", it.path, it.label, it.reason)
            })),
            Self::Sensitive(flagged) => {
                listed(flagged.iter().map(|it| format!("`{}` is sensitive", it.path)))
            }
            _ => Vec::new(),
        }
    }

    fn next_steps(&self) -> Vec<String> {
        match self {
            Self::Conflicts(conflicts) => {
                let switch = conflicts.iter().find_map(|it| it.switch.as_ref());
                switch.map(Switch::to_string).into_iter().chain(remedies(conflicts)).collect()
            }
            Self::Sensitive(flagged) => {
                let runs = labels(flagged.iter().map(|it| &it.label));
                vec![format!(
                    "read `subjail diff {runs}`, then apply with `--allow-sensitive`, or name the other paths after `--`"
                )]
            }
            Self::Torn(run) => {
                vec![format!("read `subjail diff {run}`, then apply with `--allow-torn`")]
            }
            Self::Check { .. } => vec![
                "the changes are kept; `subjail run -w --from RUN -- COMMAND` works on top of them"
                    .into(),
            ],
            Self::Failed { run, .. } => vec![
                format!("`subjail show {run}` has the end of its output"),
                "check again with `--verify`, or apply all the same with `--allow-failed`".into(),
            ],
            Self::Moved => vec!["apply again".into()],
        }
    }
}

impl From<HeldBack> for Error {
    fn from(held: HeldBack) -> Self {
        let mut error = Self::new(ErrorKind::HeldBack, format!("nothing was applied: {held}"));
        error.hints = [held.details(), held.next_steps()].concat();
        error
    }
}

fn remedies(conflicts: &[Conflict]) -> Vec<String> {
    let runs = labels(conflicts.iter().map(|it| &it.label));
    let arguments = conflicts.first().map_or("", |it| &it.arguments);
    let markers = format!(
        "add `--markers` to write conflict markers, as in `subjail apply --markers {arguments}`"
    );
    let sides = "`--ours` or `--theirs` takes one side of the lines that conflict".to_owned();
    let whole = "`--ours` or `--theirs` takes one side's whole version of a path that does not merge by lines".to_owned();
    let ours = "`--ours` leaves out the paths that have no place".to_owned();
    let snapshot = "next time, `--snapshot` keeps a copy of large and ignored files too".to_owned();
    let any = |test: fn(&Conflict) -> bool, hint| conflicts.iter().any(test).then_some(hint);
    let hints = [
        any(|it| it.is_text, markers),
        any(|it| it.reason == Reason::SameLines, sides),
        any(
            |it| {
                matches!(
                    it.reason,
                    Reason::BaseUnknown | Reason::Deleted | Reason::Renamed | Reason::Unmergeable
                )
            },
            whole,
        ),
        any(|it| matches!(it.reason, Reason::NotAFolder | Reason::NotEmpty), ours),
        Some(format!("`subjail discard {runs}` drops the changes")),
        any(|it| it.reason == Reason::BaseUnknown, snapshot),
    ];
    hints.into_iter().flatten().collect()
}

pub(super) fn listed(lines: impl ExactSizeIterator<Item = String>) -> Vec<String> {
    let more = lines.len().checked_sub(MAX_LISTED + 1).map(|more| format!("and {} more", more + 1));
    lines.take(MAX_LISTED).chain(more).collect()
}

fn labels<'a>(labels: impl Iterator<Item = &'a String>) -> String {
    let mut seen = std::collections::HashSet::new();
    labels.filter(|label| seen.insert(*label)).cloned().collect::<Vec<_>>().join(" ")
}
