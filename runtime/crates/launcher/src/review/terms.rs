//! What a caller asks of `diff` and `apply`.

use std::path::PathBuf;
use std::sync::mpsc::Sender;

use serde::{Deserialize, Serialize};
use subjail_changes::merge::{Side, Strategy};
use subjail_changes::name::Name;
use subjail_changes::scope::{Hunks, Scope};
use subjail_policy::Policy;

use crate::{Control, Options};

/// Which changes to print, and how.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Diff {
    /// If there are none, this folder's latest run with changes. A single `A..B` stands for the
    /// difference between the results of two runs.
    pub runs: Vec<String>,
    /// Only these files and folders. A relative one starts from the current directory.
    #[serde(skip)]
    pub paths: Vec<PathBuf>,
    /// Also the paths that ignore rules match.
    pub ignored: bool,
    /// A line for each file, in place of the patch.
    pub stat: bool,
    /// Only the path of each change, in place of the patch.
    pub name_only: bool,
    /// For a reader and not for `git apply`: control characters are escaped, and a binary file
    /// takes one line.
    pub readable: bool,
}

/// Which changes to write, and on what terms.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Apply {
    /// Merged in this order. If there are none, the one run of this folder that has changes.
    pub runs: Vec<String>,
    /// Only these files and folders. A relative one starts from the current directory.
    #[serde(skip)]
    pub paths: Vec<PathBuf>,
    /// Besides those, or else alone, these hunks of a single run.
    #[serde(skip)]
    pub hunks: Vec<Hunks>,
    /// Make this branch from the runs, and leave the files, the index and `HEAD` alone.
    pub branch: Option<String>,
    /// For the branch's last commit. The default is an agent's answer, or else the run's command.
    pub message: Option<String>,
    /// Also the paths that ignore rules match.
    pub ignored: bool,
    /// Print the merged patch, and write nothing.
    pub dry_run: bool,
    /// As [`Diff::readable`], for that patch.
    pub readable: bool,
    /// Write conflicts between lines into the files, as git does.
    pub markers: bool,
    /// Settle other conflicts by taking one side: its lines, or else its whole version.
    pub prefer: Option<Side>,
    pub allow_sensitive: bool,
    pub allow_torn: bool,
    /// Apply a run although it failed a check.
    pub allow_failed: bool,
    /// Refuse to write a file that this policy cannot write, and leave out such commits.
    pub ceiling: Option<Policy>,
    #[serde(skip)]
    pub verify: Option<Verify>,
}

impl Apply {
    pub(super) fn strategy(&self) -> Strategy {
        Strategy { markers: self.markers, prefer: self.prefer, is_strict: false }
    }
}

/// A check that the merged result must pass before it is written.
#[derive(Clone, Debug, Default)]
pub struct Verify {
    /// For `sh -c`. If it is empty, the check is the one in saved settings, if they have any.
    pub command: String,
    /// The check's grants, which each run must have had too. It gets the runs' folders and limits.
    pub options: Options,
    /// As [`Request::ceilings`](crate::Request::ceilings).
    pub ceilings: Vec<(String, Policy)>,
    /// Gets what the check prints, as it prints it.
    pub echo: Option<fn(&[u8])>,
    /// Gets the control of each check as it starts, so that another thread can stop it.
    pub started: Option<Sender<Control>>,
}

impl Verify {
    /// One shell command that passes if each of `commands` does.
    pub fn all_of(mut commands: Vec<String>) -> Option<String> {
        if commands.len() > 1 {
            commands.iter_mut().for_each(|command| *command = format!("({command}\n)"));
        }
        commands.into_iter().reduce(|all, next| format!("{all} && {next}"))
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct ApplyRequest {
    pub apply: Apply,
    pub scope: Scope,
    pub cwd: Name,
    pub checking: Option<Checking>,
}

/// An apply with a check is asked for twice: to plan what is to be checked, and to write it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Checking {
    pub command: String,
    /// The command comes from saved settings.
    pub is_saved: bool,
    /// Files whose changes are no reason to check again.
    pub being_written: Vec<Name>,
    /// The second time, the fingerprint of what was checked.
    pub checked: Option<u64>,
}
