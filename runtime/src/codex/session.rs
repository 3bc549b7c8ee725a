//! Conversations that outlive their runs.
//!
//! Each is a folder of the store, named after its first run. The launcher alone writes its record.
//! The child writes its `kept` folder, where Codex names the conversation's file after its id.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode as Permissions, OFlags};
use serde::{Deserialize, Serialize};
use subjail_policy::{Mode, PathSet, Policy};

use super::Agent;
use crate::error::Context;
use crate::launcher::{Local, Operation};
use crate::{Error, Launcher, Request, Result, text};

/// Where a child that is asked for `--output-last-message` writes it, in its kept folder.
pub(super) const LAST_MESSAGE: &str = "last-message";

const RECORD: &str = "record.json";
const KEPT: &str = "kept";
const ID_LENGTH: usize = 36;

/// A conversation that can be resumed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Session {
    pub id: String,
    pub workspace: PathBuf,
    /// The mode of its latest turn.
    pub mode: Mode,
    pub role: Option<String>,
    /// The id of its latest run.
    pub run: String,
}

impl Session {
    /// The session that has this id, or a run of this name or id. A jail finds only its own.
    pub fn find(launcher: &Launcher, name: &str) -> Result<Self> {
        launcher.perform(Find::Named(name.to_owned()), &mut std::io::sink())
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Find {
    Named(String),
    /// The latest that the caller itself started, in this folder or else anywhere.
    Latest(Option<PathBuf>),
}

impl Operation for Find {
    const NAME: &'static str = "codex-session";
    type Reply = Session;

    fn perform(self, local: &Local, _out: &mut dyn Write) -> Result<Session> {
        let (id, Stored { record, .. }) = self.find(local)?;
        let run = record.runs.last().map(|run| run.id.clone()).unwrap_or_default();
        let Record { workspace, mode, agent, .. } = record;
        Ok(Session { id, workspace, mode, role: agent.role, run })
    }
}

impl Find {
    fn find(&self, local: &Local) -> Result<(String, Stored)> {
        let mut found = Stored::visible(local).filter_map(|stored| {
            let is_candidate = match self {
                Self::Named(name) => is_session_id(name) || stored.record.has_run(name),
                Self::Latest(folder) => {
                    stored.record.owner.as_deref() == local.viewer()
                        && folder.as_ref().is_none_or(|folder| *folder == stored.record.workspace)
                }
            };
            Some((is_candidate.then(|| stored.id())??, stored))
        });
        let Self::Named(name) = self else {
            return found.next().ok_or_else(|| unknown("there is no session to resume".into()));
        };
        let missing = || unknown(format!("there is no session `{name}`"));
        if !is_session_id(name) {
            return found.next().ok_or_else(missing);
        }
        // A child can put another session's id in its file's name, so the oldest claim holds.
        let claimants = found.filter(|(id, _)| id.eq_ignore_ascii_case(name));
        claimants.min_by_key(|(_, stored)| stored.record.began).ok_or_else(missing)
    }
}

fn unknown(message: String) -> Error {
    Error::bad_input(message, "use the `SESSION_ID` of an earlier result, or the name of its run")
}

/// Prints the file that a run's Codex wrote for `--output-last-message`, if it wrote one.
#[derive(Serialize, Deserialize)]
pub(super) struct LastMessage {
    pub run: String,
}

impl Operation for LastMessage {
    const NAME: &'static str = "codex-last-message";
    type Reply = bool;

    fn perform(self, local: &Local, out: &mut dyn Write) -> Result<bool> {
        let Some(stored) = Stored::visible(local).find(|it| it.record.has_run(&self.run)) else {
            return Ok(false);
        };
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let opened =
            rustix::fs::open(stored.kept().join(LAST_MESSAGE), flags, Permissions::empty());
        let is_plain = |file: &File| file.metadata().is_ok_and(|about| about.is_file());
        let Some(file) = opened.ok().map(File::from).filter(is_plain) else { return Ok(false) };
        std::io::copy(&mut file.take(text::MAX_FILE_BYTES), out).cannot("read the last message")?;
        Ok(true)
    }
}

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
    fn visible(local: &Local) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(local.host.store.sessions()).into_iter().flatten().flatten();
        let dated = entries
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())));
        let mut folders: Vec<_> = dated.collect();
        folders.sort_unstable();
        let all = folders.into_iter().rev().filter_map(|(_, folder)| Self::read(folder));
        all.filter(|it| local.viewer().is_none() || it.record.owner.as_deref() == local.viewer())
    }

    fn read(folder: PathBuf) -> Option<Self> {
        let record = serde_json::from_slice(&fs::read(folder.join(RECORD)).ok()?).ok()?;
        Some(Self { folder, record })
    }

    /// The folder that the child sees as Codex's `sessions`.
    pub fn kept(&self) -> PathBuf {
        self.folder.join(KEPT)
    }

    /// The id in the name of the first `YYYY/MM/DD/rollout-TIME-ID.jsonl`. No link is followed.
    fn id(&self) -> Option<String> {
        const MAX_ENTRIES: usize = 1000;
        let walk = ignore::WalkBuilder::new(self.kept())
            .standard_filters(false)
            .max_depth(Some(4))
            .build();
        let names = walk.take(MAX_ENTRIES).flatten().filter_map(|entry| {
            Some(
                entry.file_name().to_str()?.strip_prefix("rollout-")?.split_once('.')?.0.to_owned(),
            )
        });
        let name = names.min()?;
        let id = name.get(name.len().checked_sub(ID_LENGTH)?..)?;
        is_session_id(id).then(|| id.to_owned())
    }
}

