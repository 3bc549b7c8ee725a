//! What a caller may ask about its sessions.

use std::collections::HashSet;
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

use super::{LAST_MESSAGE, Record, Stored};
use crate::conversation::is_session_id;
use crate::kind::Kind;

/// A conversation that can be resumed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Session {
    pub id: String,
    /// The id of the conversation that was begun last, since a chat can hold several.
    pub newest_id: String,
    /// The agent that it is with.
    pub kind: Kind,
    pub workspace: PathBuf,
    /// The mode of its latest turn.
    pub mode: Mode,
    /// The highest mode of all its turns.
    pub highest_mode: Mode,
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
pub(crate) enum Find {
    Named(String),
    /// The latest of this agent that the caller itself started, in this folder or else anywhere.
    Latest(Kind, Option<PathBuf>),
}

impl Operation for Find {
    const NAME: &'static str = "agent-session";
    type Reply = Session;

    fn perform(self, caller: &Caller, _out: &mut dyn Write) -> Result<Session> {
        let (id, stored) = self.find(caller)?;
        let (newest_id, record) = (stored.ids().pop().unwrap_or(id.clone()), stored.record);
        let run = record.runs.last().map(|run| run.id.clone()).unwrap_or_default();
        let highest_mode = record.mode.max(record.earlier_mode);
        let Record { workspace, mode, agent, .. } = record;
        Ok(Session {
            id,
            newest_id,
            kind: agent.kind.unwrap_or_default(),
            workspace,
            mode,
            highest_mode,
            role: agent.role,
            run,
        })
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
            Self::Latest(kind, folder) => {
                let is_candidate = |Stored { record, .. }: &Stored| {
                    record.owner.as_deref() == caller.viewer()
                        && record.agent.kind.unwrap_or_default() == *kind
                        && folder.as_ref().is_none_or(|folder| *folder == record.workspace)
                };
                all.filter(is_candidate).find_map(with_id)
            }
        };
        found.ok_or_else(|| match self {
            Self::Named(name) => unknown(format!("there is no session `{name}`")),
            Self::Latest(..) => unknown("there is no session to resume".into()),
        })
    }
}

pub(super) fn unknown(message: String) -> Error {
    Error::bad_input(message, "use the `SESSION_ID` of an earlier result, or the name of its run")
}

/// Prints the file that a run's agent wrote for `--output-last-message`, if it wrote one.
#[derive(Serialize, Deserialize)]
pub(crate) struct LastMessage {
    pub run: String,
}

impl Operation for LastMessage {
    const NAME: &'static str = "agent-last-message";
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

/// Keeps those of the runs that a stand-in started, and that the caller may see.
#[derive(Serialize, Deserialize)]
pub(crate) struct StartedByStandIn(pub Vec<String>);

impl Operation for StartedByStandIn {
    const NAME: &'static str = "agent-stand-in-runs";
    type Reply = Vec<String>;

    fn perform(self, caller: &Caller, _out: &mut dyn Write) -> Result<Vec<String>> {
        let (Self(mut runs), catalog) = (self, caller.catalog()?);
        let all = Stored::all(caller).flat_map(|stored| stored.record.runs);
        let started: HashSet<_> = all.filter(|run| run.is_stand_ins).map(|run| run.id).collect();
        runs.retain(|run| started.contains(run) && catalog.get(run).is_some());
        Ok(runs)
    }
}
