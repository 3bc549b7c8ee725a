//! Decides where a launcher's call of Codex runs: in the launcher's jail, or in one of its own.

use std::ffi::OsString;
use std::process::Command;

use subjail_base::{Error, Result};
use toml::Table;

use super::arguments::{Argument, has_flag, split, words};
use super::command_line::CommandLine;
use super::{Delegated, Screen, Surroundings};
use crate::codex::settings;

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

/// What to do for one start of the stand-in.
pub enum Call {
    /// `codex login status`, which launchers use as a check before they start.
    LoginStatus,
    /// Run the real Codex in this jail.
    Direct(Command),
    /// Run the real `codex app-server` in this jail, and screen the requests to it.
    AppServer(Command, Screen),
    Delegated(Box<Delegated>),
}

impl Call {
    pub fn new(line: &[OsString], around: &Surroundings) -> Result<Self> {
        let arguments = split(line);
        let words = words(&arguments);
        let first = words.first().map_or("", String::as_str);
        let is_flag = |names: &[&str]| names.iter().any(|name| has_flag(&arguments, name));
        if words == ["login", "status"] {
            return Ok(Self::LoginStatus);
        }
        let is_generator =
            first == "app-server" && words.get(1).is_some_and(|it| it.starts_with("generate-"));
        if is_flag(&["-h", "--help", "-V", "--version"])
            || AGENTLESS.contains(&first)
            || is_generator
        {
            let mut command = around.real_codex();
            command.args(line);
            return Ok(Self::Direct(command));
        }
        let parsed = CommandLine::new(arguments, around.policy.limits.max_depth == Some(0))?;
        if first == "app-server" {
            return parsed.into_app_server(around);
        }
        if parsed.stays_here {
            return parsed.into_direct(around);
        }
        Ok(Self::Delegated(Box::new(Delegated::new(parsed, around)?)))
    }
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
        let screen = Screen::new(around.policy.mode, self.asked_mode(&settings));
        Ok(Call::AppServer(self.into_command(&settings, around), screen))
    }

    /// With no level of delegation left, Codex can have this jail's mode and no other: its own
    /// sandbox cannot start here, and every command would fail.
    fn into_direct(self, around: &Surroundings) -> Result<Call> {
        let settings = self.settings(around)?;
        let mode = around.policy.mode;
        if let Some(asked) = self.asked_mode(&settings).filter(|asked| *asked < mode) {
            return Err(Error::refused(
                format!(
                    "a `{asked}` Codex needs a jail of its own, and this `{mode}` jail may start none"
                ),
                "allow one more level, as in `subjail wrap --max-depth 2` or `subjail codex run --max-depth 1`",
            ));
        }
        Ok(Call::Direct(self.into_command(&settings, around)))
    }

    fn into_command(self, settings: &Table, around: &Surroundings) -> Command {
        let mut command = around.real_codex();
        for (key, value) in settings.iter().filter(|(key, _)| !settings::is_reserved(key)) {
            command.arg(format!("--config={key}={value}"));
        }
        command.args(self.passed.into_iter().map(Argument::into_text));
        command
    }
}
