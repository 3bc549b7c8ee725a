//! What the store knows of one run, apart from its report and its changes.

use std::io;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use subjail_base::report::{Check, Outcome, Report, State, TaskRecord};
use subjail_base::{Error, ErrorKind, Result};
use subjail_changes::entry::Entry;
use subjail_changes::name::Name;
use subjail_changes::scope::Scope;
use subjail_policy::Mode;

const MAX_COMMAND_CHARS: usize = 100;

/// A run in brief.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Listing {
    pub id: String,
    pub name: Option<String>,
    pub parent: Option<String>,
    pub state: State,
    pub mode: Mode,
    pub workspace: PathBuf,
    /// The start of the command line.
    pub command: String,
    pub started_ms: u64,
    pub outcome: Option<Outcome>,
    pub exit_code: Option<i32>,
    /// How many changes it has. For a pending run, those that are left to apply.
    pub changed: usize,
    /// The disk that it takes up in the store. It is 0 while the run is going.
    #[serde(default)]
    pub bytes: u64,
    /// The latest `--verify` of this run's changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    /// For the run of an agent's task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskRecord>,
}

impl Listing {
    /// The run's name, or else its id.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub listing: Listing,
    /// When it ended or last changed its state.
    pub touched_ms: u64,
    /// The ids of the enclosing jails, outermost first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ancestors: Vec<String>,
    /// The runs whose changes are all part of this one's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub includes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub applies: Vec<Applied>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub torn: bool,
    /// The part of `listing.bytes` that its ignored folders take up.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub output_bytes: u64,
    /// Its ignored folders were deleted to keep the store small.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_output_freed: bool,
    /// The paths whose changes were discarded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dropped: Vec<Name>,
    /// Why its changes could not be stored yet.
    #[serde(skip)]
    pub failure: Option<String>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// One apply of a run, or of a part of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Applied {
    pub id: String,
    pub at_ms: u64,
    pub scope: Scope,
    pub has_commits: bool,
    /// The jail whose scratch it wrote to, if not to the host.
    pub into: Option<String>,
    /// The branch that it made, in place of writing files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
}

impl Run {
    pub(super) fn new(report: &Report, ancestors: &[String], includes: &[String]) -> Self {
        let words = report.command.iter().flat_map(|word| " ".chars().chain(word.chars()));
        Self {
            listing: Listing {
                id: report.id.clone(),
                name: report.name.clone(),
                parent: report.parent.clone(),
                state: report.work.state,
                mode: report.policy.mode,
                workspace: report.policy.workspace.clone(),
                command: words.skip(1).take(MAX_COMMAND_CHARS).collect(),
                started_ms: report.started_ms,
                outcome: report.outcome,
                exit_code: report.exit_code,
                changed: report.work.changes.len(),
                bytes: 0,
                check: None,
                task: None,
            },
            touched_ms: super::now_ms(),
            ancestors: ancestors.to_vec(),
            includes: includes.to_vec(),
            applies: Vec::new(),
            torn: report.work.torn,
            output_bytes: 0,
            is_output_freed: false,
            dropped: Vec::new(),
            failure: None,
        }
    }

    pub fn with_state(&self, state: State) -> Self {
        let listing = Listing { state, ..self.listing.clone() };
        Self { listing, touched_ms: super::now_ms(), ..self.clone() }
    }

    pub(super) fn without_output(&self) -> Self {
        let mut run = Self { output_bytes: 0, is_output_freed: true, ..self.clone() };
        run.listing.bytes = run.listing.bytes.saturating_sub(self.output_bytes);
        run
    }

    /// The applies whose changes are not to be applied again. Once nothing of the run is pending,
    /// what went only onto a branch can still be written to the files, or be built on.
    pub fn counted_applies(&self) -> impl Iterator<Item = &Applied> {
        self.applies.iter().filter(|it| it.branch.is_none() || self.listing.state == State::Pending)
    }

    /// Whether it is applied, and to the files.
    pub fn is_in_workspace(&self) -> bool {
        self.listing.state == State::Applied
            && self.applies.last().is_none_or(|it| it.branch.is_none())
    }

    /// Whether one of its applies took `entry` in.
    pub fn has_applied(&self, entry: &Entry) -> bool {
        self.counted_applies().any(|applied| applied.scope.covers_whole(entry))
    }

    pub fn has_applied_commits(&self) -> bool {
        self.counted_applies().any(|applied| applied.has_commits)
    }

    pub fn predates_boot(&self) -> bool {
        super::predates_boot(self.listing.started_ms)
    }

    pub fn check_ended(&self) -> Result<()> {
        let label = self.listing.label();
        match self.listing.state {
            State::Running => Err(Error::bad_input(
                format!("`{label}` is still running"),
                format!("`subjail wait {label}` waits for it, and `subjail stop {label}` ends it"),
            )),
            _ => Ok(()),
        }
    }

    /// Whether its change set is there to be read.
    pub fn check_readable(&self) -> Result<()> {
        self.check_ended()?;
        let label = self.listing.label();
        if let Some(failure) = &self.failure {
            let hint = format!("put that right and try again, or `subjail discard {label}`");
            return Err(Error::new(ErrorKind::Failed, failure).hint(hint));
        }
        if self.listing.state == State::Replaced {
            let message = format!("`{label}` was replaced by a later run of its session");
            return Err(Error::bad_input(message, "`subjail list` shows that run"));
        }
        Ok(())
    }

    /// Adds its line to `text`, with a report if it has no folder to hold one.
    pub(super) fn write_line(&self, text: &mut Vec<u8>, report: &[u8]) -> io::Result<()> {
        // Starting with a newline keeps it apart from a line that a crash cut short.
        text.push(b'\n');
        serde_json::to_writer(&mut *text, self)?;
        text.push(b'\t');
        text.extend(report);
        Ok(())
    }
}
