//! The part of a report that tells what changed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a run left for review.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Work {
    pub state: State,
    /// A folder is listed only where no file in it tells the story: it is empty, or its mode changed.
    pub changes: Vec<Change>,
    /// Changed paths that ignore rules match, a folder as one. `--ignored` takes them in.
    pub ignored: usize,
    pub commits: Vec<NewCommits>,
    pub left_out: LeftOut,
    /// A crash may have left some of the changes half written.
    pub torn: bool,
    /// The latest `--verify` of this run's changes on their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
}

/// What a `--verify` command found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub command: String,
    pub passed: bool,
    pub exit_code: u8,
    /// The end of what a failed check printed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

impl Work {
    /// Whether a plain `apply` had anything to do when the run ended.
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty() || !self.commits.is_empty()
    }

    pub fn has_failed_check(&self) -> bool {
        self.check.as_ref().is_some_and(|check| !check.passed)
    }
}

/// Where a run stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    #[default]
    Running,
    /// It has changes that are not applied.
    Pending,
    /// It changed nothing, or only ignored paths.
    Clean,
    Applied,
    /// A later run of the same session holds its changes.
    Replaced,
    Discarded,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    /// Relative to the workspace, or absolute if it lies outside.
    pub path: String,
    pub kind: ChangeKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The host might run it unasked.
    pub sensitive: bool,
    /// The host changed this path during the run too, so it will be a conflict.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub base_unknown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
    Renamed,
}

/// Commits made in the jail, in one repository.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NewCommits {
    /// The repository's git folder.
    pub repository: String,
    /// The ref that `apply` creates.
    pub reference: String,
    pub tip: String,
    /// The refs for further branches, stashes, tags and detached commits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<String>,
    pub count: usize,
    /// What the run did to its own branches and `HEAD`s. `apply` repeats none of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved: Vec<MovedRef>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MovedRef {
    /// `refs/heads/NAME`, `HEAD` or `worktrees/NAME/HEAD`.
    pub name: String,
    /// `null` for a new branch.
    pub from: Option<String>,
    /// A commit's id, or the full name of the branch that a `HEAD` is on.
    pub to: String,
}

/// What the run wrote that can never be applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    /// FIFOs, sockets and devices.
    pub special: usize,
    /// Hidden, protected or otherwise read-only paths.
    pub forbidden: usize,
    /// Paths of more than 16,384 bytes.
    pub too_long: usize,
    /// Why the commits in a repository could not be taken.
    pub commits: Vec<String>,
    /// Branches and `HEAD`s that the run moved without making a commit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moves: Vec<Moves>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Moves {
    /// The repository's git folder.
    pub repository: String,
    pub moved: Vec<MovedRef>,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::fmt::Display for ChangeKind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}
