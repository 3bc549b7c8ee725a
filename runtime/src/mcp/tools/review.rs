//! `get_diff`, `apply_changes`, `discard_changes` and `read_output`.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use subjail_base::{Error, Result};
use subjail_launcher::review::{Applied, Apply, Diff, HeldBack, Verdict};
use subjail_policy::Mode;

use super::arguments::Ids;
use super::results::{describe_changes, first};
use super::{Effect, Tool};
use crate::mcp::call::Call;
use crate::mcp::output::{self, PAGE_BYTES};

#[derive(Deserialize, JsonSchema)]
struct Selection {
    /// Only the changes in these files or folders, relative to your own folder.
    #[serde(default)]
    paths: Vec<PathBuf>,
    /// Also the new files that git ignores, such as build output.
    #[serde(default)]
    include_ignored: bool,
}

impl Selection {
    fn absolute_paths(&self, call: &Call) -> Vec<PathBuf> {
        self.paths.iter().map(|path| call.ceiling.folder().join(path)).collect()
    }
}

/// With no run named, the launcher would choose one, whoever's it is.
fn named_runs(call: &Call, Ids(ids): &Ids) -> Result<Vec<String>> {
    if ids.is_empty() {
        return Err(Error::bad_input("`ids` is empty", "name at least one agent or run"));
    }
    call.runs(ids)
}

/// Shows the staged changes of finished agents or runs as a git patch, in `diff`. Read it before
/// apply_changes. Secret-looking text appears as `[REDACTED]` here, and is applied as it really is.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct GetDiff {
    /// Ids from spawn_agent or run_command.
    #[serde(alias = "id")]
    ids: Ids,
    #[serde(flatten)]
    selection: Selection,
    /// Only list the files, with the number of lines changed in each.
    #[serde(default)]
    stat: bool,
}

impl Tool for GetDiff {
    const NAME: &'static str = "get_diff";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        call.blocking(move |call| {
            let diff = Diff {
                runs: named_runs(call, &self.ids)?,
                paths: self.selection.absolute_paths(call),
                ignored: self.selection.include_ignored,
                stat: self.stat,
                readable: true,
                ..Diff::default()
            };
            let (mut patch, mut result) = (output::buffer(), json!({}));
            call.server.launcher.diff(&diff, &mut patch)?;
            call.put_text(&mut result, "diff", patch.text(), PAGE_BYTES);
            Ok(result)
        })
        .await
    }
}

/// Writes the staged changes of finished agents or runs to the real files, merged with any edits
/// made since. It is all or nothing: on a conflict nothing is written. It needs your own sandbox to
/// be writable, and never writes a change marked `sensitive`; only the user can. Apply a group's
/// changes after all of it has finished.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ApplyChanges {
    /// Ids from spawn_agent or run_command, merged in this order.
    #[serde(alias = "id")]
    ids: Ids,
    #[serde(flatten)]
    selection: Selection,
    /// Write nothing, and return the merged patch as `diff`.
    #[serde(default)]
    dry_run: bool,
}

impl Tool for ApplyChanges {
    const NAME: &'static str = "apply_changes";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        call.blocking(move |call| {
            let launcher = &call.server.launcher;
            require_writable(call, "apply")?;
            let mut apply = Apply {
                runs: named_runs(call, &self.ids)?,
                readable: true,
                paths: self.selection.absolute_paths(call),
                ignored: self.selection.include_ignored,
                dry_run: self.dry_run,
                ..Apply::default()
            };
            apply.ceiling = Some(call.ceiling.for_apply(launcher)?);
            let (mut patch, mut result) = (output::buffer(), json!({"applied": !self.dry_run}));
            let applied = explain(launcher.apply(&apply, &mut patch)?, &apply.runs)?;
            describe_changes(&mut result, &applied.changes);
            if !applied.commits.is_empty() {
                result["commits"] = json!(first(&applied.commits));
            }
            if self.dry_run {
                call.put_text(&mut result, "diff", patch.text(), PAGE_BYTES);
            }
            Ok(result)
        })
        .await
    }
}

fn require_writable(call: &Call, action: &str) -> Result<()> {
    call.ceiling.require(Mode::WorkspaceWrite).map_err(|error| {
        let cause = format!("cannot {action} changes: {}", error.message);
        Error::refused(cause, format!("ask the user to run `subjail {action}` with the run's id"))
    })
}

/// The launcher's own hints name flags, which a caller here neither has nor may have.
fn explain(verdict: Verdict, runs: &[String]) -> Result<Applied> {
    let fix = match &verdict {
        Verdict::HeldBack(HeldBack::Sensitive(_)) => format!(
            "apply the other files with `paths`; only the user can allow these, with `subjail \
             apply --allow-sensitive {}`",
            runs.join(" ")
        ),
        Verdict::HeldBack(HeldBack::Torn(_)) => {
            "call `discard_changes`, and have the work done again".into()
        }
        _ => "apply the other files with `paths`, or read `get_diff` and make the conflicting \
              edits yourself; or call `discard_changes` and have the work done again"
            .into(),
    };
    verdict.applied().map_err(|mut error| {
        error.hints.retain(|hint| !hint.contains("`--"));
        error.hint(fix)
    })
}

/// Deletes the staged changes of finished agents or runs, for good. The real files are not touched.
/// An agent keeps its conversation, and its next turn starts from the real files.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DiscardChanges {
    /// Ids from spawn_agent or run_command.
    #[serde(alias = "id")]
    ids: Ids,
}

impl Tool for DiscardChanges {
    const NAME: &'static str = "discard_changes";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        call.blocking(move |call| {
            let (launcher, runs) = (&call.server.launcher, named_runs(call, &self.ids)?);
            for run in &runs {
                if launcher.show(Some(run))?.work.has_changes() {
                    require_writable(call, "discard")?;
                }
            }
            launcher.discard(&runs)?;
            Ok(json!({"discarded": self.ids.0}))
        })
        .await
    }
}

/// Reads the next page of an output, diff or answer that a result shortened. That result's
/// `shortened` has the `id` and `offset` to start with; go on with `next_offset` until it is null.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct ReadOutput {
    /// The text's id, which starts with `out-`.
    id: String,
    /// The byte to start at.
    #[serde(default)]
    offset: usize,
}

impl Tool for ReadOutput {
    const NAME: &'static str = "read_output";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        call.blocking(move |call| {
            Ok(json!(call.server.pages.read(&call.owner, &self.id, self.offset)?))
        })
        .await
    }
}
