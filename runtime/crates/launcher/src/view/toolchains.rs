//! What a confined jail sees besides the system and its granted folders: toolchains, caches and
//! settings.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use subjail_policy::PathSet;

use super::ecosystems::Ecosystems;
use super::system;

#[derive(Default)]
pub struct Toolchains {
    /// Empty, writable folders of the jail's own.
    pub private: PathSet,
    /// Folders that show through, with writes thrown away.
    pub folders: PathSet,
    /// Installations under `/opt`, read-only as the system is.
    pub in_opt: PathSet,
    /// Single files, read-only.
    pub files: PathSet,
    /// Symlinks on the way to all these, and their targets.
    pub links: BTreeMap<PathBuf, OsString>,
    /// Files that the jail sees with this content.
    pub settings: BTreeMap<PathBuf, Vec<u8>>,
    /// Credentials inside the shown folders.
    pub secrets: Vec<PathBuf>,
    /// Shown folders that no known tool lays out, so that people may keep secrets in them.
    pub unknown: PathSet,
    /// The libraries and the like inside those, which came with the programs.
    pub published: Vec<PathBuf>,
    /// The entries of the caller's search paths that lead to something that the jail sees.
    pub search_entries: BTreeSet<PathBuf>,
    /// The variables that settings refer to as `${NAME}`.
    pub references: BTreeSet<String>,
    /// Whether git's configuration asks for signatures where no copy of a file can overrule it.
    pub git_would_sign: bool,
    pub ecosystems: Ecosystems,
}

impl Toolchains {
    /// Whether a jail with these toolchains sees the host's `path` with no grant.
    pub fn shows(&self, path: &Path) -> bool {
        self.is_system(path) || self.shows_folder_around(path) || self.files.covers(path)
    }

    pub fn shows_folder_around(&self, path: &Path) -> bool {
        self.folders.covers(path) || self.in_opt.covers(path)
    }

    /// Whether `path` is in a system folder, and not in a private one such as a home under `/usr`.
    pub fn is_system(&self, path: &Path) -> bool {
        system::covers(path) && !self.private.covers(path)
    }
}
