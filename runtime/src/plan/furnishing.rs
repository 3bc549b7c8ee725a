use std::ffi::OsString;
use std::path::PathBuf;

/// What a jail needs besides its policy in order to run Codex.
#[derive(Default)]
pub(crate) struct Furnishing {
    /// Replaces the request's command.
    pub command: Option<Vec<OsString>>,
    /// Stands for the command in the run's report.
    pub title: Option<Vec<String>>,
    /// Host folders to show read-only at their own paths, such as Codex's vendor folder.
    pub shown: Vec<PathBuf>,
    /// A host folder or file to show read-only, and where. No stand-in covers it.
    pub shown_at: Vec<(PathBuf, PathBuf)>,
    /// Files to create under [`CODEX`](crate::own_folder::CODEX), by absolute path.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// A host file to copy, and where under [`CODEX`](crate::own_folder::CODEX).
    pub copied: Vec<(PathBuf, PathBuf)>,
    /// Symlinks to create under [`CODEX`](crate::own_folder::CODEX), and their targets.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// A folder of the store that the jail writes to directly, and where it appears. It outlives
    /// the run, counts towards `--disk`, and holds whatever the child put there.
    pub kept: Vec<(PathBuf, PathBuf)>,
    /// Files of the jail to cover with the `subjail` binary.
    pub stand_ins: Vec<PathBuf>,
    pub variables: Vec<(OsString, OsString)>,
    /// Dropped when the run has ended, such as a lock on the session.
    pub held: Option<Box<dyn Send>>,
    /// The user's own `AGENTS.md`, and the briefing on the jail.
    pub instructions: Option<String>,
}
