//! `--verify`: a throwaway run on exactly what an apply would leave.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use subjail_base::error::Context;
use subjail_base::tail::Tail;
use subjail_base::{Check, Error, ErrorKind, Outcome, Report, Result};
use subjail_changes::name::Name;
use subjail_changes::repository::Repository;

use super::checks::{RecordCheck, SavedCheck};
use super::terms::{ApplyRequest, Checking};
use super::{Applied, HeldBack, Verdict, Verify};
use crate::selection::inherit::ApplyTerms;
use crate::{Launcher, Request, Stdio};

/// How often the check is run if the workspace changes under it.
const ATTEMPTS: usize = 3;
const KEPT_OUTPUT_BYTES: usize = 8 << 10;
/// Turns the check's own copy of the workspace into the commit `$1`, whose pack is on stdin, and
/// runs `$2`. Further arguments are pathspecs. Ignored files stay, and so do the times of unchanged
/// ones, so a build is still warm.
///
/// In a sparse checkout git itself clears the skip-worktree bit of each file that is there, and the
/// others are to stay away. Files outside the workspace cannot be written, so they must be right.
const ON_BRANCH: &str = r#"
git() { command git -c core.hooksPath=/dev/null -c sparse.expectFilesOutsideOfPatterns=false "$@"; }
commit=$1 check=$2; shift 2
git -C "./$(git rev-parse --show-cdup)" index-pack --stdin >/dev/null || exit 121
git update-ref --no-deref HEAD "$commit" || exit 121
git update-index -q --refresh >/dev/null
skipped=--ignore-skip-worktree-bits
test "$(git config --bool core.sparseCheckout)" = true && skipped=
git restore -q $skipped --source="$commit" --staged --worktree -- . "$@" || exit 121
if test -n "$(git rev-parse --show-cdup)"; then
    outside=$(git status --porcelain -unormal -- :/ ':!.' "$@") || exit 121
    test -z "$outside" || { printf '%s\n' "$outside"; exit 121; }
fi
git clean -fdq 2>/dev/null
exec sh -c "$check" </dev/null"#;
/// The status with which [`ON_BRANCH`] gives up. It is no result of the check.
const NOT_CHECKED_OUT: i32 = 121;

impl Launcher {
    /// The check that saved settings ask for before `runs` are applied.
    pub fn saved_check(&self, runs: &[String]) -> Result<Option<String>> {
        let cwd = Name::new(crate::runs::current_folder()?);
        self.perform(SavedCheck { runs: runs.to_vec(), cwd }, &mut io::sink())
    }

    pub(super) fn verify_and_apply(
        &self,
        mut terms: ApplyRequest,
        verify: &Verify,
        out: &mut dyn Write,
    ) -> Result<Verdict> {
        let is_saved = verify.command.is_empty();
        let command = match is_saved {
            true if terms.apply.allow_failed => None,
            true => self.saved_check(&terms.apply.runs)?,
            false => Some(verify.command.clone()),
        };
        let Some(command) = command else { return self.perform(terms, out) };
        let mut checking = Checking { command, is_saved, being_written: Vec::new(), checked: None };
        for _ in 0..ATTEMPTS {
            (checking.being_written, checking.checked) = (files_being_written(), None);
            terms.checking = Some(checking.clone());
            let mut pack = tempfile::tempfile().cannot("start the check")?;
            let planned = match self.perform(terms.clone(), &mut pack)? {
                Verdict::Applied(planned) => planned,
                held => return Ok(held),
            };
            pack.rewind().cannot("start the check")?;
            let check = self.check(&terms, &planned, &checking.command, verify, pack)?;
            terms.apply.runs = planned.runs;
            if !check.passed && !terms.apply.allow_failed {
                let Check { command, exit_code: status, output, .. } = check;
                return Ok(Verdict::HeldBack(HeldBack::Check { command, status, output }));
            }
            checking.checked = Some(planned.fingerprint);
            terms.checking = Some(checking.clone());
            match self.perform(terms.clone(), out)? {
                Verdict::HeldBack(HeldBack::Moved) => {
                    let again =
                        b"subjail: the workspace changed meanwhile, so the check runs again\n";
                    verify.echo.inspect(|echo| echo(again));
                }
                Verdict::Applied(applied) => {
                    return Ok(Verdict::Applied(Applied { check: Some(check), ..applied }));
                }
                held => return Ok(held),
            }
        }
        Ok(Verdict::HeldBack(HeldBack::Moved))
    }

