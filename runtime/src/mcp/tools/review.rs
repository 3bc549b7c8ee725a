//! `get_diff`, `apply_changes`, `discard_changes` and `read_output`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use subjail_base::{Check, Error, Result};
use subjail_launcher::review::{Applied, Apply, Diff, HeldBack, PartlyApplied, Verdict, Verify};
use subjail_launcher::{Control, Request};
use subjail_policy::{Mode, Network};

use super::arguments::Ids;
use super::results::{describe_changes, first};
use super::{Effect, Tool};
use crate::mcp::blocking;
use crate::mcp::call::Call;
use crate::mcp::ceiling::JailArgs;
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
    /// A shell command, such as `cargo test`, that must pass on the merged result first. It runs in
    /// a throwaway jail. A check that the user has saved runs in any case.
    verify: Option<String>,
    /// Put the changes on a new git branch of this name, and leave the real files as they are. It
    /// needs your own sandbox to allow writes to `.git`.
    branch: Option<String>,
    /// The message of that branch's last commit; by default the agent's answer.
    message: Option<String>,
    /// Apply those of `ids` that merge and pass the check, and list the others in `left_out`.
    #[serde(default)]
    keep_going: bool,
}

impl Tool for ApplyChanges {
    const NAME: &'static str = "apply_changes";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, call: Arc<Call>) -> Result<Value> {
        let ((started, checks), keep_going) = (mpsc::channel(), self.keep_going);
        let apply = call.blocking(move |call| self.to_apply(call, started)).await?;
        if apply.verify.is_none() {
            return call.blocking(move |call| carry_out(call, &apply, keep_going)).await;
        }
        call.set_activity("queued behind other jails".into());
        let _seat = call.wait(call.server.command_seats.acquire()).await?;
        call.set_activity("running the check".into());
        let own = call.clone();
        let mut work = std::pin::pin!(blocking(move || carry_out(&own, &apply, keep_going)));
        let mut done = call.wait(&mut work).await.ok();
        loop {
            if let Some(done) = done {
                return done;
            }
            // The call was cancelled, and its check may not have started yet.
            checks.try_iter().for_each(|check: Control| check.stop());
            done = tokio::time::timeout(Duration::from_millis(20), &mut work).await.ok();
        }
    }
}

impl ApplyChanges {
    fn to_apply(&self, call: &Call, started: Sender<Control>) -> Result<Apply> {
        let launcher = &call.server.launcher;
        require_writable(call, "apply")?;
        if self.message.is_some() && self.branch.is_none() {
            return Err(Error::bad_input(
                "`message` is for a branch",
                "add `branch`, or leave it out",
            ));
        }
        let runs = named_runs(call, &self.ids)?;
        let saved = if self.dry_run { None } else { launcher.saved_check(&runs)? };
        let own = self.verify.clone().filter(|command| !command.trim().is_empty());
        let verify = match own {
            Some(own) => Verify::all_of(saved.into_iter().chain([own]).collect()),
            // Unlike a check that is asked for, the saved one does not outrank an earlier failure.
            None => saved.map(|_| String::new()),
        };
        let verify =
            verify.map(|command| check_within_ceiling(call, &runs, command)).transpose()?;
        Ok(Apply {
            readable: true,
            paths: self.selection.absolute_paths(call),
            ignored: self.selection.include_ignored,
            dry_run: self.dry_run,
            branch: self.branch.clone(),
            message: self.message.clone(),
            ceiling: Some(call.ceiling.for_apply(launcher)?),
            verify: verify.map(|verify| Verify { started: Some(started), ..verify }),
            runs,
            ..Apply::default()
        })
    }
}

/// The check gets the server's variables and hosts, but no network if one of `runs` had none.
fn check_within_ceiling(call: &Call, runs: &[String], command: String) -> Result<Verify> {
    let launcher = &call.server.launcher;
    let mut args = JailArgs { sandbox: Mode::WorkspaceWrite, ..JailArgs::default() };
    for run in runs {
        if launcher.show(Some(run))?.policy.network == Network::default() {
            args.network = Some(false);
        }
    }
    let Request { options, ceilings, .. } = call.ceiling.request(launcher, &args)?;
    Ok(Verify { command, options: options.for_check(), ceilings, ..Verify::default() })
}

