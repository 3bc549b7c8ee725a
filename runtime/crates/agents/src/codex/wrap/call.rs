//! Decides where an orchestrator's call of Codex runs: in the orchestrator's jail, or in one of its own.

use std::ffi::OsString;
use std::process::Command;

use subjail_base::{Error, Result};
use toml::Table;

use super::app_server::Screen;
use super::arguments::{Argument, has_flag, split, words};
use super::choices::UserChoices;
use super::command_line::CommandLine;
use super::delegated;
use crate::codex::settings::RESERVED;
use crate::kind::Kind;
use crate::wrap::{Call, Delegated, Surroundings};

/// Subcommands that start no agent.
const AGENTLESS: &[&str] = &[
    "agents",
    "archive",
    "completion",
    "debug",
    "delete",
    "doctor",
    "exec-server",
    "features",
    "help",
    "login",
    "logout",
    "mcp",
    "migrate-nfs-db",
    "migrate-rollouts",
    "plugin",
    "queue",
    "remote-control",
    "sandbox",
    "unarchive",
    "update",
];

pub(in crate::codex) fn decide(line: &[OsString], around: &Surroundings) -> Result<Call> {
    let arguments = split(line);
    let words = words(&arguments);
    let first = words.first().map_or("", String::as_str);
    if words == ["login", "status"] {
        return Ok(Call::LoginStatus("Logged in using subjail's model gateway"));
    }
    let is_generator =
        first == "app-server" && words.get(1).is_some_and(|it| it.starts_with("generate-"));
    let only_asks = ["-h", "--help", "-V", "--version"].iter().any(|it| has_flag(&arguments, it));
    if only_asks || AGENTLESS.contains(&first) || is_generator {
        let mut command = real_codex(around);
        command.args(line);
        return Ok(Call::Direct(command));
    }
    let parsed = CommandLine::new(arguments, around.is_last_level())?;
    if first == "app-server" {
        parsed.into_app_server(around)
    } else if parsed.stays_here {
        parsed.into_direct(around)
    } else {
        Ok(Call::Delegated(Box::new(Delegated::new(delegated::wanted(parsed, around)?, around)?)))
    }
}

/// The real Codex, in this jail, set up for the gateway.
fn real_codex(around: &Surroundings) -> Command {
    let mut command = Command::new(&around.binary);
    command.env("CODEX_HOME", Kind::Codex.home());
    command
}

impl CommandLine {
    fn into_app_server(self, around: &Surroundings) -> Result<Call> {
        let is_elsewhere = |argument: &Argument| match argument {
            Argument::Valued("--listen", address) => address != "stdio://",
            Argument::Word(word) => word != "app-server",
            _ => false,
        };
        if self.passed.iter().any(is_elsewhere) {
            return Err(Error::refused(
                "under `subjail wrap`, `codex app-server` serves only its own stdio",
                "start it with `--listen stdio://` and no subcommand",
            ));
        }
        let settings = self.settings(around)?;
        let provider = around.user::<UserChoices>()?.provider;
        let screen =
            Screen { jail: around.policy.mode, default: self.asked_mode(&settings), provider };
        let command = self.into_command(&settings, around);
        Ok(Call::Screened(command, Box::new(move |line| screen.judge(line))))
    }

    /// With no level of delegation left, Codex can have this jail's mode and no other: its own
    /// sandbox cannot start here, and every command would fail.
    fn into_direct(self, around: &Surroundings) -> Result<Call> {
        let settings = self.settings(around)?;
        around.check_shared(self.asked_mode(&settings))?;
        Ok(Call::Direct(self.into_command(&settings, around)))
    }

    fn into_command(self, settings: &Table, around: &Surroundings) -> Command {
        let mut command = real_codex(around);
        for (key, value) in settings.iter().filter(|(key, _)| !RESERVED.contains(key)) {
            command.arg(format!("--config={key}={value}"));
        }
        command.args(self.passed.into_iter().map(Argument::into_text));
        command
    }
}
