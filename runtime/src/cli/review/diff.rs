//! `subjail diff`.

use std::path::PathBuf;

use subjail_base::Result;
use subjail_launcher::review::Diff;

use super::pager::PagedOutput;
use super::summary;
use crate::Launcher;
use crate::cli::output;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Names, ids or the starts of ids; `A..B` compares the results of two runs [default: this folder's latest run with changes]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
    /// A line for each file, in place of the patch
    #[arg(long)]
    stat: bool,
    /// Only the path of each change
    #[arg(long, conflicts_with = "stat")]
    name_only: bool,
    /// Exit with 1 if there are changes
    #[arg(long)]
    exit_code: bool,
    /// Include paths that ignore rules match
    #[arg(long)]
    ignored: bool,
    /// Only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub(super) fn run(launcher: &Launcher, args: Args) -> Result<u8> {
    let Args { runs, stat, name_only, exit_code, ignored, paths } = args;
    let mut out = if name_only { PagedOutput::for_log() } else { PagedOutput::for_patch() };
    let diff = Diff { runs, paths, ignored, stat, name_only, readable: out.is_terminal() };
    let printed = launcher.diff(&diff, &mut out)?;
    drop(out);
    if diff.paths.is_empty() && !name_only {
        note_omissions(launcher, &printed.runs, ignored)?;
        for run in &printed.runs {
            let report = launcher.show(Some(run))?;
            if let Some(check) = report.work.check.as_ref().filter(|check| !check.passed) {
                let (label, check) = (report.label(), summary::check_line(check));
                output::note(&format!("subjail: on {label}, the check {check}"));
            }
        }
    }
    Ok(u8::from(exit_code && printed.has_changes))
}

/// Tells on stderr what `runs` did that a diff does not show and an apply does not write.
pub(super) fn note_omissions(
    launcher: &Launcher,
    runs: &[String],
    has_ignored: bool,
) -> Result<()> {
    for run in runs {
        let mut work = launcher.show(Some(run))?.work;
        work.ignored = if has_ignored { 0 } else { work.ignored };
        summary::omissions(&work).for_each(|line| output::note(&line));
    }
    Ok(())
}