fn carry_out(call: &Call, apply: &Apply, keep_going: bool) -> Result<Value> {
    let (mut patch, mut result) = (output::buffer(), json!({"applied": !apply.dry_run}));
    let launcher = &call.server.launcher;
    let applied = if keep_going {
        let PartlyApplied { applied, held_back, .. } =
            launcher.apply_what_merges(apply, &mut patch)?;
        let left = held_back.iter().map(
            |(id, held)| json!({"run": id, "reason": held.to_string(), "details": held.details()}),
        );
        result["left_out"] = left.collect();
        result["applied"] = (applied.is_some() && !apply.dry_run).into();
        applied.unwrap_or_default()
    } else {
        explain(launcher.apply(apply, &mut patch)?, &apply.runs)?
    };
    describe_changes(&mut result, &applied.changes);
    if let Some(switch) = applied.switches.first() {
        result["note"] = json!(switch.to_string());
    }
    if !applied.commits.is_empty() {
        result["commits"] = json!(first(&applied.commits));
    }
    if let Some(branch) = applied.branch {
        result["branch"] = branch.into();
    }
    if let Some(check) = applied.check {
        result["verified_with"] = check.command.into();
    }
    if apply.dry_run {
        call.put_text(&mut result, "diff", patch.text(), PAGE_BYTES);
    }
    Ok(result)
}

fn require_writable(call: &Call, action: &str) -> Result<()> {
    call.ceiling.require(Mode::WorkspaceWrite).map_err(|error| {
        let cause = format!("cannot {action} changes: {}", error.message);
        Error::refused(cause, format!("ask the user to run `subjail {action}` with the run's id"))
    })
}

/// The launcher's own hints name flags, which a caller here neither has nor may have.
fn explain(verdict: Verdict, runs: &[String]) -> Result<Applied> {
    let held = match verdict {
        Verdict::Applied(applied) => return Ok(applied),
        Verdict::HeldBack(held) => held,
    };
    let fix = match &held {
        HeldBack::Sensitive(_) => format!(
            "apply the other files with `paths`; only the user can allow these, with `subjail \
             apply --allow-sensitive {}`",
            runs.join(" ")
        ),
        HeldBack::Check { output, .. } | HeldBack::Failed { check: Check { output, .. }, .. } => {
            format!(
                "have the work mended, and apply with `verify` again; the check printed:\n{output}"
            )
        }
        HeldBack::Moved => "call again when the files are at rest".into(),
        HeldBack::Torn(_) => "call `discard_changes`, and have the work done again".into(),
        HeldBack::Conflicts(_) => {
            "apply the other files with `paths`, or read `get_diff` and make the \
            conflicting edits yourself; or call `discard_changes` and have the work done again"
                .into()
        }
    };
    let details = held.details();
    let mut error = Error::from(held);
    error.hints = details;
    Err(error.hint(fix))
}

/// Deletes the staged changes of finished agents or runs, for good. The real files are not touched.
/// An agent keeps its conversation, and its next turn starts from the real files.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct DiscardChanges {
    /// Ids from spawn_agent or run_command.
    #[serde(alias = "id")]
    ids: Ids,
    /// Only the changes in these files or folders, relative to your own folder. The rest stays.
    #[serde(default)]
    paths: Vec<PathBuf>,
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
            let paths: Vec<_> =
                self.paths.iter().map(|it| call.ceiling.folder().join(it)).collect();
            match (&runs[..], paths.is_empty()) {
                (_, true) => launcher.discard(&runs).map(|_| json!({"discarded": self.ids.0})),
                ([run], false) => {
                    let left = launcher.discard_paths(run, &paths)?.run.changed;
                    Ok(json!({"discarded": self.paths, "changes_left": left}))
                }
                _ => Err(Error::bad_input("`paths` are discarded from one run", "give one id")),
            }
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
