//! Empty databases for each child, made once for each Codex binary.
//!
//! In a new home, Codex spends a third of a short turn on creating its databases and running every
//! migration. So it does that once, in a jail with no task, none of the user's settings and no
//! model, and each child starts from a copy. Nothing that a child writes reaches another session.
//!
//! Codex also indexes a resumed conversation there. A long session keeps its copy, so that each
//! turn indexes only what is new.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use subjail_base::Outcome;
use subjail_launcher::adapter::Launch;
use subjail_launcher::caller::Caller;
use subjail_launcher::plan::JailExtras;
use subjail_launcher::store::KEPT_FOR;
use subjail_launcher::{Request, Span, Switch};
use subjail_policy::Mode;

use super::{bundle, settings};
use crate::kind::Kind;

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_TRIES: usize = 4;

/// A file's name and content.
type Named = (OsString, Vec<u8>);

/// Gives a jail the files that Codex starts with. Without them it is only slower.
pub(super) fn add(
    launch: &Launch,
    binary: &Path,
    cache: Option<&Path>,
    extras: &mut JailExtras,
) -> io::Result<()> {
    let (set, folder) = (empty_set(launch, binary)?, settings::databases_folder());
    let Some(cache) = cache else {
        let copies = files_in(&set)?.map(|file| (file.path(), folder.join(file.file_name())));
        extras.copied.extend(copies);
        return Ok(());
    };
    // It is named after the binary too, since an older Codex may not read a newer one's.
    let own = cache.join(set.file_name().unwrap_or_default());
    if !own.exists() {
        launch.caller.host.store.delete(cache);
        fs::create_dir_all(cache)?;
        save(&read_all(&set)?, cache, &own)?;
    }
    extras.kept.push((own, folder));
    Ok(())
}

fn empty_set(launch: &Launch, binary: &Path) -> io::Result<PathBuf> {
    let shelf = launch.caller.host.store.root().join("codex");
    let about = binary.metadata()?;
    let set = shelf.join(format!("{}-{}-{}", about.ino(), about.size(), about.ctime()));
    if !set.exists() {
        fs::create_dir_all(&shelf)?;
        let turn = File::open(&shelf)?;
        turn.lock()?;
        let made = if set.exists() {
            Ok(())
        } else {
            make(launch, binary).and_then(|files| save(&files, &shelf, &set))
        };
        // Closing is not enough while a process that is being started still has a copy.
        turn.unlock().and(made)?;
    }
    Ok(set)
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
fn make(launch: &Launch, binary: &Path) -> io::Result<Vec<Named>> {
    // Codex does not wait for its databases to close as it exits, and they close fastest in memory.
    let (workspace, draft) = (tempfile::tempdir()?, tempfile::tempdir_in("/dev/shm")?);
    let mut files = Vec::new();
    for _ in 0..MAX_TRIES {
        let report = idle_server(workspace.path())
            .and_then(|request| {
                let policy = Caller { host: launch.caller.host.clone(), parent: None }
                    .policy_for(&request)?;
                let none = toml::Table::new();
                let config = settings::for_child(none.clone(), &none, &policy, launch.gateway_url)?;
                let mut extras = JailExtras {
                    private: vec![Kind::Codex.folder()],
                    files: vec![(
                        Kind::Codex.home().join("config.toml"),
                        config.to_string().into(),
                    )],
                    kept: vec![(draft.path().to_owned(), settings::databases_folder())],
                    replaced: super::requirements::system_files(),
                    ..JailExtras::default()
                };
                bundle::show(binary, &mut extras);
                settings::run_codex(binary, request.command.clone(), &mut extras);
                (launch.run_helper)(request, extras)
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

/// With nothing on its stdin, the server creates its databases and exits.
fn idle_server(workspace: &Path) -> subjail_base::Result<Request> {
    let mut request = Request::new(["app-server"])?;
    request.options.sandbox = Some(Mode::ReadOnly);
    request.options.net = Some(Switch::Off);
    request.options.timeout = Some(Span(TIMEOUT));
    request.options.max_depth = Some(0);
    request.throwaway = true;
    request.cwd = workspace.to_owned();
    request.environment.clear();
    Ok(request)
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
