//! Empty databases for each child, made once for each Codex binary.
//!
//! In a new home, Codex spends a third of a short turn on creating its databases and running every
//! migration. So it does that once, in a jail with no task, none of the user's settings and no
//! model, and each child starts from a copy. Nothing that a child writes comes back.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use subjail_policy::Mode;

use super::{Agent, FOLDER};
use crate::caller::Local;
use crate::review::KEPT_FOR;
use crate::{Options, Outcome, Request, Span, Stdio, Switch};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_TRIES: usize = 4;

/// A file's name and content.
type Named = (OsString, Vec<u8>);

/// Where a jail's Codex keeps its databases. It watches its home, and wakes at each write there.
pub(super) fn folder() -> PathBuf {
    Path::new(FOLDER).join("databases")
}

/// The files that `binary` starts with, each with its path in a jail. Without them it is only slower.
pub(super) fn empty(local: &Local, binary: &Path) -> io::Result<Vec<(PathBuf, PathBuf)>> {
    let shelf = local.host.store.root().join("codex");
    let about = binary.metadata()?;
    let set = shelf.join(format!("{}-{}-{}", about.ino(), about.size(), about.ctime()));
    if !set.exists() {
        fs::create_dir_all(&shelf)?;
        let turn = File::open(&shelf)?;
        turn.lock()?;
        let made = if set.exists() {
            Ok(())
        } else {
            make(local).and_then(|files| save(&files, &shelf, &set))
        };
        // Closing is not enough while a process that is being started still has a copy.
        turn.unlock().and(made)?;
    }
    Ok(files_in(&set)?.map(|file| (file.path(), folder().join(file.file_name()))).collect())
}

fn save(files: &[Named], shelf: &Path, set: &Path) -> io::Result<()> {
    remove_old_sets(shelf)?;
    let draft = tempfile::Builder::new().prefix("draft-").tempdir_in(shelf)?;
    for (name, content) in files {
        let mut file = File::create(draft.path().join(name))?;
        file.write_all(content).and_then(|()| file.sync_all())?;
    }
    fs::rename(draft.path(), set)
}

/// A Codex that cannot make its databases this way gets none, and is not asked again.
fn make(local: &Local) -> io::Result<Vec<Named>> {
    // Codex does not wait for its databases to close as it exits, and they close fastest in memory.
    let (workspace, draft) = (tempfile::tempdir()?, tempfile::tempdir_in("/dev/shm")?);
    let user = Local { host: local.host.clone(), enclosure: None };
    let mut files = Vec::new();
    for _ in 0..MAX_TRIES {
        let report = idle_server(workspace.path(), draft.path())
            .and_then(|request| {
                user.prepare(request, Stdio::default(), None, &|| true)?.launch()?.wait()
            })
            .map_err(io::Error::other)?;
        match (report.outcome, report.exit_code) {
            (Some(Outcome::Exited), Some(0)) => files = read_all(draft.path())?,
            (Some(Outcome::Exited), _) => return Ok(Vec::new()),
            _ => return Err(io::ErrorKind::Interrupted.into()),
        }
        // One that was left open works too, but each child would have to replay its log.
        if !files.iter().any(|(name, _)| name.as_encoded_bytes().ends_with(b"-wal")) {
            break;
        }
    }
    Ok(files)
}

/// With nothing on its stdin, the server creates its databases in `draft` and exits.
fn idle_server(workspace: &Path, draft: &Path) -> crate::Result<Request> {
    Ok(Request {
        agent: Some(Agent { makes_databases_in: Some(draft.to_owned()), ..Agent::default() }),
        options: Options {
            sandbox: Some(Mode::ReadOnly),
            net: Some(Switch::Off),
            timeout: Some(Span(TIMEOUT)),
            ..Options::default()
        },
        throwaway: true,
        cwd: workspace.to_owned(),
        environment: Vec::new(),
        ..Request::new(["app-server"])?
    })
}

/// Each upgrade of Codex leaves a set behind, and so does a launcher that was killed.
fn remove_old_sets(shelf: &Path) -> io::Result<()> {
    for entry in fs::read_dir(shelf)?.flatten() {
        let age = entry.metadata()?.modified()?.elapsed().unwrap_or_default();
        if age > KEPT_FOR || entry.file_name().as_encoded_bytes().starts_with(b"draft-") {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}

fn read_all(folder: &Path) -> io::Result<Vec<Named>> {
    files_in(folder)?.map(|file| Ok((file.file_name(), fs::read(file.path())?))).collect()
}

fn files_in(folder: &Path) -> io::Result<impl Iterator<Item = fs::DirEntry>> {
    let is_file = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_file());
    Ok(fs::read_dir(folder)?.flatten().filter(is_file))
}
