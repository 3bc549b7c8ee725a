use std::ffi::OsString;
use std::path::PathBuf;

use subjail_changes::name::Name;

/// What a jail needs besides its policy in order to run an agent.
#[derive(Default)]
pub struct JailExtras {
    /// Replaces the request's command.
    pub command: Option<Vec<OsString>>,
    /// Stands for the command in the run's report.
    pub title: Option<Vec<String>>,
    /// Host folders to show read-only at their own paths, such as the agent's own.
    pub shown: Vec<PathBuf>,
    /// A host folder or file to show read-only, and where. No stand-in covers it.
    pub shown_at: Vec<(PathBuf, PathBuf)>,
    /// Writable folders to make, which last as long as the jail.
    pub private: Vec<PathBuf>,
    /// Files to create in the `private` folders, by absolute path.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// A host file to copy, and where in the `private` folders.
    pub copied: Vec<(PathBuf, PathBuf)>,
    /// Symlinks to create in the `private` folders, and their targets.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// A folder of the store that the jail writes to directly, and where it appears. It outlives
    /// the run, counts towards `--disk`, and holds whatever the child put there.
    pub kept: Vec<(PathBuf, PathBuf)>,
    /// Files of the system whose content a jail sees replaced, if it sees them at all.
    pub replaced: Vec<(PathBuf, Vec<u8>)>,
    /// A file beneath `/etc` that the host need not have, for a jail below `full`.
    pub added_to_etc: Option<(PathBuf, Vec<u8>)>,
    /// Files of the jail to cover with the `subjail` binary.
    pub stand_ins: Vec<PathBuf>,
    pub variables: Vec<(OsString, OsString)>,
    /// Dropped when the run has ended, such as a lock on the session.
    pub held: Option<Box<dyn Send>>,
    pub instructions: Vec<Instructions>,
}

/// A file that tells an agent of its jail. It is made last, since only staging finds the files
/// that the run starts with conflict markers in.
pub struct Instructions {
    pub path: PathBuf,
    pub text: String,
    /// Words the part on those files.
    pub on_conflicts: fn(&[Name]) -> String,
}
