//! `run_command`.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use subjail_base::error::Context;
use subjail_base::{Error, Outcome, Report, Result, State};
use subjail_launcher::{Request, Running, Stdio};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use super::arguments::Jail;
use super::results::describe_run;
use super::{Effect, Tool};
use crate::mcp::blocking;
use crate::mcp::call::Call;
use crate::mcp::ceiling::JailArgs;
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
    /// The id of a jail from open_jail, to run in it and not in a new one. `cwd` and `timeout` are
    /// then for this command alone.
    #[serde(rename = "jail")]
    open_jail: Option<String>,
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
        let is_exec = self.open_jail.is_some();
        let timeout = self.jail.wish().timeout.filter(|_| is_exec).map_or(Duration::MAX, |it| it.0);
        let running = call.blocking(move |call| self.start(call, stdio)).await?;
        let control = running.control();
        let ended = blocking(move || running.wait());
        let ended = async { tokio::join!(ended, capture(stdout, &call), capture(stderr, &call)) };
        tokio::pin!(ended);
        let waited = call.wait(tokio::time::timeout(timeout, &mut ended)).await;
        let is_late = matches!(waited, Ok(Err(_)));
        let (report, stdout, stderr) = match waited {
            Ok(Ok(ended)) => ended,
            _ => {
                control.stop();
                ended.await
            }
        };
        let mut report = report?;
        if is_late && report.outcome == Some(Outcome::Cancelled) {
            report.outcome = Some(Outcome::Timeout);
        }
        call.blocking(move |call| result(call, report, stdout.text(), stderr.text())).await
    }
}

impl RunCommand {
    fn start(self, call: &Call, stdio: Stdio) -> Result<Running> {
        let launcher = &call.server.launcher;
        if let Some(id) = &self.open_jail {
            return launcher.start(self.request_in(call, id)?, stdio);
        }
        let mut request = call.ceiling.request(launcher, &self.jail.wish())?;
        request.command = self.command.into_iter().map(Into::into).collect();
        request.from = call.runs(&self.jail.from.0)?;
        launcher.start(request, stdio)
    }

    /// The jail must still be within the caller's ceiling, which may have been lowered since.
    fn request_in(&self, call: &Call, id: &str) -> Result<Request> {
        if self.jail.shapes_a_jail() {
            return Err(Error::bad_input(
                "`sandbox`, `scratch`, `snapshot`, `network` and `from` cannot change a jail that is open",
                "leave them out, or give them to `open_jail`",
            ));
        }
        let launcher = &call.server.launcher;
        let run = call.runs(&[id.to_owned()])?.concat();
        let policy = launcher.show(Some(&run))?.policy;
        let wish = JailArgs { sandbox: policy.mode, ..JailArgs::default() };
        let allowed = call.ceiling.request(launcher, &wish)?;
        let mut request = Request::exec(&run, &self.command)?;
        (request.ceilings, request.environment) = (allowed.ceilings, allowed.environment);
        request.cwd = policy.workspace.join(self.jail.wish().cwd.unwrap_or_default());
        Ok(request)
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
    if report.outcome != Some(Outcome::Exited) {
        let failure = report.failure().unwrap_or_default();
        result["error"] = format!("the command {failure}").into();
    }
    if !report.policy.mode.is_writable() && report.exit_status() != 0 && !report.policy.scratch {
        result["hint"] =
            "if it failed on a write: `scratch: true` lets it write, and throws the writes away"
                .into();
    }
    let room_beside = |other: usize| PAGE_BYTES - other.min(PAGE_BYTES / 2);
    let (for_stdout, for_stderr) = (room_beside(stderr.len()), room_beside(stdout.len()));
    call.put_text(&mut result, "stdout", stdout, for_stdout);
    call.put_text(&mut result, "stderr", stderr, for_stderr);
    describe_run(&mut result, &report);
    if let (State::Running, Some(fields)) = (report.work.state, result.as_object_mut()) {
        // An empty list would say that the open jail has changed nothing.
        fields.remove("changes");
    }
    call.claim(&report.id, report.policy)?;
    Ok(result)
}
