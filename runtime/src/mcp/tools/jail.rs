//! `open_jail` and `close_jail`.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use subjail_base::{Error, Result};
use subjail_launcher::{DEFAULT_IDLE, Span, Stdio};

use super::arguments::Jail;
use super::results::describe_run;
use super::{Effect, Tool};
use crate::mcp::call::Call;
use crate::mcp::{MAX_OPEN_JAILS, blocking};

/// Opens a jail that stays, and returns its `id`; pass that as `jail` to run_command. Use it for
/// work of several steps: files, /tmp, caches and servers started with `&` last from one command
/// to the next, and all edits make one diff. get_diff and `from` work while it is open. Call
/// close_jail before apply_changes. It closes by itself after an hour without a command.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct OpenJail {
    #[serde(flatten)]
    jail: Jail,
}

impl Tool for OpenJail {
    const NAME: &'static str = "open_jail";
    const EFFECT: Effect = Effect::RunsCommands;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        let server = call.server.clone();
        let permit = server.open_jails.clone().try_acquire_owned().map_err(|_| {
            Error::refused(format!("{MAX_OPEN_JAILS} jails are open"), "call `close_jail` first")
        })?;
        let open = move |call: &Call| {
            let launcher = &call.server.launcher;
            let mut request = call.ceiling.request(launcher, &self.jail.wish())?;
            request.command.clear();
            (request.from, request.idle) = (call.runs(&self.jail.from.0)?, Some(DEFAULT_IDLE));
            let running = launcher.start(request, Stdio::default())?;
            let report = launcher.show(Some(running.id()))?;
            call.claim(&report.id, report.policy.clone())?;
            Ok((running, report))
        };
        let (running, report) = call.blocking(open).await?;
        tokio::spawn(async move {
            let control = running.control();
            let mut closed = std::pin::pin!(blocking(move || running.wait()));
            if server.closing.run_until_cancelled(&mut closed).await.is_none() {
                control.stop();
                let _ = closed.await;
            }
            drop(permit);
        });
        Ok(json!({
            "id": report.id,
            "sandbox": report.policy.mode,
            "cwd": report.policy.workspace,
            "closes_when_idle_for": Span(DEFAULT_IDLE),
        }))
    }
}

/// Closes a jail from open_jail, and ends whatever still runs in it. Returns its staged `changes`,
/// which stay under the same id for get_diff, apply_changes and discard_changes.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CloseJail {
    /// The jail's id.
    id: String,
}

impl Tool for CloseJail {
    const NAME: &'static str = "close_jail";
    const EFFECT: Effect = Effect::Manages;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        call.blocking(move |call| {
            let mut result = json!({"id": self.id});
            for report in call.server.launcher.stop(&call.runs(&[self.id])?)? {
                result["id"] = report.id.as_str().into();
                describe_run(&mut result, &report);
            }
            Ok(result)
        })
        .await
    }
}
