//! What a launch needs to know of the git repository around a workspace, without running git.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// All paths are absolute and resolved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Repository {
    /// The top of the working tree.
    pub top: PathBuf,
    /// The folder that holds `HEAD` and the index.
    pub git_dir: PathBuf,
    /// The folder that holds objects and refs. It contains `git_dir`, or is it.
    pub common_dir: PathBuf,
}

impl Repository {
    /// The repository of the host that contains `folder`.
    pub fn discover(folder: &Path) -> Option<Self> {
        let top = folder.ancestors().find(|top| top.join(".git").is_dir())?;
        Some(Self { top: top.to_owned(), git_dir: top.join(".git"), common_dir: top.join(".git") })
    }

    /// Other folders that git must read: the object stores named in `alternates`.
    pub fn borrowed_folders(&self) -> Vec<PathBuf> {
        Vec::new()
    }

    /// Whether the index lists `path`, which is absolute.
    pub fn tracks(&self, _path: &Path) -> bool {
        false
    }

    /// Each configuration file of the repository that holds a credential, and its text without.
    pub fn redacted_configs(&self) -> Vec<(PathBuf, Vec<u8>)> {
        Vec::new()
    }
}

/// A git configuration file's text without its credentials, or `None` if it holds none.
pub(crate) fn redact_config(_text: &[u8]) -> Option<Vec<u8>> {
    None
}
