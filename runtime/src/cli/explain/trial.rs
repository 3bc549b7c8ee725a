//! Looks at one path from inside a throwaway jail.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::{Report, Result};
use subjail_launcher::{Options, Request, Stdio};
use subjail_policy::Mode;

use crate::Launcher;
use crate::cli::output;

pub(super) const SUBCOMMAND: &str = "inspect-path";

#[derive(clap::Args)]
pub(in crate::cli) struct Args {
    path: PathBuf,
    /// Write for real, since only that shows what Landlock and an overlay allow
    #[arg(long)]
    write: bool,
}

/// What a jail has at a path.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Sight {
    pub exists: bool,
    pub is_readable: bool,
    /// For a path that is not there, whether it can be made.
    pub is_writable: bool,
    /// Whether a write failed because an overlay cannot copy another user's file.
    pub is_foreign: bool,
    /// Whether it lies in the jail's own tmpfs.
    pub is_own: bool,
    pub size: u64,
}

pub(super) fn look(launcher: &Launcher, options: &Options, path: &Path) -> Result<(Sight, Report)> {
    let program = Path::new(subjail_launcher::own_folder::SUBJAIL);
    let mut request =
        Request::new([program.as_os_str(), OsStr::new(SUBCOMMAND), path.as_os_str()])?;
    request.options = Options { publish: Vec::new(), ..options.clone() };
    request.throwaway = true;
    // Under `full` a write would reach the host.
    if launcher.preview(&request)?.mode < Mode::Full {
        request.command.push("--write".into());
    }
    let (answer, stdout) = std::io::pipe().cannot("create a pipe")?;
    let report =
        launcher.run(request, Stdio { stdout: Some(stdout.into()), ..Stdio::default() })?;
    let sight = serde_json::from_reader(answer)
        .map_err(|_| format!("it ended with status {}", report.exit_status()))
        .cannot("look inside a trial jail")
        .map_err(|error| error.hint("leave out the limits, and any `--hide` of a system folder"))?;
    Ok((sight, report))
}

/// The half that runs inside.
pub(super) fn inspect(Args { path, write }: &Args) -> Result<u8> {
    let found = path.metadata().ok();
    let nearest = path.ancestors().find_map(|above| Some((above, above.metadata().ok()?)));
    let root = Path::new("/").metadata().cannot("look at `/`")?;
    let mut sight = Sight {
        exists: found.is_some(),
        is_readable: access(path, Access::READ_OK).is_ok(),
        size: found.map_or(0, |found| found.len()),
        ..Sight::default()
    };
    if let Some((nearest, entry)) = nearest {
        sight.is_own = entry.dev() == root.dev();
        let written = match write {
            true if entry.is_dir() => tempfile::tempfile_in(nearest).map(drop),
            true if entry.is_file() => File::options().write(true).open(nearest).map(drop),
            _ => access(nearest, Access::WRITE_OK).map_err(Into::into),
        };
        sight.is_writable = written.is_ok();
        sight.is_foreign =
            written.is_err_and(|error| Errno::from_io_error(&error) == Some(Errno::OVERFLOW));
    }
    output::print_json(&sight).map(|()| 0)
}
