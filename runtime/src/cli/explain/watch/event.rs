//! What the tracer inside the jail tells `why`, a line of JSON each. The command could forge any of
//! it, so it only ever leads to a suggestion.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Event {
    /// A variable that the jail has, and its value.
    Variable(String, String),
    /// A path that was not there, or could not be read.
    Unreadable(PathBuf),
    /// A path that could not be written or made.
    Unwritable(PathBuf),
    /// A write that failed because an overlay cannot copy another user's file.
    Foreign(PathBuf),
    /// A path that was reported before, and that the command has since made itself.
    Made(PathBuf),
    /// A file of the workspace that was read or run.
    Used(PathBuf),
    /// A Unix socket that could not be reached.
    Socket(PathBuf),
    /// A port of the loopback that the command tried to connect to.
    Dialled(u16),
    /// A port that the command listened on itself.
    Bound(u16),
    /// A word of the command's output that could be a variable or a path.
    Printed(String),
}
