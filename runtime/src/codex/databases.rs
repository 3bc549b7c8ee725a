//! Empty databases for each child, made once for each Codex binary.
//!
//! In a new home, Codex spends a third of a short turn on creating its databases and running every
//! migration. So it does that once, in a jail with no task, none of the user's settings and no
//! model, and each child starts from a copy. Nothing that a child writes comes back.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use subjail_policy::Mode;

use super::{Agent, FOLDER};
use crate::launcher::Local;
use crate::review::KEPT_FOR;
use crate::{Options, Outcome, Request, Span, Stdio, Switch};

const TIMEOUT: Duration = Duration::from_secs(20);

/// Where a jail's Codex keeps its databases. It watches its home, and wakes at each write there.
pub(super) fn folder() -> PathBuf {
    Path::new(FOLDER).join("databases")
}

/// The files that `binary` starts with, by their paths in a jail. Without them it is only slower.
pub(super) fn empty(local: &Local, binary: &Path) -> io::Result<Vec<(PathBuf, Vec<u8>)>> {
    let shelf = local.host.store.root().join("codex");
    let about = binary.metadata()?;
    let set = shelf.join(format!("{}-{}-{}", about.ino(), about.size(), about.ctime()));
    if !set.exists() {
        fs::create_dir_all(&shelf)?;
        let turn = File::open(&shelf)?;
        turn.lock()?;
        let made = if set.exists() { Ok(()) } else { make(local, &shelf, &set) };
        // Closing is not enough while a process that is being started still has a copy.
        turn.unlock().and(made)?;
    }
    let read = |file: fs::DirEntry| Ok((folder().join(file.file_name()), fs::read(file.path())?));
    files_in(&set)?.map(read).collect()
}

/// A Codex that cannot make its databases this way gets an empty set, and is not asked again.
fn make(local: &Local, shelf: &Path, set: &Path) -> io::Result<()> {
    remove_old_sets(shelf)?;
    let draft = tempfile::Builder::new().prefix("draft-").tempdir_in(shelf)?;
    let workspace = tempfile::tempdir()?;
    let user = Local { host: local.host.clone(), enclosure: None };
    let report = idle_server(workspace.path(), draft.path())
        .and_then(|request| user.start(request, Stdio::default(), &|| true)?.wait())
        .map_err(io::Error::other)?;
    if report.succeeded() {
        files_in(draft.path())?.try_for_each(|file| File::open(file.path())?.sync_all())?;
        fs::rename(draft.path(), set)
    } else if report.outcome == Some(Outcome::Exited) {
        fs::create_dir(set)
    } else {
        Err(io::ErrorKind::Interrupted.into())
    }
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

fn files_in(folder: &Path) -> io::Result<impl Iterator<Item = fs::DirEntry>> {
    let is_file = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_file());
    Ok(fs::read_dir(folder)?.flatten().filter(is_file))
}
