//! `subjail diff`.

use std::path::PathBuf;

use subjail_base::Result;
use subjail_launcher::review::Diff;

use super::pager::PagedOutput;
use crate::Launcher;

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    /// Names, ids or the starts of ids [default: this folder's latest run with changes]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
    /// A line for each file, in place of the patch
    #[arg(long)]
    stat: bool,
    /// Include paths that ignore rules match
    #[arg(long)]
    ignored: bool,
    /// Only these files and folders
    #[arg(last = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub(super) fn run(launcher: &Launcher, args: Args) -> Result<u8> {
    let Args { runs, stat, ignored, paths } = args;
    let mut out = PagedOutput::for_patch();
    let diff = Diff { runs, paths, ignored, stat, readable: out.is_terminal() };
    launcher.diff(&diff, &mut out)?;
    Ok(0)
}