/// A session that one run has to itself.
pub(super) struct Claim {
    pub stored: Stored,
    lock: File,
}

impl Claim {
    pub fn resume(local: &Local, name: &str) -> Result<Self> {
        let (_, Stored { folder, .. }) = Find::Named(name.to_owned()).find(local)?;
        let lock = lock(&folder, name)?;
        // The run that held the lock may have written the record since it was found.
        let stored = Stored::read(folder).ok_or_else(|| unknown(format!("`{name}` is gone")))?;
        Ok(Self { stored, lock })
    }

    pub fn create(local: &Local, run: &str) -> Result<Self> {
        let folder = local.host.store.sessions().join(run);
        fs::create_dir_all(folder.join(KEPT)).cannot("create the session")?;
        let record = Record {
            owner: local.viewer().map(str::to_owned),
            began: SystemTime::now(),
            workspace: PathBuf::new(),
            mode: Mode::default(),
            agent: Agent::default(),
            hide: BTreeSet::new(),
            protect: PathSet::default(),
            only: None,
            runs: Vec::new(),
        };
        Ok(Self { lock: lock(&folder, run)?, stored: Stored { folder, record } })
    }

    /// Records a new turn. That also renews the folder's time, by which `gc` ages it.
    pub fn begin_turn(&mut self, run: &str, request: &Request, policy: &Policy) -> Result<()> {
        let _ = fs::remove_file(self.stored.kept().join(LAST_MESSAGE));
        let Stored { folder, record } = &mut self.stored;
        record.runs.push(Turn { id: run.to_owned(), name: request.name.clone() });
        record.workspace.clone_from(&policy.workspace);
        record.mode = policy.mode;
        record.agent = request.agent.clone().unwrap_or_default();
        record.agent.attachments.clear();
        // The resolved paths hold from any folder, and the patterns for files made later too.
        let patterns =
            request.options.hide.iter().filter(|it| it.contains('*') && !it.starts_with("./"));
        let paths = policy.hide.iter().map(|path| path.to_string_lossy().into_owned());
        record.hide = patterns.cloned().chain(paths).collect();
        record.protect = policy.protect.clone();
        record.only = policy.only.clone().or(record.only.take());
        let draft = folder.join("record.new");
        fs::write(&draft, serde_json::to_vec(record).cannot("save the session")?)
            .and_then(|()| fs::rename(draft, folder.join(RECORD)))
            .cannot("save the session")
    }
}

impl Drop for Claim {
    // Closing is not enough while a process that is being started still has a copy.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

fn lock(folder: &Path, name: &str) -> Result<File> {
    let file = File::open(folder).cannot("open the session")?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::bad_input(
            format!("session `{name}` is in the middle of a turn"),
            "wait for its run with `subjail wait`, or end it with `subjail stop`",
        )),
        Err(TryLockError::Error(error)) => Err(error).cannot("lock the session"),
    }
}

/// Whether `text` is a UUID. Codex takes anything else for a name, and starts afresh if unknown.
pub(super) fn is_session_id(text: &str) -> bool {
    let is_hex = |group: &str| group.bytes().all(|byte| byte.is_ascii_hexdigit());
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.split('-').all(is_hex)
}
