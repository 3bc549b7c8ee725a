//! The operating system as a jail sees it: programs and their settings, fresh devices, and no more.

use std::ffi::OsStr;
use std::fs::Metadata;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use subjail_base::mount_table::has_mounts_beneath;
use subjail_shim::{Access, Grant, Network, Place, Step};

use super::mounts::Mounts;
use super::{ssh, through};
use crate::probe::names_in;
use crate::view::Surroundings;
use crate::view::system::{FOLDERS, OPT, TEMPORARY};

const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

const LINKS: &[(&str, &str)] = &[
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/var/run", "../run"),
];

/// Where root's secrets are looked for when a mount cannot take root's rights away.
const SEARCHED_FOR_SECRETS: &[&str] = &[
    "/etc",
    "/usr/etc",
    "/usr/local/etc",
    "/usr/local/var",
    "/usr/local/ssl",
    "/var/lib/ca-certificates",
];

const USUAL_IN_USR_LOCAL: &[&str] = &[
    "bin", "etc", "games", "include", "lib", "lib64", "libexec", "man", "sbin", "share", "src",
    "ssl",
];

/// What uid 0 may read in `/proc` without any capability, and others may not.
const ROOTS_PROC_FILES: &[&str] = &[
    "kpagecgroup",
    "kpagecount",
    "kpageflags",
    "pagetypeinfo",
    "slabinfo",
    "timer_list",
    "vmallocinfo",
    "tty/driver",
];

/// What every jail of this kind starts from, and the trees of mounts that it refers to.
pub fn foundation(network: Network) -> (Vec<Step>, Vec<OwnedFd>) {
    let mut mounts = Mounts::for_foundation();
    match network {
        Network::Own => add_system(&mut mounts),
        Network::Hosts => add_whole_host(&mut mounts),
    }
    let trees = std::mem::take(&mut mounts.descriptors);
    (mounts.into_steps(), trees)
}

/// Tells `mounts`, which go on top of the foundation, what that holds and allows.
pub(super) fn stand_on_foundation(mounts: &mut Mounts, surroundings: &Surroundings) {
    if matches!(surroundings, Surroundings::WholeHost) {
        mounts.mirrored.insert("/".into());
        return mounts.grant("/", Grant::Everything);
    }
    mounts.mirrored.extend(FOLDERS);
    TEMPORARY.iter().for_each(|folder| mounts.grant(folder, Grant::Everything));
    mounts.grant("/dev", Grant::WriteExisting);
    mounts.grant("/proc", Grant::WriteExisting);
}

fn add_system(mounts: &mut Mounts) {
    let is_root = rustix::process::geteuid().is_root();
    for folder in FOLDERS.iter().map(Path::new) {
        match folder.symlink_metadata() {
            Ok(found) if found.is_symlink() => {
                mounts.link(folder, folder.read_link().unwrap_or_default())
            }
            Ok(found) if !is_behind_a_link(folder) => {
                add_folder(mounts, folder, is_root && found.uid() == 0);
            }
            _ => {}
        }
    }
    if let Some(tree) = is_root.then(|| without_roots_rights(OPT.as_ref())).flatten() {
        mounts.attach(tree, mapped(OPT.as_ref()));
    }
    for device in DEVICES {
        mounts.bind(Place::host(device), device.as_ref(), Access::Device);
    }
    for (link, target) in LINKS {
        mounts.link(link.as_ref(), target);
    }
    mounts.add(Step::Terminals(Place::jail("/dev/pts")));
    for folder in TEMPORARY {
        mounts.add(Step::Folder { at: Place::jail(folder), mode: 0o1777 });
    }
    // Root owns the host-wide switches in /proc, and needs no capability to throw them.
    let access = if is_root { Access::ReadOnly } else { Access::Unchanged };
    mounts.add(Step::Proc { to: Place::jail("/proc"), access });
    for file in ROOTS_PROC_FILES.iter().filter(|_| is_root) {
        mounts.add(Step::Cover(Place::jail(Path::new("/proc").join(file))));
    }
    add_account(mounts);
    ssh::copy_included_files(mounts);
    keep_path_in_login_shells(mounts);
    for (path, content) in subjail_net::resolver_files() {
        mounts.replace_system_file(path.as_ref(), content);
    }
}

fn is_behind_a_link(folder: &Path) -> bool {
    folder.ancestors().skip(1).filter(|above| above.parent().is_some()).any(Path::is_symlink)
}

fn add_folder(mounts: &mut Mounts, folder: &Path, is_owner: bool) {
    let tree = is_owner.then(|| without_roots_rights(folder));
    if matches!(tree, Some(None)) {
        let searched = SEARCHED_FOR_SECRETS.iter().map(Path::new);
        let secrets = searched.filter(|inner| inner.starts_with(folder)).flat_map(closed_to_others);
        secrets.for_each(|secret| mounts.cover(&secret));
    }
    let is_mapped = tree.flatten().map(|tree| mounts.attach(tree, mapped(folder))).is_some();
    let source = |path: &Path| if is_mapped { mapped(path) } else { Place::host(path) };
    mounts.bind(source(folder), folder, Access::ReadOnly);
    // A service that was installed by hand keeps its sockets in a folder of its own here.
    let local = Path::new("/usr/local");
    let is_unusual = |name: &OsStr, kind| {
        kind != FileType::Symlink && !USUAL_IN_USR_LOCAL.iter().any(|usual| name == *usual)
    };
    if local.starts_with(folder) && !local.is_symlink() && !names_in(local, is_unusual).is_empty() {
        through::show_read_only(mounts, local, &source);
    }
}

