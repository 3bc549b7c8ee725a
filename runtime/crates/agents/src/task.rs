//! A task for an agent.

use std::ffi::OsString;
use std::path::PathBuf;

use subjail_base::{Error, Result};
use subjail_launcher::{Launcher, Request};

use crate::agent::Agent;
use crate::backend::Backend;
use crate::backends::{self, backend};
use crate::child::Child;
use crate::conversation::Opening;
use crate::error::AgentError;
use crate::inputs::{Image, Schema, check_prompt};
use crate::outcome::Outline;
use crate::role::Catalog;
use crate::session::Session;

const MAX_HEADLINE_CHARACTERS: usize = 200;

/// One turn of one agent, in a jail of its own.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Task {
    pub prompt: String,
    /// The agent, its role and model, and the session to resume.
    pub agent: Agent,
    /// The jail: its policy, name, `from` and ceilings. Its command and agent are not used.
    ///
    /// A resumed session keeps its directory, role, model, restrictions and unapplied edits. Its
    /// mode and other grants are only what this request asks for.
    pub request: Request,
    pub images: Vec<Image>,
    pub output_schema: Option<Schema>,
}

impl Task {
    /// `prompt` for the default agent, in a read-only jail in this process's folder.
    pub fn new(prompt: impl Into<String>) -> Result<Self> {
        Ok(Self {
            prompt: prompt.into(),
            agent: Agent::default(),
            request: Request::new(Vec::<OsString>::new())?,
            images: Vec::new(),
            output_schema: None,
        })
    }

    /// Finds what would refuse this task, and starts nothing.
    pub fn check(&self, launcher: &Launcher) -> Result<Outline> {
        check_prompt(&self.prompt)?;
        let (backend, agent) = self.resolve(launcher)?;
        let request = self.request_for(&agent, Vec::new())?;
        backends::check(backend.kind(), launcher, request).map_err(|it| self.explain(backend, it))
    }

    /// Starts the jail and the agent in it. The turn goes on while [`Child::wait`] is called.
    pub fn start(self, launcher: &Launcher) -> Result<Child> {
        check_prompt(&self.prompt)?;
        let (backend, agent) = self.resolve(launcher)?;
        let opening = self.opening(&agent);
        let request = self.request_for(&agent, backend.task_arguments(&opening))?;
        Child::start(launcher, request, backend, &opening).map_err(|it| self.explain(backend, it))
    }

    /// The request that starts the agent's own terminal interface, and what that would get. The
    /// prompt may be empty.
    pub fn chat(&self, launcher: &Launcher) -> Result<(Request, Outline)> {
        if !self.images.is_empty() || self.output_schema.is_some() {
            return Err(Error::bad_input(
                "a chat takes no image and no output schema",
                "leave them out, or use `subjail agent run`",
            ));
        }
        let (backend, mut agent) = self.resolve(launcher)?;
        agent.is_interactive = true;
        agent.headline.get_or_insert("chat".into());
        let request = self.request_for(&agent, backend.chat_arguments(&self.opening(&agent)))?;
        let checked = backends::check(backend.kind(), launcher, request.clone());
        checked.map(|outline| (request, outline)).map_err(|error| self.explain(backend, error))
    }

    /// The start of the prompt, by which a list of runs shows the task.
    pub fn headline(&self) -> Option<String> {
        let first_line = self.prompt.trim().lines().next()?;
        Some(first_line.chars().take(MAX_HEADLINE_CHARACTERS).collect())
    }

    /// The agent with its kind, its project's role file and the id of its session.
    fn resolve(&self, launcher: &Launcher) -> Result<(&'static dyn Backend, Agent)> {
        let mut agent = self.agent.clone();
        let session = agent.session.as_deref().map(|name| Session::find(launcher, name));
        let session = session.transpose()?;
        let kind =
            *agent.kind.get_or_insert(session.as_ref().map(|it| it.kind).unwrap_or_default());
        let backend = backend(kind);
        backend.check_settings(&agent.config)?;
        let workspace = session.as_ref().map_or(self.workspace(), |found| found.workspace.clone());
        if let Some(name) = &agent.role {
            let catalog = Catalog::of_project(backend.role_format(), &workspace, &self.request);
            agent.project_role = catalog.find(name)?.cloned();
        }
        agent.session = session.map(|session| session.id);
        agent.headline = self.headline();
        Ok((backend, agent))
    }

    fn opening<'a>(&'a self, agent: &'a Agent) -> Opening<'a> {
        let schema = self.output_schema.as_ref();
        Opening { prompt: &self.prompt, images: &self.images, schema, agent }
    }

    fn request_for(&self, agent: &Agent, arguments: Vec<String>) -> Result<Request> {
        let mut request = self.request.clone().with_command(arguments);
        request.agent = Some(agent.to_request()?);
        Ok(request)
    }

    fn workspace(&self) -> PathBuf {
        self.request.cwd.join(self.request.options.cd.clone().unwrap_or_default())
    }

    /// The launcher does not read the project's roles, so it cannot list them for an unknown one.
    fn explain(&self, backend: &dyn Backend, error: Error) -> Error {
        let Some(AgentError::UnknownRole { .. }) = error.cause() else { return error };
        Catalog::of_project(backend.role_format(), &self.workspace(), &self.request)
            .describe("this project", error)
    }
}