    /// Runs the check, and stores its result if it was of whole runs.
    fn check(
        &self,
        terms: &ApplyRequest,
        planned: &Applied,
        command: &str,
        verify: &Verify,
        pack: std::fs::File,
    ) -> Result<Check> {
        let runs =
            planned.runs.iter().map(|run| self.show(Some(run))).collect::<Result<Vec<_>>>()?;
        let mut options = verify.options.clone();
        options.profile = options.profile.or_else(|| runs.first()?.profile.clone());
        let mut request =
            Request::new(["sh", "-c", command])?.with_options(options).checking(&runs);
        request.ceilings = verify.ceilings.clone();
        let mut stdio = Stdio::default();
        if let Some(branch) = planned.commits.first().filter(|_| planned.branch.is_some()) {
            let words = ["sh", "-c", ON_BRANCH, "sh", &branch.tip, command].map(OsString::from);
            request = request.with_command(words.into_iter().chain(hidden_pathspecs(&runs)));
            request.from.clear();
            stdio.stdin = Some(pack.into());
        } else {
            request.terms =
                Some(ApplyTerms { scope: terms.scope.clone(), strategy: terms.apply.strategy() });
        }
        let (report, output) = self.run_check(request, stdio, verify)?;
        if planned.branch.is_some() && report.exit_code == Some(NOT_CHECKED_OUT) {
            let cause = "no branch was made: it cannot be checked out for its check";
            return Err(Error::new(ErrorKind::Failed, cause)
                .hint(format!("git said: {}", output.lines().next().unwrap_or_default()))
                .hint(
                    "a protected file, or one outside the workspace, must be as the branch has it; \
                     `git stash -u` puts your edits aside",
                ));
        }
        let passed = report.succeeded();
        let check = Check {
            command: command.into(),
            passed,
            exit_code: report.exit_status(),
            output: if passed { String::new() } else { output },
            together: if runs.len() > 1 { planned.runs.clone() } else { Vec::new() },
        };
        if terms.scope.paths.is_empty() && report.outcome != Some(Outcome::Cancelled) {
            let record = RecordCheck { runs: planned.runs.clone(), check: check.clone() };
            self.perform(record, &mut io::sink())?;
        }
        Ok(check)
    }

    /// Returns the check's report, and the end of what it printed.
    fn run_check(
        &self,
        request: Request,
        stdio: Stdio,
        verify: &Verify,
    ) -> Result<(Report, String)> {
        let (mut reader, writer) = io::pipe().cannot("start the check")?;
        let stdout = Some(writer.try_clone().cannot("start the check")?.into());
        let running =
            self.start(request, Stdio { stdout, stderr: Some(writer.into()), ..stdio })?;
        if let Some(started) = &verify.started {
            // Nobody may be listening, and the check runs all the same.
            let _ = started.send(running.control());
        }
        let (mut output, mut chunk) = (Tail::new(KEPT_OUTPUT_BYTES), [0; 4096]);
        while let Ok(length @ 1..) = reader.read(&mut chunk) {
            verify.echo.inspect(|echo| echo(&chunk[..length]));
            output.push(&chunk[..length]);
        }
        Ok((running.wait()?, output.text()))
    }
}

/// Keeps git from bringing the files that `runs` could not see back from its history.
fn hidden_pathspecs(runs: &[Report]) -> BTreeSet<OsString> {
    let mut pathspecs = BTreeSet::new();
    for Report { policy, .. } in runs {
        let repository = Repository::discover(&policy.workspace);
        for path in policy.hide.beneath(repository.as_ref().map_or(&policy.workspace, |it| &it.top))
        {
            let parts = [Path::new(":(exclude,literal)"), path];
            pathspecs.insert(parts.into_iter().map(Path::as_os_str).collect());
        }
    }
    pathspecs
}

/// The files that a process has open for writing: logs, such as the one that takes the check's own
/// output, and editors' swap files. They change all the time, and that is no reason to check again.
fn files_being_written() -> Vec<Name> {
    const MAX_FILES: usize = 1000;
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let descriptors = processes.flat_map(|it| std::fs::read_dir(it.path().join("fd"))).flatten();
    // The mode of a descriptor's link tells how its file was opened.
    let writes =
        |it: &std::fs::DirEntry| it.metadata().is_ok_and(|it| it.permissions().mode() & 0o200 != 0);
    let paths = descriptors.flatten().filter(writes).flat_map(|it| std::fs::read_link(it.path()));
    let files = paths.filter(|path| path.is_absolute() && !path.starts_with("/dev"));
    files.collect::<BTreeSet<_>>().into_iter().take(MAX_FILES).map(Name::new).collect()
}