/// Where the foundation keeps a system path as others see it, if the user is root.
fn mapped(path: &Path) -> Place {
    Place::staging_tmpfs(Path::new("mapped").join(path.strip_prefix("/").unwrap_or(path)))
}

fn without_roots_rights(folder: &Path) -> Option<OwnedFd> {
    let failed = |cause: &_| {
        log::debug!("cannot map the owners of `{}`, so it is searched: {cause}", folder.display());
    };
    subjail_shim::as_seen_by_others(folder).inspect_err(failed).ok()
}

/// Shows `paths` under `/opt`, with no more rights than other users have.
pub(super) fn add_opt(mounts: &mut Mounts, paths: &[&Path]) {
    let opt = Path::new(OPT);
    let is_root = !paths.is_empty() && rustix::process::geteuid().is_root();
    // The foundation has made the same attempt.
    let is_mapped = is_root && without_roots_rights(opt).is_some();
    if is_root && !is_mapped {
        mounts.hide(paths.iter().copied().flat_map(closed_to_others));
    }
    let source = |path: &Path| if is_mapped { mapped(path) } else { Place::host(path) };
    if paths.len() > 1 && !is_root && !has_mounts_beneath(opt) {
        let view = mounts.new_staging_place();
        mounts.overlay(opt, vec![source(opt)], None, view.clone());
        return through::bind_parts(mounts, (opt, &view), paths.iter().copied(), Access::ReadOnly);
    }
    let is_reachable = |path: &&&Path| !is_root || path.ancestors().all(is_open_to_others);
    paths
        .iter()
        .filter(is_reachable)
        .for_each(|path| through::show_read_only(mounts, path, &source));
}

fn is_open_to_others(path: &Path) -> bool {
    let needed = |found: &Metadata| if found.is_dir() { 0o005 } else { 0o004 };
    path.symlink_metadata().is_ok_and(|found| found.mode() & needed(&found) == needed(&found))
}

fn closed_to_others(top: &Path) -> Vec<PathBuf> {
    let (mut closed, mut folders) = (Vec::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            if !is_open_to_others(&entry.path()) {
                closed.push(entry.path());
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            }
        }
    }
    closed
}

/// An account from a directory service cannot be looked up in the jail, and git and ssh need one.
fn add_account(mounts: &mut Mounts) {
    let uid = rustix::process::geteuid().as_raw().to_string();
    let Ok(accounts) = std::fs::read_to_string("/etc/passwd") else { return };
    if accounts.lines().any(|line| line.split(':').nth(2) == Some(&uid)) {
        return;
    }
    let field = |name, default: &str| {
        std::env::var(name)
            .ok()
            .filter(|value| !value.contains([':', '\n']))
            .unwrap_or(default.into())
    };
    let (name, home, shell) =
        (field("USER", "user"), field("HOME", "/"), field("SHELL", "/bin/sh"));
    let gid = rustix::process::getegid().as_raw();
    let accounts = format!("{}\n{name}:x:{uid}:{gid}::{home}:{shell}\n", accounts.trim_end());
    mounts.replace_system_file("/etc/passwd".as_ref(), accounts.into_bytes());
}

/// Many systems reset `PATH` in `/etc/profile` and leave it to the user's `~/.profile` to add their
/// toolchains again. A jail lacks that file, so its login shells keep the `PATH` that they inherit.
fn keep_path_in_login_shells(mounts: &mut Mounts) {
    const BEFORE: &[u8] = b"subjail_path=$PATH\n";
    const AFTER: &[u8] =
        b"\n[ \"$PATH\" = \"$subjail_path\" ] || PATH=$subjail_path:$PATH\nunset subjail_path\n";
    let profile = Path::new("/etc/profile");
    if profile.metadata().is_ok_and(|found| found.mode() & 0o004 != 0)
        && let Ok(script) = std::fs::read(profile)
    {
        mounts.replace_system_file(profile, [BEFORE, &script, AFTER].concat());
    }
}

/// Under `full`, the host's own root. It is bound entry by entry to leave room for subjail's folder.
fn add_whole_host(mounts: &mut Mounts) {
    for entry in Path::new("/").read_dir().into_iter().flatten().flatten() {
        let path = entry.path();
        match path.read_link() {
            Ok(target) => mounts.link(&path, target),
            Err(_) if path == Path::new("/proc") => {}
            Err(_) => mounts.bind(Place::host(&path), &path, Access::Unchanged),
        }
    }
    mounts.add(Step::Proc { to: Place::jail("/proc"), access: Access::Unchanged });
}
