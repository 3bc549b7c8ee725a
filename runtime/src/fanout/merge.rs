//! Checks each child's work, and merges the work that passed.

use std::collections::BTreeMap;
use std::io::sink;

use subjail_agents::TaskResult;
use subjail_base::{Report, Result};
use subjail_launcher::review::{Apply, HeldBack, Verdict, Verify};

use super::capture::last_lines;
use super::plan::Verification;
use super::{Conclusion, FanOut, Halt, Member, explain};
use crate::Launcher;

/// Runs `command` on one child's work in a fresh jail, and fails the task unless it passes.
pub(super) fn verify_one(
    launcher: &Launcher,
    member: &Member,
    command: &str,
    result: &mut TaskResult,
    halt: &Halt,
) -> Option<Verification> {
    let run = result.run.as_mut()?;
    let checked = check(launcher, member, command, run, halt);
    run.work.check = launcher.show(Some(&run.id)).ok().and_then(|stored| stored.work.check);
    match checked {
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

/// The status and output of `command` on the workspace with `run`'s changes, if it has any.
fn check(
    launcher: &Launcher,
    member: &Member,
    command: &str,
    run: &Report,
    halt: &Halt,
) -> Result<(u8, String)> {
    let runs = vec![run.id.clone()];
    let dry_run = Apply { runs, dry_run: true, allow_sensitive: true, ..Apply::default() };
    match apply_checked(launcher, dry_run, member, Some(command), halt)? {
        Verdict::HeldBack(HeldBack::Check { status, output, .. }) => Ok((status, output)),
        verdict => verdict.applied().map(|_| (0, String::new())),
    }
}

/// Carries out `apply` if `command` passes on the result, in a jail like `member`'s that `halt` stops.
fn apply_checked(
    launcher: &Launcher,
    mut apply: Apply,
    member: &Member,
    command: Option<&str>,
    halt: &Halt,
) -> Result<Verdict> {
    halt.watch_each(move |started| {
        apply.verify = Some(Verify {
            command: command.unwrap_or_default().to_owned(),
            options: member.task.request.options.for_check(),
            ceilings: member.task.request.ceilings.clone(),
            started: Some(started),
            ..Verify::default()
        });
        launcher.apply(&apply, &mut sink())
    })
}

/// Applies the changes of the tasks that succeeded, one merge for each workspace. A task whose
/// changes are held back fails, and its run stays for review.
pub(super) fn apply_passed(
    launcher: &Launcher,
    fan_out: &FanOut,
    conclusions: &mut [Conclusion],
    halt: &Halt,
) {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (member, conclusion) in fan_out.members.iter().zip(conclusions) {
        conclusion.applied = Some(false);
        let changed = conclusion.result.run.as_ref().filter(|run| run.work.has_changes());
        if let Some(run) = changed.filter(|_| conclusion.result.success) {
            let candidate = Candidate { run: run.id.clone(), member, conclusion };
            groups.entry(&member.outline.policy.workspace).or_default().push(candidate);
        }
    }
    for group in groups.into_values() {
        merge(launcher, fan_out.verify.as_deref(), group, halt);
    }
}

struct Candidate<'a> {
    run: String,
    member: &'a Member,
    conclusion: &'a mut Conclusion,
}

impl Candidate<'_> {
    fn mark_applied(self, launcher: &Launcher) {
        self.conclusion.applied = Some(true);
        // The apply has changed the run's state.
        if let Ok(report) = launcher.show(Some(&self.run)) {
            self.conclusion.result.run = Some(report);
        }
    }

    fn hold_back(self, reason: &str) {
        self.conclusion.result.fail(format!("run `{}` was not applied: {reason}", self.run));
    }
}

/// Drops the runs that stand in the way, until the rest apply or nothing is left.
fn merge(launcher: &Launcher, command: Option<&str>, mut group: Vec<Candidate>, halt: &Halt) {
    while let Some(first) = group.first() {
        if halt.is_cancelled() {
            return group.into_iter().for_each(|it| it.hold_back("the command was interrupted"));
        }
        let runs = group.iter().map(|candidate| candidate.run.clone()).collect();
        let apply = Apply { runs, ..Apply::default() };
        let held = match apply_checked(launcher, apply, first.member, command, halt) {
            Ok(Verdict::Applied(_)) => {
                return group.into_iter().for_each(|it| it.mark_applied(launcher));
            }
            Ok(Verdict::HeldBack(_)) if halt.is_cancelled() => continue,
            Ok(Verdict::HeldBack(held)) => held,
            Err(error) => return group.into_iter().for_each(|it| it.hold_back(&explain(&error))),
        };
        let (culprit, reason) = blame(held);
        match group.iter().position(|candidate| Some(&candidate.run) == culprit.as_ref()) {
            Some(index) => group.remove(index).hold_back(&reason),
            None => return group.into_iter().for_each(|it| it.hold_back(&reason)),
        }
    }
}

/// The run that holds a merge back, if it is one alone, and why.
fn blame(held: HeldBack) -> (Option<String>, String) {
    match &held {
        HeldBack::Conflicts(conflicts) if let [first, ..] = &conflicts[..] => {
            let other =
                first.other.as_ref().map_or("the workspace".into(), |run| format!("run `{run}`"));
            (Some(first.run.clone()), format!("it conflicts with {other} in `{}`", first.path))
        }
        HeldBack::Sensitive(flagged) if let [first, ..] = &flagged[..] => {
            let reason = format!(
                "`{}` is sensitive; review it, then apply with `--allow-sensitive`",
                first.path
            );
            (Some(first.run.clone()), reason)
        }
        HeldBack::Check { command, status, output } => {
            let output = last_lines(output);
            (
                None,
                format!("`{command}` failed on the merged whole, with status {status}: {output}"),
            )
        }
        _ => (None, explain(&held.into())),
    }
}
