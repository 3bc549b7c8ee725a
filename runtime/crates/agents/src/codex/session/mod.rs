//! Conversations that outlive their runs.
//!
//! Each is a folder of the store, named after its first run. The launcher alone writes its record.
//! The child writes its `kept` folder, where Codex names the conversation's file after its id.

mod claim;
mod lookup;

pub(super) use claim::Claim;
pub use lookup::Session;
pub(super) use lookup::{Find, LastMessage};

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use subjail_launcher::caller::Caller;
use subjail_policy::{Mode, PathSet};

use super::Agent;

/// Where a child that is asked for `--output-last-message` writes it, in its kept folder.
pub(super) const LAST_MESSAGE: &str = "last-message";

const RECORD: &str = "record.json";
const KEPT: &str = "kept";
const ID_LENGTH: usize = 36;

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    /// The jail that started the session. `None` is the user.
    owner: Option<String>,
    began: SystemTime,
    pub workspace: PathBuf,
    mode: Mode,
    pub agent: Agent,
    pub hide: BTreeSet<String>,
    pub protect: PathSet,
    pub only: Option<PathSet>,
    /// Oldest first.
    pub runs: Vec<Turn>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Turn {
    pub id: String,
    pub name: Option<String>,
}

impl Record {
    pub fn has_run(&self, name: &str) -> bool {
        self.runs.iter().any(|run| run.id == name || run.name.as_deref() == Some(name))
    }
}

pub(super) struct Stored {
    folder: PathBuf,
    pub record: Record,
}

impl Stored {
    /// The sessions that the caller may see, the one used last first.
    fn visible(caller: &Caller) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(caller.host.store.sessions()).into_iter().flatten().flatten();
        let dated = entries
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())));
        let mut folders: Vec<_> = dated.collect();
        folders.sort_unstable();
        let all = folders.into_iter().rev().filter_map(|(_, folder)| Self::read(folder));
        all.filter(|it| caller.viewer().is_none() || it.record.owner.as_deref() == caller.viewer())
    }

    fn read(folder: PathBuf) -> Option<Self> {
        let record = serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()?;
        Some(Self { folder, record })
    }

    /// The folder that the child sees as Codex's `sessions`.
    pub fn kept(&self) -> PathBuf {
        self.folder.join(KEPT)
    }

    /// The id in the name of each `YYYY/MM/DD/rollout-TIME-ID.jsonl`, oldest first: the session's
    /// own, then those of its forks. No link is followed.
    fn ids(&self) -> Vec<String> {
        const MAX_ENTRIES: usize = 1000;
        let walk = ignore::WalkBuilder::new(self.kept())
            .standard_filters(false)
            .max_depth(Some(4))
            .build();
        let names = walk.take(MAX_ENTRIES).flatten().map(|entry| entry.file_name().to_owned());
        let id_in = |name: OsString| {
            let stem = name.to_str()?.strip_prefix("rollout-")?.split_once('.')?.0;
            let id = stem.get(stem.len().checked_sub(ID_LENGTH)?..)?;
            is_session_id(id).then(|| id.to_owned())
        };
        names.collect::<BTreeSet<_>>().into_iter().filter_map(id_in).collect()
    }
}

/// Whether `text` is a UUID. Codex takes anything else for a name, and starts afresh if unknown.
pub(super) fn is_session_id(text: &str) -> bool {
    let is_hex = |group: &str| group.bytes().all(|byte| byte.is_ascii_hexdigit());
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.split('-').all(is_hex)
}
