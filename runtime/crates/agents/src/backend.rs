//! What each agent has to supply. Everything else about a jailed child is shared.

use std::ffi::OsString;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;
use subjail_base::Result;
use subjail_launcher::adapter::Launch;
use subjail_launcher::host::Host;
use subjail_launcher::plan::JailExtras;
use subjail_net::gateway::Route;
use subjail_policy::Policy;
use toml::Table;

use crate::agent::Agent;
use crate::conversation::{Opening, Protocol, Transcript};
use crate::kind::Kind;
use crate::packaging::Packaging;
use crate::role::{Role, RoleFormat};
use crate::wrap::{Call, Surroundings};

/// The facts about one agent that hold for every user.
pub(crate) trait Backend: Sync {
    fn kind(&self) -> Kind;

    fn packaging(&self) -> &'static Packaging;

    fn role_format(&self) -> &'static RoleFormat;

    /// Refuses a setting, given with `-c`, that the jail decides.
    fn check_settings(&self, settings: &Table) -> Result<()>;

    /// The arguments for one turn that is driven over pipes.
    fn task_arguments(&self, opening: &Opening) -> Vec<String>;

    /// The arguments for its own terminal interface.
    fn chat_arguments(&self, opening: &Opening) -> Vec<String>;

    /// Begins to drive a turn.
    fn converse(&self, opening: &Opening, transcript: &mut Transcript) -> Box<dyn Protocol>;

    /// Decides what the stand-in does when an orchestrator calls the agent with `line`.
    fn stand_in(&self, line: &[OsString], around: &Surroundings) -> Result<Call>;

    /// Reads the user's installation, settings and login, on the launcher's side.
    fn load(&self, host: &Host) -> Result<Arc<dyn Setup>>;
}

/// One user's set-up of an agent.
pub(crate) trait Setup: Send + Sync {
    /// The native program on the host.
    fn binary(&self) -> PathBuf;

    /// How the gateway serves its model requests.
    fn route(&self) -> Route;

    /// The user's folder for the agent, which holds their instructions, skills and roles.
    fn home(&self) -> PathBuf;

    /// Role files that the user's settings name, each with its role's name.
    fn declared_roles(&self) -> Vec<(String, PathBuf)> {
        Vec::new()
    }

    fn limits(&self) -> Limits {
        Limits::default()
    }

    /// Refuses what cannot work under `policy`. `is_confined` says that the caller is a jail or a
    /// sandboxed agent, and not the user.
    fn check(&self, role: Option<&Role>, policy: &Policy, is_confined: bool) -> Result<()>;

    /// What a stand-in needs to know of the user's settings. Every jail can read it.
    fn for_stand_in(&self) -> Result<Value>;

    /// Puts the agent's program and home into a jail. Without a `turn`, that is for `wrap`.
    fn equip(&self, launch: &Launch, turn: Option<&Turn>, extras: &mut JailExtras) -> Result<()>;
}

/// The child that a jail is for.
pub(crate) struct Turn<'a> {
    pub agent: &'a Agent,
    pub role: Option<&'a Role>,
    /// The folder of the store in which the agent keeps its conversation.
    pub kept: PathBuf,
    /// For a long session, a place in the store for what the agent could make again.
    pub cache: Option<PathBuf>,
}

/// What the user's settings for an agent allow its children.
#[derive(Clone, Copy, Default)]
pub(crate) struct Limits {
    pub at_once: Option<NonZeroUsize>,
    pub depth: Option<u64>,
    pub seconds: Option<NonZeroU64>,
}
