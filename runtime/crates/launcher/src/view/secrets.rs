//! What a jail sees of the secret files in its granted folders.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use subjail_base::secrets::is_secret_folder;
use subjail_policy::PathSet;

use crate::credentials::Credentials;

#[derive(Default)]
pub struct SecretFiles {
    /// `None` under `full`, which hides nothing by default.
    pub named: Option<Named>,
    /// What has appeared on the host since the launch, and is covered.
    pub later: Mutex<PathSet>,
}

/// The paths that `--read` names, which show even if they are secret.
#[derive(Clone, Default)]
pub struct Named {
    exact: Vec<PathBuf>,
    /// Naming a folder such as `~/.aws` can only mean the secrets in it.
    folders: PathSet,
}

impl Named {
    pub fn new(paths: &[PathBuf], credentials: &Credentials) -> Self {
        let is_secret = |it: &&PathBuf| is_secret_folder(it) || credentials.hold_only_secrets(it);
        Self { exact: paths.to_vec(), folders: paths.iter().filter(is_secret).collect() }
    }

    pub fn shows(&self, path: &Path) -> bool {
        self.folders.covers(path) || self.exact.iter().any(|named| named == path)
    }

    pub fn has_part_of(&self, folder: &Path) -> bool {
        self.exact.iter().any(|named| named.starts_with(folder))
    }
}
