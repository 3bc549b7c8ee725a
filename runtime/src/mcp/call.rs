//! One call of a tool: who makes it, under which ceiling, and what is theirs.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use subjail_base::threads::lock;
use subjail_base::{Error, Result};
use subjail_policy::Policy;
use tokio_util::sync::CancellationToken;

use super::agents::AgentRecord;
use super::ceiling::Ceiling;
use super::records::{Owner, RunRecord};
use super::{Server, output};

const MAX_ACTIVITY_BYTES: usize = 400;

pub(super) struct Call {
    pub server: Arc<Server>,
    pub ceiling: Ceiling,
    pub owner: Owner,
    cancelled: CancellationToken,
    activity: Mutex<String>,
}

impl Call {
    /// `state` is the sandbox state that the caller sent.
    pub fn new(
        server: Arc<Server>,
        client: &str,
        state: Option<&Value>,
        cancelled: CancellationToken,
    ) -> Result<Self> {
        let ceiling = Ceiling::new(&server.flags, state)?;
        let owner = Owner::new(client, ceiling.folder());
        Ok(Self { server, ceiling, owner, cancelled, activity: Mutex::new("working".into()) })
    }

    /// Does a [`Server::step`] of this call.
    pub async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let call = self.clone();
        self.server.step(move || work(&call)).await
    }

    /// Waits for `event`, unless the client cancels the call or goes away first.
    pub async fn wait<T>(&self, event: impl Future<Output = T>) -> Result<T> {
        let abandoned = self.cancelled.run_until_cancelled(self.server.closing.cancelled());
        tokio::select! {
            biased;
            _ = abandoned => Err(Error::refused("the call was cancelled", "call again")),
            value = event => Ok(value),
        }
    }

    /// Sets the text of the next progress notification.
    pub fn set_activity(&self, activity: String) {
        *lock(&self.activity) = activity;
    }

    pub fn activity(&self) -> String {
        let activity = lock(&self.activity).clone();
        output::clip(&self.server.redactor.text(activity), MAX_ACTIVITY_BYTES)
    }

    /// Sets `result[key]` to `text`, redacted, and shortened if it is longer than `room`.
    pub fn put_text(&self, result: &mut Value, key: &str, text: String, room: usize) {
        let text = self.server.redactor.text(text);
        let (shown, rest) = self.server.pages.shorten(&self.owner, text, room);
        result[key] = shown.into();
        if let Some(rest) = rest {
            result["shortened"][key] = json!(rest);
        }
    }

    /// The caller's agent `id`, as it is now.
    pub fn agent(&self, id: &str) -> Result<AgentRecord> {
        self.find_agent(id).ok_or_else(|| {
            Error::bad_input(format!("you have no agent `{id}`"), "take an id from `list_agents`")
        })
    }

    /// The caller's agents, the one that changed last first.
    pub fn agents(&self) -> impl Iterator<Item = AgentRecord> {
        let ids = self.server.archive.ids::<AgentRecord>(&self.owner);
        ids.into_iter().filter_map(|id| self.find_agent(&id))
    }

    pub fn edit_agent(&self, id: &str, change: impl FnOnce(&mut AgentRecord)) -> Result<()> {
        self.agent(id)?;
        self.server.agents.edit(&self.server.archive, &self.owner, id, change)
    }

    fn find_agent(&self, id: &str) -> Option<AgentRecord> {
        let found = self.server.agents.find(&self.server.archive, &self.owner, id);
        found.filter(|agent| self.ceiling.may_see(&agent.policy))
    }

    /// The runs that hold the changes of `ids`, which name the caller's runs or idle agents.
    pub fn runs(&self, ids: &[String]) -> Result<Vec<String>> {
        ids.iter().map(|id| self.run(id)).collect()
    }

    /// Notes that `run` is the caller's.
    pub fn claim(&self, run: &str, policy: Policy) -> Result<()> {
        self.server.archive.save(&self.owner, run, &RunRecord { policy })
    }

    fn run(&self, id: &str) -> Result<String> {
        if let Some(agent) = self.find_agent(id) {
            return agent.finished_run();
        }
        let found = self.server.archive.load::<RunRecord>(&self.owner, id);
        found.filter(|run| self.ceiling.may_see(&run.policy)).map(|_| id.to_owned()).ok_or_else(
            || {
                Error::bad_input(
                    format!("you have no run or agent `{id}`"),
                    "pass the `id` from a result of `run_command`, `spawn_agent` or `list_agents`",
                )
            },
        )
    }
}
