//! A task for an agent, and what came of it.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use subjail_base::{Error, Report, Result, Tokens};
use subjail_launcher::{Launcher, Request};
use subjail_policy::Policy;

use super::preparation::Check;
use super::role::{RoleFile, with_project_hints};
use super::{Agent, Child, Image, Schema, Session};

/// Codex refuses a longer input.
const MAX_PROMPT_CHARACTERS: usize = 1 << 20;
const MAX_HEADLINE_CHARACTERS: usize = 200;

/// One turn of one agent, in a jail of its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Task {
    pub prompt: String,
    /// The role, the model, and the session to resume.
    pub agent: Agent,
    /// The jail: its policy, name, `from` and ceilings. Its command and agent are not used.
    ///
    /// A resumed session keeps its directory, role, model, restrictions and unapplied edits. Its
    /// mode and other grants are only what this request asks for.
    pub request: Request,
    pub images: Vec<Image>,
    pub output_schema: Option<Schema>,
}

/// What a task would get if it started now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Outline {
    /// Its policy, after its role has lowered the mode.
    pub policy: Policy,
    pub role: Option<String>,
    /// The names that its role suggests for agents.
    pub nicknames: Vec<String>,
    /// The session that it resumes.
    pub session: Option<Session>,
    /// How many agents the user's Codex settings allow at once.
    pub max_threads: Option<NonZeroUsize>,
}

/// What came of a task. All its text comes from the child.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TaskResult {
    pub task: String,
    /// Whether the turn completed, with an answer that fits the output schema if there is one.
    pub success: bool,
    /// The id that resumes the conversation.
    #[serde(rename = "SESSION_ID")]
    pub session: Option<String>,
    /// Everything that the agent said in this turn.
    pub agent_messages: String,
    pub final_message: String,
    /// The final message as JSON, if it fits the task's output schema.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The turn was cut short by [`Handle::interrupt`](super::Handle::interrupt).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub interrupted: bool,
    /// The provider's quota is spent, so other tasks would fail too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub out_of_quota: bool,
    /// This turn's tokens, as the gateway counted them.
    pub tokens: Tokens,
    /// `null` if no jail started.
    pub run: Option<Report>,
}

impl Task {
    /// `prompt` for the default agent, in a read-only jail in this process's folder.
    pub fn new(prompt: impl Into<String>) -> Result<Self> {
        Ok(Self {
            prompt: prompt.into(),
            agent: Agent::default(),
            request: Request::new(["app-server"])?,
            images: Vec::new(),
            output_schema: None,
        })
    }

    /// Finds what would refuse this task, and starts nothing.
    pub fn check(&self, launcher: &Launcher) -> Result<Outline> {
        let (request, _) = self.resolve(launcher)?;
        launcher.perform(Check(request), &mut std::io::sink()).map_err(|error| self.explain(error))
    }

    /// Starts the jail and Codex in it. The turn goes on while [`Child::wait`] is called.
    pub fn start(self, launcher: &Launcher) -> Result<Child> {
        let (request, session) = self.resolve(launcher)?;
        Child::start(launcher, request, &self, session).map_err(|error| self.explain(error))
    }

    /// The request to send, and the id of the session that it resumes.
    fn resolve(&self, launcher: &Launcher) -> Result<(Request, Option<String>)> {
        check_prompt(&self.prompt)?;
        let mut agent = self.agent.clone();
        let session = agent.session.as_deref().map(|name| Session::find(launcher, name));
        let session = session.transpose()?;
        let workspace = session.as_ref().map_or(self.workspace(), |found| found.workspace.clone());
        if let Some(name) = &agent.role {
            agent.project_role = RoleFile::of_project(name, &workspace, &self.request)?;
        }
        let id = session.map(|session| session.id);
        agent.session.clone_from(&id);
        let first_line = self.prompt.trim().lines().next();
        agent.headline = first_line.map(|it| it.chars().take(MAX_HEADLINE_CHARACTERS).collect());
        let mut request = self.request.clone();
        (request.command, request.agent) = (vec!["app-server".into()], Some(agent.to_request()?));
        Ok((request, id))
    }

    fn workspace(&self) -> PathBuf {
        self.request.cwd.join(self.request.options.cd.clone().unwrap_or_default())
    }

    fn explain(&self, error: Error) -> Error {
        match &self.agent.role {
            Some(name) => with_project_hints(error, name, &self.workspace(), &self.request),
            None => error,
        }
    }

    /// The parameters of `turn/start`. A resumed session takes a new model only from here.
    pub(super) fn opening(&self) -> Value {
        let images = self.images.iter().map(|image| json!({"type": "image", "url": image.url}));
        let input: Vec<_> = images.chain([json!({"type": "text", "text": self.prompt})]).collect();
        let named = self.agent.layer();
        json!({
            "input": input,
            "model": named.get(super::settings::MODEL),
            "effort": named.get(super::settings::EFFORT),
            "outputSchema": self.output_schema.as_ref().map(Schema::as_json),
        })
    }
}

pub(super) fn check_prompt(prompt: &str) -> Result<()> {
    if prompt.trim().is_empty() {
        return Err(Error::bad_input("the task is empty", "say what the agent should do"));
    }
    if prompt.chars().count() > MAX_PROMPT_CHARACTERS {
        return Err(Error::bad_input(
            format!("the task is longer than Codex's limit of {MAX_PROMPT_CHARACTERS} characters"),
            "put the material in a file of the workspace, and name that file in the task",
        ));
    }
    Ok(())
}

impl TaskResult {
    /// The result of a task that never started.
    pub fn not_started(task: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { task: task.into(), error: Some(reason.into()), ..Self::default() }
    }

    #[doc(hidden)]
    pub fn fail(&mut self, reason: String) {
        (self.success, self.error) = (false, Some(reason));
    }
}
