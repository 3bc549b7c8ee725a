use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::{Error, Result};
use subjail_launcher::{AgentRequest, Request};
use toml::Table;

use super::role::RoleFile;
use super::{FOLDER, inputs, settings};

/// Which Codex child a request wants. A jail may send any value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Agent {
    /// A built-in role, or the `name` in a role file of the user or the project.
    pub role: Option<String>,
    /// The session to go on with: its id, or the name or id of one of its runs.
    pub session: Option<String>,
    pub model: Option<String>,
    /// The model's reasoning effort, such as `low` or `high`.
    pub effort: Option<String>,
    /// Settings on top of the user's and the role's.
    pub(super) config: Table,
    /// The project's file for `role`, read on the caller's side.
    pub(super) project_role: Option<RoleFile>,
    pub(super) attachments: Vec<Attachment>,
    /// The start of its task, by which the user knows its run.
    pub(super) headline: Option<String>,
}

/// A file of the caller's that Codex's arguments name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Attachment {
    pub extension: String,
    base64: String,
}

impl Attachment {
    pub fn read(path: &Path) -> Result<Self> {
        let content =
            inputs::read_bytes(path).cannot_with(|| format!("read `{}`", path.display()))?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { extension, base64: BASE64_STANDARD.encode(content) })
    }

    pub fn content(&self) -> Result<Vec<u8>> {
        BASE64_STANDARD.decode(&self.base64).cannot("read an attachment")
    }
}

impl Agent {
    /// The agent that `request` names, if it is for one.
    pub(super) fn of(request: &Request) -> Result<Option<Self>> {
        let read = |agent: &AgentRequest| Self::deserialize(&agent.details);
        request.agent.as_ref().map(read).transpose().cannot("read the request")
    }

    /// This agent, as a [`Request`] carries it.
    pub fn to_request(&self) -> Result<AgentRequest> {
        let details = serde_json::to_value(self).cannot("write the request")?;
        Ok(AgentRequest { kind: "codex".into(), resumes: self.session.is_some(), details })
    }

    /// Sets one key of Codex's configuration from `KEY=VALUE`, as `codex -c` does.
    pub fn configure(&mut self, assignment: &str) -> Result<()> {
        let layer = settings::parse_assignment(assignment)?;
        if let Some((key, fix)) = settings::first_reserved(&layer) {
            return Err(Error::bad_input(format!("`{key}` cannot be set for a jailed Codex"), fix));
        }
        settings::merge(&mut self.config, layer);
        Ok(())
    }

    /// Fills in what a follow-up leaves out from the session's `earlier` turn.
    pub(super) fn inherit(&mut self, earlier: Self) {
        if self.role.is_none() {
            (self.role, self.project_role) = (earlier.role, earlier.project_role);
        }
        self.model = self.model.take().or(earlier.model);
        self.effort = self.effort.take().or(earlier.effort);
        let newer = std::mem::replace(&mut self.config, earlier.config);
        settings::merge(&mut self.config, newer);
    }

    /// Attachments last for one turn, and so do the settings that name them.
    pub(super) fn drop_attachments(&mut self) {
        self.attachments.clear();
        self.config.retain(|_, value| !value.as_str().is_some_and(|it| it.starts_with(FOLDER)));
    }

    /// The role and settings that were asked for, as text that is equal when they are.
    #[doc(hidden)]
    pub fn identity(&self) -> String {
        format!("{}\n{}", self.role.as_deref().unwrap_or_default(), self.layer())
    }

    /// Every setting that this agent names, as one layer of configuration.
    pub(super) fn layer(&self) -> Table {
        let mut layer = self.config.clone();
        layer.extend(self.model.clone().map(|model| (settings::MODEL.into(), model.into())));
        layer.extend(self.effort.clone().map(|effort| (settings::EFFORT.into(), effort.into())));
        layer
    }
}
