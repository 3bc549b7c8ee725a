use std::path::{Path, PathBuf};
use std::sync::Arc;

use subjail_changes::Root;
use subjail_changes::repository::Repository;
use subjail_policy::PathSet;

use crate::plan::{Toolchains, system};

/// What a jail has of the user's files. Its children are planned from this, and never from the
/// files themselves, which it may have changed.
pub struct Layout {
    pub roots: Vec<Root>,
    /// Single files that `--read` grants.
    pub files: PathSet,
    pub writable: PathSet,
    pub repository: Option<Repository>,
    pub redacted: Vec<(PathBuf, Vec<u8>)>,
    pub toolchains: Arc<Toolchains>,
}

impl Layout {
    /// What the jail can read whatever its policy lists.
    pub fn ambient(&self) -> impl Iterator<Item = &Path> {
        let tools = [&self.toolchains.private, &self.toolchains.folders, &self.toolchains.files];
        let system = system::FOLDERS.iter().chain(system::TEMPORARY).map(Path::new);
        system.chain(tools.into_iter().flat_map(PathSet::iter))
    }
}
