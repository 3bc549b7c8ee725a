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
    /// Up to 100 of them: dependencies first, then the largest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ignored_paths: Vec<IgnoredPath>,
    pub commits: Vec<NewCommits>,
    pub left_out: LeftOut,
    /// A crash may have left some of the changes half written.
    pub torn: bool,
    /// The latest `--verify` of this run's changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    /// The branch that its last apply made, in place of writing files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub branch: Option<String>,
}

/// A file or folder that the run changed and that ignore rules match.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IgnoredPath {
    pub path: String,
    /// What the run wrote there.
    pub bytes: u64,
    /// The run changed installed packages in it, as in `.venv` or `node_modules`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_dependencies: bool,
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
    /// The ids of all the runs that it checked together, if there were several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub together: Vec<String>,
}

impl Work {
    /// Whether a plain `apply` had anything to do when the run ended.
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty() || !self.commits.is_empty()
    }

    /// Whether the run left something to decide on: changes, or other versions of dependencies.
    pub fn needs_review(&self) -> bool {
        self.has_changes() || self.ignored_paths.iter().any(|it| it.has_dependencies)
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
    /// It changed nothing, or only ignored paths that hold no dependencies.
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
    /// What kind of file it is, if it deserves a second look. That does not hold it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub category: Option<Category>,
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

/// A kind of file that is run or obeyed once somebody starts a build, CI or an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Category {
    Build,
    Ci,
    Instructions,
}

impl std::fmt::Display for Category {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Build => "build file",
            Self::Ci => "CI workflow",
            Self::Instructions => "agent instructions",
        })
    }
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
    /// Paths where a commit holds content that the run's final files do not.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub only_in_commits: Vec<String>,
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
    /// What else the run did to a repository.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub git: Vec<GitItem>,
}

/// A change inside a git folder that `apply` does not repeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GitItem {
    /// The repository's git folder.
    pub repository: String,
    pub kind: GitItemKind,
    pub name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum GitItemKind {
    /// A tag or a note that was made, moved or deleted, or a branch that was deleted.
    Ref,
    /// A key of the repository's configuration.
    Setting,
    /// A hook, or a file in `info/`.
    File,
    /// A path whose staged content is in no commit and not in the final file.
    Staged,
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
