use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_launcher::{AgentRequest, Request};
use toml::Table;

use crate::kind::Kind;
use crate::role::RoleFile;
use crate::{files, inputs};

pub(crate) const MODEL: &str = "model";
pub(crate) const EFFORT: &str = "model_reasoning_effort";

/// Which child a request wants. A jail may send any value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Agent {
    /// `None` is the agent of the resumed session, and else Codex.
    pub kind: Option<Kind>,
    /// A built-in role, or the `name` in a role file of the user or the project.
    pub role: Option<String>,
    /// The session to go on with: its id, or the name or id of one of its runs.
    pub session: Option<String>,
    pub model: Option<String>,
    /// The model's reasoning effort, such as `low` or `high`.
    pub effort: Option<String>,
    /// Settings on top of the user's and the role's.
    pub(crate) config: Table,
    /// The project's file for `role`, read on the caller's side.
    pub(crate) project_role: Option<RoleFile>,
    pub(crate) attachments: Vec<Attachment>,
    /// The start of its task, by which the user knows its run.
    pub(crate) headline: Option<String>,
    /// Whether a person uses its own terminal interface.
    #[serde(default)]
    pub(crate) is_interactive: bool,
    /// Whether a stand-in asks for it, which then lands its changes.
    #[serde(default)]
    pub(crate) is_stand_ins: bool,
}

/// A file of the caller's that an agent's arguments name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Attachment {
    extension: String,
    base64: String,
}

impl Attachment {
    fn read(path: &Path) -> Result<Self> {
        let content =
            inputs::read_bytes(path).cannot_with(|| format!("read `{}`", path.display()))?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { extension, base64: BASE64_STANDARD.encode(content) })
    }

    /// Where the jail finds this attachment, which is the agent's number `index`.
    pub fn path(&self, kind: Kind, index: usize) -> PathBuf {
        let letters = self.extension.chars().filter(char::is_ascii_alphanumeric).take(8);
        kind.folder().join(format!("attachment-{index}.{}", letters.collect::<String>()))
    }

    pub fn content(&self) -> Result<Vec<u8>> {
        BASE64_STANDARD.decode(&self.base64).cannot("read an attachment")
    }
}

impl Agent {
    /// The agent that `request` names, if it is for one.
    pub(crate) fn of(request: &Request) -> Result<Option<Self>> {
        let read = |agent: &AgentRequest| Self::deserialize(&agent.details);
        request.agent.as_ref().map(read).transpose().cannot("read the request")
    }

    /// This agent, as a [`Request`] carries it.
    pub fn to_request(&self) -> Result<AgentRequest> {
        let details = serde_json::to_value(self).cannot("write the request")?;
        let kind = self.kind.unwrap_or_default().name().into();
        let (resumes, is_attended) = (self.session.is_some(), self.is_interactive);
        Ok(AgentRequest { kind, resumes, is_attended, details })
    }

    /// Sets one key of the agent's own settings from `KEY=VALUE`, as `codex -c` does. A key that
    /// the jail decides is refused when the task is checked or started.
    pub fn configure(&mut self, assignment: &str) -> Result<()> {
        files::merge(&mut self.config, files::parse_assignment(assignment)?);
        Ok(())
    }

    /// A child has a `/tmp` of its own, so a file that its caller names travels with the request.
    /// Returns where the child finds it.
    pub(crate) fn attach(&mut self, kind: Kind, path: &Path) -> Result<PathBuf> {
        let attachment = Attachment::read(path)?;
        let inside = attachment.path(kind, self.attachments.len());
        self.attachments.push(attachment);
        Ok(inside)
    }

    /// Fills in what a follow-up leaves out from the session's `earlier` turn.
    pub(crate) fn inherit(&mut self, earlier: Self) {
        if self.role.is_none() {
            (self.role, self.project_role) = (earlier.role, earlier.project_role);
        }
        self.model = self.model.take().or(earlier.model);
        self.effort = self.effort.take().or(earlier.effort);
        let newer = std::mem::replace(&mut self.config, earlier.config);
        files::merge(&mut self.config, newer);
    }

    /// Attachments last for one turn, and so do the settings that name them.
    pub(crate) fn drop_attachments(&mut self) {
        self.attachments.clear();
        let folder = self.kind.unwrap_or_default().folder();
        let is_attached = |text: &str| Path::new(text).starts_with(&folder);
        self.config.retain(|_, value| !value.as_str().is_some_and(is_attached));
    }

    /// The role and settings that were asked for, as text that is equal when they are.
    #[doc(hidden)]
    pub fn identity(&self) -> String {
        let role = self.role.as_deref().unwrap_or_default();
        let other = self.kind.filter(|&kind| kind != Kind::default());
        format!("{role}\n{}{}", self.layer(), other.map_or("", Kind::name))
    }

    /// Every setting that this agent names, as one layer with Codex's names for the keys.
    pub(crate) fn layer(&self) -> Table {
        let mut layer = self.config.clone();
        layer.extend(self.model.clone().map(|model| (MODEL.into(), model.into())));
        layer.extend(self.effort.clone().map(|effort| (EFFORT.into(), effort.into())));
        layer
    }
}
