//! Questions to the user's own Codex, which runs on the host with their settings and login.

use std::io::{self, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use super::app_server::{Client, Incoming, initialized};
use crate::conversation::{decode, read_line};
use crate::helper;

const TIMEOUT: Duration = Duration::from_secs(55);

/// A result, or Codex's reason for giving none.
pub(super) type Answer = Result<Value, String>;

#[derive(Clone)]
pub(super) struct HostCodex {
    pub binary: PathBuf,
    pub home: PathBuf,
}

impl HostCodex {
    /// Asks `codex app-server` each method in turn, with its parameters.
    pub fn ask<const N: usize>(&self, questions: [(&str, Value); N]) -> io::Result<[Answer; N]> {
        let mut command = self.command(&["app-server"]);
        let talk = |server: &mut Child| {
            // The server exits when this closes its input.
            let pipes = server.stdin.take().zip(server.stdout.take());
            let (mut input, output) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
            let (mut output, mut line) = (BufReader::new(output), Vec::new());
            let mut call = |client: &mut Client<()>, messages: &[Value]| {
                messages.iter().try_for_each(|message| writeln!(input, "{message}"))?;
                while read_line(&mut output, &mut line)? > 0 {
                    if let Some(Incoming::Reply((), reply)) = client.read(&line) {
                        let reply = reply.map(|result| decode(result).unwrap_or_default());
                        return Ok(reply.map_err(|failure| failure.message()));
                    }
                }
                Err(io::Error::other("it ended without an answer"))
            };
            let (mut client, greeting) = Client::new(());
            call(&mut client, &[greeting])?.map_err(io::Error::other)?;
            let (mut answers, mut first) = ([(); N].map(|()| Ok(Value::Null)), Some(initialized()));
            for (answer, (method, params)) in answers.iter_mut().zip(&questions) {
                let request = client.request(method, params, ());
                let messages: Vec<_> = first.take().into_iter().chain([request]).collect();
                *answer = call(&mut client, &messages)?;
            }
            Ok(answers)
        };
        Ok(helper::run(command.stdin(Stdio::piped()), TIMEOUT, talk)?.0)
    }

    /// The models that the user's account and provider offer, as Codex's catalog.
    pub fn models(&self) -> io::Result<Value> {
        let printed = helper::output(&mut self.command(&["debug", "models"]), TIMEOUT)?;
        Ok(serde_json::from_str(&printed)?)
    }

    /// It starts in `/`, so that no project's settings count.
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(["--config", "features.plugins=false"]).args(arguments);
        command.env("CODEX_HOME", &self.home).current_dir("/");
        command
    }
}
