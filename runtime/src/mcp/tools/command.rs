//! `run_command`.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use subjail_base::error::Context;
use subjail_base::{Error, Report, Result};
use subjail_launcher::{Running, Stdio};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::arguments::Jail;
use super::results::describe_run;
use super::{Effect, Tool};
use crate::mcp::blocking;
use crate::mcp::call::Call;
use crate::mcp::output::{self, PAGE_BYTES, Tail};

/// Runs one command in a jail and waits for its end. Use it for anything whose effects you want to
/// see before they land, and to test an agent's work (`from`). The jail has the project and the
/// usual tools, a throwaway home and /tmp, no secrets and no stdin. Returns `exit_code`, `stdout`,
/// `stderr`, the staged `changes`, and an `id` for get_diff, apply_changes and discard_changes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct RunCommand {
    /// The program and its arguments, such as `["cargo", "test"]`. No shell reads them: for pipes
    /// and globs, write `["sh", "-c", "..."]`.
    command: Vec<String>,
    #[serde(flatten)]
    jail: Jail,
}

impl Tool for RunCommand {
    const NAME: &'static str = "run_command";
    const EFFECT: Effect = Effect::RunsCommands;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        if self.command.is_empty() {
            return Err(Error::bad_input(
                "`command` is empty",
                r#"write one such as ["ls", "-l"]"#,
            ));
        }
        call.ceiling.require(self.jail.wish().sandbox)?;
        call.set_activity("queued behind other jails".into());
        let _seat = call.wait(call.server.command_seats.acquire()).await?;
        call.set_activity("running".into());

        let ((stdout, its_stdout), (stderr, its_stderr)) = (open_pipe()?, open_pipe()?);
        let stdio =
            Stdio { stdout: Some(its_stdout), stderr: Some(its_stderr), ..Stdio::default() };
        let running = call.blocking(move |call| self.start(call, stdio)).await?;
        let control = running.control();
        let ended = blocking(move || running.wait());
        let ended = async { tokio::join!(ended, capture(stdout, &call), capture(stderr, &call)) };
        tokio::pin!(ended);
        let (report, stdout, stderr) = match call.wait(&mut ended).await {
            Ok(ended) => ended,
            Err(_) => {
                control.stop();
                ended.await
            }
        };
        call.blocking(move |call| result(call, report?, stdout.text(), stderr.text())).await
    }
}

impl RunCommand {
    fn start(self, call: &Call, stdio: Stdio) -> Result<Running> {
        let launcher = &call.server.launcher;
        let mut request = call.ceiling.request(launcher, &self.jail.wish())?;
        request.command = self.command.into_iter().map(Into::into).collect();
        request.from = call.runs(&self.jail.from.0)?;
        launcher.start(request, stdio)
    }
}

fn open_pipe() -> Result<(Receiver, OwnedFd)> {
    let (reader, writer) = std::io::pipe().cannot("open a pipe")?;
    Ok((Receiver::from_owned_fd(reader.into()).cannot("open a pipe")?, writer.into()))
}

async fn capture(mut stream: Receiver, call: &Call) -> Tail {
    let (mut kept, mut chunk) = (output::buffer(), Vec::with_capacity(64 << 10));
    let mut total = 0;
    while let Ok(length @ 1..) = stream.read_buf(&mut chunk).await {
        kept.push(&chunk);
        chunk.clear();
        // Not the latest line: out of its context, it could not be told from a part of a key.
        total += length;
        call.set_activity(format!("running; it has printed {total} bytes"));
    }
    kept
}

fn result(call: &Call, report: Report, stdout: String, stderr: String) -> Result<Value> {
    let mut result = json!({
        "id": report.id,
        "exit_code": report.exit_status(),
        "outcome": report.outcome,
    });
    if report.outcome != Some(subjail_base::Outcome::Exited) {
        let failure = report.failure().unwrap_or_default();
        result["error"] = format!("the command {failure}").into();
    }
    let room_beside = |other: usize| PAGE_BYTES - other.min(PAGE_BYTES / 2);
    let (for_stdout, for_stderr) = (room_beside(stderr.len()), room_beside(stdout.len()));
    call.put_text(&mut result, "stdout", stdout, for_stdout);
    call.put_text(&mut result, "stderr", stderr, for_stderr);
    describe_run(&mut result, &report);
    call.claim(&report.id, report.policy)?;
    Ok(result)
}
