//! Checks each child's work, and merges the work that passed.

use serde::Serialize;
use subjail_policy::Mode;

use super::capture::{self, last_lines};
use super::{Halt, Member, explain};
use crate::codex::TaskResult;
use crate::{Launcher, Options, Report, Request, Result};

/// What `--verify` found.
#[derive(Serialize)]
pub(crate) struct Verification {
    pub passed: bool,
    pub exit_code: u8,
    /// The end of what a failed check printed.
    pub output: String,
}

/// Runs `command` on one child's work in a fresh jail, and fails the task unless it passes.
pub(super) fn verify_one(
    launcher: &Launcher,
    member: &Member,
    command: &str,
    result: &mut TaskResult,
    halt: &Halt,
) -> Option<Verification> {
    match check(launcher, member, command, result.run.as_ref()?, halt) {
        Ok((0, _)) => Some(Verification { passed: true, exit_code: 0, output: String::new() }),
        Ok((exit_code, output)) => {
            result.fail(format!("`{command}` failed on its work, with status {exit_code}"));
            Some(Verification { passed: false, exit_code, output: last_lines(&output).to_owned() })
        }
        Err(error) => {
            result.fail(format!("its work could not be verified: {}", explain(&error)));
            None
        }
    }
}

/// The status and output of `command` on the workspace as `run` left it.
fn check(
    launcher: &Launcher,
    member: &Member,
    command: &str,
    run: &Report,
    halt: &Halt,
) -> Result<(u8, String)> {
    let request = Request {
        command: ["sh", "-c", &format!("exec 2>&1; {command}")].map(Into::into).into(),
        options: options_for_check(member),
        name: None,
        from: vec![run.id.clone()],
        throwaway: true,
        ..member.task.request.clone()
    };
    let captured = capture::run(launcher, request, halt)?;
    Ok((captured.report.exit_status(), captured.stdout.text()))
}

/// A check gets its task's grants and may build in the workspace, but never writes to the host.
fn options_for_check(member: &Member) -> Options {
    let policy = &member.outline.policy;
    let asked = &member.task.request.options;
    Options {
        sandbox: Some(policy.mode.min(Mode::WorkspaceWrite)),
        writable: false,
        cd: Some(policy.workspace.clone()),
        write: if policy.mode.is_writable() { asked.write.clone() } else { Vec::new() },
        only: Vec::new(),
        publish: Vec::new(),
        ..asked.clone()
    }
}
