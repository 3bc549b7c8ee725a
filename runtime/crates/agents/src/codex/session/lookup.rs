//! What a caller may ask about its sessions.

use std::fs::File;
use std::io::{Read, Write};
use std::path::PathBuf;

use rustix::fs::{Mode as Permissions, OFlags};
use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::{Error, Result, text};
use subjail_launcher::Launcher;
use subjail_launcher::caller::Caller;
use subjail_launcher::operation::Operation;
use subjail_policy::Mode;

use super::{LAST_MESSAGE, Record, Stored, is_session_id};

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
pub(in crate::codex) enum Find {
    Named(String),
    /// The latest that the caller itself started, in this folder or else anywhere.
    Latest(Option<PathBuf>),
}

impl Operation for Find {
    const NAME: &'static str = "codex-session";
    type Reply = Session;

    fn perform(self, caller: &Caller, _out: &mut dyn Write) -> Result<Session> {
        let (id, Stored { record, .. }) = self.find(caller)?;
        let run = record.runs.last().map(|run| run.id.clone()).unwrap_or_default();
        let Record { workspace, mode, agent, .. } = record;
        Ok(Session { id, workspace, mode, role: agent.role, run })
    }
}

impl Find {
    pub(super) fn find(&self, caller: &Caller) -> Result<(String, Stored)> {
        let all = Stored::visible(caller);
        let with_id = |stored: Stored| Some((stored.ids().into_iter().next()?, stored));
        let found = match self {
            Self::Named(id) if is_session_id(id) => {
                let id = id.to_ascii_lowercase();
                // A child can put another session's id in its file's name, so the oldest claim holds.
                let claimants = all.filter(|stored| stored.ids().contains(&id));
                claimants.min_by_key(|stored| stored.record.began).map(|stored| (id, stored))
            }
            Self::Named(run) => all.filter(|stored| stored.record.has_run(run)).find_map(with_id),
            Self::Latest(folder) => {
                let is_candidate = |Stored { record, .. }: &Stored| {
                    record.owner.as_deref() == caller.viewer()
                        && folder.as_ref().is_none_or(|folder| *folder == record.workspace)
                };
                all.filter(is_candidate).find_map(with_id)
            }
        };
        found.ok_or_else(|| match self {
            Self::Named(name) => unknown(format!("there is no session `{name}`")),
            Self::Latest(_) => unknown("there is no session to resume".into()),
        })
    }
}

pub(super) fn unknown(message: String) -> Error {
    Error::bad_input(message, "use the `SESSION_ID` of an earlier result, or the name of its run")
}

/// Prints the file that a run's Codex wrote for `--output-last-message`, if it wrote one.
#[derive(Serialize, Deserialize)]
pub(in crate::codex) struct LastMessage {
    pub run: String,
}

impl Operation for LastMessage {
    const NAME: &'static str = "codex-last-message";
    type Reply = bool;

    fn perform(self, caller: &Caller, out: &mut dyn Write) -> Result<bool> {
        let Some(stored) = Stored::visible(caller).find(|it| it.record.has_run(&self.run)) else {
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
