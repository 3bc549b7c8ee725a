//! A provider's `auth`: a program that prints a token.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use serde::Deserialize;
use subjail_base::{Error, Result};

use super::helper::run_helper;
use super::token::Token;

#[derive(Clone, Deserialize)]
pub(super) struct TokenCommand {
    command: PathBuf,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    cwd: PathBuf,
    timeout_ms: Option<u64>,
    /// Zero keeps a token until it is rejected.
    refresh_interval_ms: Option<u64>,
}

impl TokenCommand {
    /// The command never runs in the workspace, whose files may be a child's.
    pub fn starting_from(&self, codex_home: &Path) -> Self {
        Self { cwd: codex_home.join(&self.cwd), ..self.clone() }
    }

    pub fn run(&self) -> Result<Token> {
        let cwd = &self.cwd;
        let is_path = self.command.components().count() > 1;
        let mut command =
            Command::new(if is_path { cwd.join(&self.command) } else { self.command.clone() });
        command.args(&self.args).current_dir(cwd).stdin(Stdio::null());
        let limit = Duration::from_millis(self.timeout_ms.unwrap_or(5000));
        let printed = run_helper(&mut command, limit, |child| {
            let mut printed = String::new();
            child
                .stdout
                .take()
                .map(|out| out.take(1 << 20).read_to_string(&mut printed))
                .transpose()?;
            Ok(printed)
        });
        let printed = printed.and_then(|(printed, status)| {
            if status.success() { Ok(printed) } else { Err(io::Error::other(status.to_string())) }
        });
        let printed = printed.map_err(|cause| {
            Error::bad_input(
                format!("the provider's `auth` command failed: {cause}"),
                "run it by hand to see why",
            )
        })?;
        let interval = Duration::from_millis(self.refresh_interval_ms.unwrap_or(300_000));
        let stale_at = SystemTime::now().checked_add(interval).filter(|_| !interval.is_zero());
        Ok(Token { stale_at, ..Token::new(&printed)? })
    }
}
