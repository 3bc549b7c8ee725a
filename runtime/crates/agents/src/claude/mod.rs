//! Anthropic's Claude Code as a jailed child.

mod config;
mod conversation;
mod dialect;
mod provider;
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

/// The jail is the sandbox, so Claude Code asks for no permission.
const BYPASS: &str = "--dangerously-skip-permissions";

pub(crate) struct Claude;

impl Registered for Claude {
    const INSTANCE: &'static Self = &Self;
    const CHECK: &'static str = "claude-check";
}

impl Backend for Claude {
    fn kind(&self) -> Kind {
        Kind::Claude
    }

    fn packaging(&self) -> &'static Packaging {
        &setup::PACKAGING
    }

    fn role_format(&self) -> &'static RoleFormat {
        &role::FORMAT
    }

    fn check_settings(&self, settings: &Table) -> Result<()> {
        settings::check(settings)
    }

    fn task_arguments(&self, opening: &Opening) -> Vec<String> {
        let formats = ["--input-format=stream-json", "--output-format=stream-json"];
        let flags = ["--print", "--verbose", "--replay-user-messages", BYPASS];
        let schema = opening.schema.map(|schema| format!("--json-schema={}", schema.as_json()));
        flags.into_iter().chain(formats).map(Into::into).chain(schema).collect()
    }

    fn chat_arguments(&self, opening: &Opening) -> Vec<String> {
        let prompt = (!opening.prompt.trim().is_empty()).then_some(["--", opening.prompt]);
        [BYPASS].into_iter().chain(prompt.into_iter().flatten()).map(Into::into).collect()
    }

    fn converse(&self, opening: &Opening, transcript: &mut Transcript) -> Box<dyn Protocol> {
        Box::new(conversation::StreamTurn::open(opening, transcript))
    }

    fn stand_in(&self, line: &[OsString], around: &Surroundings) -> Result<Call> {
        wrap::decide(line, around)
    }

    fn load(&self, host: &Host) -> Result<Arc<dyn Setup>> {
        Ok(setup::ClaudeSetup::load(host)?)
    }
}
