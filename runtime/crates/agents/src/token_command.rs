//! A program of the user's that prints a token.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, SystemTime};

use subjail_base::{Error, Result};
use subjail_net::gateway::{Token, TokenSource};

use crate::helper;

pub(crate) struct TokenCommand {
    /// The setting that names it, for messages.
    pub setting: &'static str,
    pub program: PathBuf,
    pub arguments: Vec<String>,
    /// Never the workspace, whose files may be a child's.
    pub folder: PathBuf,
    pub timeout: Duration,
    /// How long a token is used. Zero keeps it until it is rejected.
    pub lifetime: Duration,
    pub to_token: fn(&str) -> Result<Token>,
}

impl TokenSource for TokenCommand {
    fn fetch(&self, _rejected: Option<&Token>) -> Result<Token> {
        let is_path = self.program.components().count() > 1;
        let program = if is_path { &self.folder.join(&self.program) } else { &self.program };
        let mut command = Command::new(program);
        command.args(&self.arguments).current_dir(&self.folder);
        let printed = helper::output(&mut command, self.timeout).map_err(|cause| {
            let message = format!("{} failed: {cause}", self.setting);
            Error::bad_input(message, "run it by hand to see why")
        })?;
        let stale_at =
            SystemTime::now().checked_add(self.lifetime).filter(|_| !self.lifetime.is_zero());
        Ok(Token { stale_at, ..(self.to_token)(&printed)? })
    }
}
