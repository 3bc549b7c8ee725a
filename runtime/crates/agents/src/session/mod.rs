//! Conversations that outlive their runs.
//!
//! Each is a folder of the store, named after its first run. The launcher alone writes its record.
//! The child writes its `kept` folder, where the agent names the conversation's file after its id.

mod claim;
mod lookup;

pub(crate) use claim::Claim;
pub use lookup::Session;
pub(crate) use lookup::{Find, LastMessage, StartedByStandIn};

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use subjail_launcher::caller::Caller;
use subjail_launcher::operation::{Served, serve};
use subjail_policy::{Mode, PathSet};

use crate::agent::Agent;
use crate::conversation::is_session_id;

/// What any jail may ask about the sessions that it can see.
pub const OPERATIONS: &[Served] =
    &[serve::<Find>(), serve::<LastMessage>(), serve::<StartedByStandIn>()];

/// Where a child that is asked for `--output-last-message` writes it, in its kept folder.
pub(crate) const LAST_MESSAGE: &str = "last-message";

const RECORD: &str = "record.json";
const KEPT: &str = "kept";
const ID_LENGTH: usize = 36;

#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    /// The jail that started the session. `None` is the user.
    owner: Option<String>,
    began: SystemTime,
    pub workspace: PathBuf,
    mode: Mode,
    /// The highest mode of any turn before the latest.
    #[serde(default)]
    earlier_mode: Mode,
    pub agent: Agent,
    pub hide: BTreeSet<String>,
    pub protect: PathSet,
    pub only: Option<PathSet>,
    /// Oldest first.
    pub runs: Vec<SessionRun>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SessionRun {
    pub id: String,
    pub name: Option<String>,
    #[serde(default)]
    is_stand_ins: bool,
}

impl Record {
    pub fn has_run(&self, name: &str) -> bool {
        self.runs.iter().any(|run| run.id == name || run.name.as_deref() == Some(name))
    }
}

pub(crate) struct Stored {
    folder: PathBuf,
    pub record: Record,
}

impl Stored {
    /// The sessions that the caller may see, the one used last first.
    fn visible(caller: &Caller) -> impl Iterator<Item = Self> {
        let owner = caller.viewer();
        Self::all(caller).filter(move |it| owner.is_none() || it.record.owner.as_deref() == owner)
    }

    fn all(caller: &Caller) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(caller.host.store.sessions()).into_iter().flatten().flatten();
        let dated = entries
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())));
        let mut folders: Vec<_> = dated.collect();
        folders.sort_unstable();
        folders.into_iter().rev().filter_map(|(_, folder)| Self::read(folder))
    }

    fn read(folder: PathBuf) -> Option<Self> {
        let record = serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()?;
        Some(Self { folder, record })
    }

    /// The folder in which the child keeps its conversations.
    pub fn kept(&self) -> PathBuf {
        self.folder.join(KEPT)
    }

    /// The id that ends the name of each `.jsonl` file, oldest first: the session's own, then those
    /// of its forks. No link is followed.
    fn ids(&self) -> Vec<String> {
        const MAX_ENTRIES: usize = 1000;
        let walk = ignore::WalkBuilder::new(self.kept())
            .standard_filters(false)
            .max_depth(Some(4))
            .build();
        let dated_id = |entry: ignore::DirEntry| {
            let stem = entry.file_name().to_str()?.split_once(".jsonl")?.0;
            // Codex starts the name with the time.
            let (start, id) = stem.split_at_checked(stem.len().checked_sub(ID_LENGTH)?)?;
            let created = entry.metadata().ok()?.created().ok();
            is_session_id(id).then(|| (start.to_owned(), created, id.to_owned()))
        };
        let dated: BTreeSet<_> = walk.take(MAX_ENTRIES).flatten().filter_map(dated_id).collect();
        dated.into_iter().map(|(.., id)| id).collect()
    }
}
