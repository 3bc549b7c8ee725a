//! What a launcher knows of the machine and the user, read once.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use subjail_base::paths::{self, folder_from};
use subjail_base::threads::lock;
use subjail_base::{Error, Result};

use crate::store::{LiveRun, Store};

/// The user's side of every jail that one launcher starts. No child has a say in any of it.
pub struct Host {
    /// `$HOME`, with symlinks resolved.
    pub home: PathBuf,
    pub store: Store,
    /// The soft limit, before the network raises it.
    pub max_open_files: Option<u64>,
    /// The groups of tasks that this launcher keeps, by their ids.
    pub(crate) groups: Mutex<HashMap<String, OpenGroup>>,
}

pub(crate) struct OpenGroup {
    /// The jail that opened it. `None` is the user.
    pub owner: Option<String>,
    pub queued: HashMap<String, LiveRun>,
}

impl Host {
    pub fn discover() -> Result<Self> {
        let home = paths::home().ok_or_else(|| {
            Error::bad_input(
                "`HOME` does not name a home folder",
                "set `HOME` to the absolute path of a folder of your own",
            )
        })?;
        let store = folder_from("SUBJAIL_HOME").unwrap_or_else(|| {
            folder_from("XDG_STATE_HOME")
                .unwrap_or_else(|| home.join(".local/state"))
                .join("subjail")
        });
        let max_open_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
        Ok(Self { groups: Mutex::default(), max_open_files, store: Store::open(&store)?, home })
    }

    /// Takes the run `id` out of the queue of one of `owner`'s groups.
    pub(crate) fn take_queued(&self, owner: Option<&str>, id: &str) -> Option<LiveRun> {
        let mut groups = lock(&self.groups);
        let mut own = groups.values_mut().filter(|group| group.owner.as_deref() == owner);
        own.find_map(|group| group.queued.remove(id))
    }

    pub fn config_home(&self) -> PathBuf {
        paths::config_home(&self.home)
    }

    /// The file of the user's own settings.
    pub fn settings_file(&self) -> PathBuf {
        self.config_home().join("subjail/config.toml")
    }

    /// The folder that `variable` names, or else `default` under the home folder.
    pub fn folder(&self, variable: &str, default: impl AsRef<Path>) -> PathBuf {
        folder_from(variable).unwrap_or_else(|| self.home.join(default))
    }
}
