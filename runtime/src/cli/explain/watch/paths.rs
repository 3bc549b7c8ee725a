//! Sorts out, on the host, which of a command's failed paths were the jail's doing.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use subjail_base::paths::resolve_existing;

use super::event::Event;
use super::finding::{Finding, Flag, Kind, path_flag};
use super::grants::Grants;

const CREDENTIAL: &str = "it may hold a credential";
/// The jail has its own of the first three. The C library tries the others for every user's name.
const NEVER_NEEDED: &[&str] =
    &["/proc", "/dev", "/sys", "/run/nscd", "/run/systemd", "/var/cache/nscd", "/var/lib/sss"];
/// A jail has these whole, so what it lacks there is hidden on purpose.
const SYSTEM: &[&str] = &["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64"];

/// `named` are the words that the command was given or printed.
pub(super) fn find(events: &[Event], grants: &Grants, named: &HashSet<&str>) -> Vec<Finding> {
    let made: HashSet<_> = events
        .iter()
        .filter_map(|it| if let Event::Made(path) = it { Some(path) } else { None })
        .collect();
    let (mut findings, mut lacked) = (Vec::new(), BTreeMap::new());
    for event in events {
        match event {
            Event::Unreadable(path) | Event::Unwritable(path) if made.contains(path) => {}
            Event::Unreadable(path) => {
                let is_named = named.contains(&*path.to_string_lossy());
                for path in [Some(path.clone()), interpreter(path, grants)].into_iter().flatten() {
                    match unreadable(&path, grants) {
                        Some(Ok((real, way))) => {
                            lacked.entry(real).or_insert((way, false)).1 |= is_named
                        }
                        Some(Err(finding)) => findings.push(finding),
                        None => {}
                    }
                }
            }
            Event::Unwritable(path) => findings.extend(unwritable(path, grants)),
            Event::Foreign(path) => {
                findings.push(Finding::allowed_by(
                    Kind::Write,
                    path.display(),
                    vec!["--snapshot".into()],
                ));
            }
            Event::Socket(path) => findings.extend(socket(path)),
            _ => {}
        }
    }
    // A folder that was only passed on the way to something deeper is not needed whole.
    let deeper: HashSet<_> = lacked.keys().flat_map(|path| path.ancestors().skip(1)).collect();
    let needed: Vec<_> =
        lacked.iter().filter(|(path, _)| !deeper.contains(path.as_path())).collect();
    let tops: BTreeSet<_> = needed.iter().map(|(path, _)| grants.top_for(path)).collect();
    let tops = grants.merge(tops);
    findings.extend(needed.into_iter().map(|(path, (link, is_named))| {
        let top = tops.iter().find(|top| path.starts_with(top)).unwrap_or(path);
        let flag = path_flag("--read", link.as_ref().unwrap_or(top));
        let is_optional = grants.is_setting(path) && !is_named;
        Finding { is_optional, ..Finding::allowed_by(Kind::Path, path.display(), flag) }
    }));
    findings
}

/// The resolved path to show and, if the jail lacks a symlink on the way there, that link.
fn unreadable(path: &Path, grants: &Grants) -> Option<Result<(PathBuf, Option<PathBuf>), Finding>> {
    let real = path.canonicalize().ok().filter(|real| access(real, Access::READ_OK).is_ok())?;
    let is_file_or_folder = real.is_file() || real.is_dir();
    if !is_file_or_folder || is_under(&real, NEVER_NEEDED) || grants.is_broad(&real) {
        return None;
    }
    let refused = |why| Some(Err(Finding::not_offered(Kind::Path, real.display(), why)));
    if grants.is_secret(&real) || grants.is_secret(path) {
        return refused(CREDENTIAL);
    }
    if grants.policy.hides(&real, real.is_dir()) {
        return refused("it is hidden");
    }
    let is_shown = |path: &Path| grants.policy.can_read(path) || is_under(path, SYSTEM);
    let is_lacking_link = |above: &&Path| {
        let place = above.parent().and_then(|folder| folder.canonicalize().ok());
        above.is_symlink()
            && place.is_some_and(|folder| !is_shown(&folder) && folder != Path::new("/"))
    };
    // Granting a link shows all that it leads to. If that is too much, the path as spelt will do.
    let link = path.ancestors().find(is_lacking_link).map(|link| match link.canonicalize() {
        Ok(target) if !grants.is_broad(&target) => link.to_owned(),
        _ => path.to_owned(),
    });
    // Where the jail does see the host's files, the command has removed this one itself.
    (link.is_some() || !is_shown(&real)).then_some(Ok((real, link)))
}

/// A script that is there cannot be run either if the program in its `#!` line is not.
fn interpreter(script: &Path, grants: &Grants) -> Option<PathBuf> {
    let is_script =
        script.is_file() && access(script, Access::EXEC_OK).is_ok() && !grants.is_secret(script);
    let file = is_script.then(|| std::fs::File::open(script).ok())??;
    let line = BufReader::new(file.take(512)).lines().next()?.ok()?;
    Some(line.strip_prefix("#!")?.split_whitespace().next()?.into())
}

fn unwritable(path: &Path, grants: &Grants) -> Option<Finding> {
    let (policy, real) = (grants.policy, resolve_existing(path, Path::canonicalize));
    let existing = real.ancestors().find(|above| above.exists())?;
    // Python does without its compiled files.
    let is_cache = real.iter().any(|name| name == "__pycache__");
    // In a jail, the workspace may be read-only for this process too, and a child can still get a scratch.
    let is_closed = access(existing, Access::WRITE_OK).is_err_and(|errno| {
        errno != rustix::io::Errno::ROFS || !real.starts_with(&policy.workspace)
    });
    if is_cache || is_under(&real, NEVER_NEEDED) || is_closed {
        return None;
    }
    let refused = |why| Some(Finding::not_offered(Kind::Write, real.display(), why));
    let allowed = |flag| Some(Finding::allowed_by(Kind::Write, real.display(), flag));
    if policy.protects(&real, false) || policy.hides(&real, false) {
        return refused("it is protected or hidden");
    }
    if real.starts_with(&policy.workspace) {
        return match () {
            _ if policy.scratch => None,
            _ if !policy.mode.is_writable() => allowed(Flag::from(["-w".into()])),
            _ if !policy.can_write(&real) => allowed(path_flag("--only", existing)),
            _ => None,
        };
    }
    // A write into a folder that the host lacks too would have failed there as well.
    let folder = if existing.is_dir() && existing == real { existing } else { real.parent()? };
    if policy.can_write(&real) || !folder.is_dir() {
        return None;
    }
    let is_own = folder.metadata().is_ok_and(|it| it.uid() == rustix::process::geteuid().as_raw());
    match () {
        () if grants.is_secret(folder) || grants.is_secret(&real) => refused(CREDENTIAL),
        () if grants.is_broad(folder) || !is_own => refused("its folder is too broad to stage"),
        () => allowed(path_flag("--write", folder))
            .map(|finding| Finding { is_optional: grants.is_setting(&real), ..finding }),
    }
}

fn socket(path: &Path) -> Option<Finding> {
    let real = path.canonicalize().ok().filter(|real| !is_under(real, NEVER_NEEDED))?;
    let why = "only `-s full` reaches the host's sockets";
    let is_socket = real.metadata().ok()?.file_type().is_socket();
    is_socket.then(|| Finding::not_offered(Kind::Socket, real.display(), why))
}

fn is_under(path: &Path, folders: &[&str]) -> bool {
    folders.iter().any(|folder| path.starts_with(folder))
}
