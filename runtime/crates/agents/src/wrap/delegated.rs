//! Turns an orchestrator's call of an agent into a request for a jailed child.

use std::ffi::OsString;
use std::io::sink;
use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_launcher::{Launcher, Request, Switch};
use subjail_policy::Mode;

use super::surroundings::Surroundings;
use crate::agent::Agent;
use crate::kind::Kind;
use crate::session::LastMessage;

/// What an orchestrator asks for. Its child gets that, as far as the orchestrator has it.
pub(crate) struct Wanted {
    pub agent: Agent,
    pub arguments: Vec<OsString>,
    pub mode: Mode,
    pub workspace: PathBuf,
    /// Further folders to work in.
    pub added: Vec<PathBuf>,
    pub network: bool,
    pub web_search: bool,
    /// The orchestrator's file for the agent's last message.
    pub last_message: Option<PathBuf>,
}

/// An agent for a jail of its own.
pub struct Delegated {
    pub request: Request,
    /// Says that the mode was lowered.
    pub note: Option<String>,
    last_message: Option<PathBuf>,
}

impl Delegated {
    pub(crate) fn new(wanted: Wanted, around: &Surroundings) -> Result<Self> {
        let Wanted { mut agent, workspace, last_message, .. } = wanted;
        let (ceiling, network) = (&around.policy, &around.policy.network);
        let mode = wanted.mode.min(ceiling.mode);
        let mut request = Request::new(wanted.arguments)?;

        let options = &mut request.options;
        options.sandbox = Some(mode);
        let is_outside = |path: &PathBuf| !path.starts_with(&workspace);
        options.read = ceiling.readable().iter().map(Path::to_owned).filter(is_outside).collect();
        let added = wanted.added.into_iter().map(|it| it.canonicalize().unwrap_or(it));
        let granted = if mode.is_writable() { &mut options.write } else { &mut options.read };
        granted.extend(added.filter(is_outside));
        options.web_search = wanted.web_search && network.web_search;
        if wanted.network {
            options.net = (network.on || ceiling.mode == Mode::Full).then_some(Switch::On);
            options.allow_host = network.hosts.iter().map(ToString::to_string).collect();
            options.host_port =
                network.host_ports.iter().copied().filter_map(NonZeroU16::new).collect();
        }
        options.cd = Some(workspace);

        (agent.kind, agent.is_stand_ins) = (Some(around.kind), true);
        request.agent = Some(agent.to_request()?);
        let note = (mode < wanted.mode).then(|| lowering_note(around.kind, wanted.mode, mode));
        Ok(Self { request, note, last_message })
    }

    /// Writes the orchestrator's file for the last message, once `run` has ended.
    pub fn deliver_last_message(&self, launcher: &Launcher, run: &str) -> Result<()> {
        let Some(path) = &self.last_message else { return Ok(()) };
        let mut message = Vec::new();
        if launcher.perform(LastMessage { run: run.to_owned() }, &mut message)? {
            std::fs::write(path, message).cannot_with(|| format!("write `{}`", path.display()))?;
        }
        Ok(())
    }

    /// Those of `runs` that a stand-in started, whose changes it should have landed.
    pub fn among(launcher: &Launcher, runs: Vec<String>) -> Result<Vec<String>> {
        launcher.perform(crate::session::StartedByStandIn(runs), &mut sink())
    }
}

pub(crate) fn lowering_note(kind: Kind, asked: Mode, given: Mode) -> String {
    let title = kind.title();
    format!(
        "subjail: {title} asked for `{asked}` and is lowered to `{given}`, the mode of its jail"
    )
}
