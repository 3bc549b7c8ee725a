//! What a jail may see of the host. Which mounts give it that is the business of `plan`.

mod ecosystems;
pub mod environment;
mod finder;
mod git;
mod installations;
mod known;
mod programs;
mod scripts;
mod search;
mod secrets;
pub mod system;
mod toolchains;

pub use ecosystems::{Ecosystems, Tools};
pub use finder::Search;
pub use search::find_toolchains;
pub use secrets::{Named, SecretFiles};
pub use toolchains::Toolchains;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use subjail_changes::Root;
use subjail_changes::repository::Repository;
use subjail_policy::PathSet;

/// What a jail has of the user's files. Its children are planned from this, and never from the
/// files themselves, which it may have changed.
pub struct Layout {
    pub roots: Vec<Root>,
    /// Single files that `--read` grants.
    pub files: PathSet,
    pub writable: PathSet,
    pub repository: Option<Repository>,
    pub redacted: Vec<(PathBuf, Vec<u8>)>,
    pub secrets: SecretFiles,
    pub surroundings: Surroundings,
}

/// What a jail sees outside the folders that its policy names.
#[derive(Clone)]
pub enum Surroundings {
    /// The mode `full`: the host's own files, all of them.
    WholeHost,
    /// Any lower mode: the system's folders, empty temporary ones, and these toolchains.
    Confined(Arc<Toolchains>),
}

impl Surroundings {
    /// The toolchains of a confined jail. `None` under `full`, which hides nothing by default.
    pub fn toolchains(&self) -> Option<&Toolchains> {
        match self {
            Self::WholeHost => None,
            Self::Confined(toolchains) => Some(toolchains),
        }
    }

    /// Whether the jail sees the host's `path` with no grant.
    pub fn shows(&self, path: &Path) -> bool {
        self.toolchains().is_none_or(|tools| tools.shows(path))
    }

    /// The paths that a confined jail has whatever its policy lists, and so may pass on to a child.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let tools = self.toolchains().into_iter();
        let tools =
            tools.flat_map(|tools| [&tools.private, &tools.folders, &tools.in_opt, &tools.files]);
        let system = system::FOLDERS.iter().chain(system::TEMPORARY).map(Path::new);
        system.chain(tools.flat_map(PathSet::iter))
    }
}
