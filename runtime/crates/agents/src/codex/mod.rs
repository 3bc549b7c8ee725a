//! OpenAI's Codex CLI as a jailed child.

mod app_server;
mod bundle;
mod chat;
mod config;
mod conversation;
mod databases;
mod dialect;
mod host_codex;
mod login;
mod notices;
mod outer_sandbox;
mod provider;
mod requirements;
mod role;
mod settings;
mod setup;
mod wrap;

use std::ffi::OsString;
use std::sync::Arc;

use subjail_base::Result;
use subjail_launcher::host::Host;
use toml::Table;

use crate::backend::{Backend, Setup};
use crate::conversation::{Opening, Protocol, Transcript};
use crate::kind::Kind;
use crate::packaging::Packaging;
use crate::preparation::Registered;
use crate::role::RoleFormat;
use crate::wrap::{Call, Surroundings};
pub use outer_sandbox::hint_at_outer_sandbox;

pub(crate) struct Codex;

impl Registered for Codex {
    const INSTANCE: &'static Self = &Self;
    const CHECK: &'static str = "codex-check";
}

impl Backend for Codex {
    fn kind(&self) -> Kind {
        Kind::Codex
    }

    fn packaging(&self) -> &'static Packaging {
        &bundle::PACKAGING
    }

    fn role_format(&self) -> &'static RoleFormat {
        &role::FORMAT
    }

    fn check_settings(&self, settings: &Table) -> Result<()> {
        settings::RESERVED.check(Kind::Codex, settings)
    }

    fn task_arguments(&self, _opening: &Opening) -> Vec<String> {
        vec!["app-server".into()]
    }

    fn chat_arguments(&self, opening: &Opening) -> Vec<String> {
        let resume = opening.agent.session.iter().flat_map(|id| ["resume", id]);
        let prompt = (!opening.prompt.trim().is_empty()).then_some(["--", opening.prompt]);
        resume.chain(prompt.into_iter().flatten()).map(Into::into).collect()
    }

    fn converse(&self, opening: &Opening, transcript: &mut Transcript) -> Box<dyn Protocol> {
        Box::new(conversation::AppServerTurn::open(opening, transcript))
    }

    fn stand_in(&self, line: &[OsString], around: &Surroundings) -> Result<Call> {
        wrap::decide(line, around)
    }

    fn load(&self, host: &Host) -> Result<Arc<dyn Setup>> {
        Ok(setup::CodexSetup::load(host)?)
    }
}
