//! Where people keep credentials outside their projects.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use subjail_base::secrets::{self, FileKind};
use subjail_policy::PathSet;

use crate::host::Host;
use crate::probe::{Probe, names_in};

/// Where a version manager keeps its installations, and where `npm config set --global` or
/// `pip config --site` puts a login in each.
const IN_EACH_VERSION: &[(&str, &str)] = &[
    ("versions/node", "etc/npmrc"),
    ("installs/node", "etc/npmrc"),
    ("installs/nodejs", "etc/npmrc"),
    ("tools/image/node", "etc/npmrc"),
    ("node-versions", "installation/etc/npmrc"),
    ("versions", "pip.conf"),
    ("installs/python", "pip.conf"),
];

/// The user's credential files and folders that exist, with symlinks resolved.
#[derive(Default)]
pub struct Credentials {
    pub all: PathSet,
    /// No workspace may lie in one.
    closed: PathSet,
    /// Agents keep worktrees beneath their own folders, so only the top of those is closed.
    agent_homes: Vec<PathBuf>,
}

impl Credentials {
    pub fn find(host: &Host) -> Self {
        let [closed, mut agent_homes, others] =
            existing(&host.home, ["closed in home", "agent home", "in home"]);
        let closed = PathSet::from(closed);
        let moved = secrets::listed("agent home variable").filter_map(std::env::var_os);
        agent_homes.extend(moved.filter_map(|folder| real(std::path::absolute(folder).ok()?)));
        let mut all = closed.clone();
        all.extend(agent_homes.iter().chain(&others));
        let [in_config_home] = existing(&host.config_home(), ["in config home"]);
        all.extend(in_config_home);
        for login in secrets::listed("in agent home") {
            all.extend(agent_homes.iter().filter_map(|home| real(home.join(login))));
        }
        Self { all, closed, agent_homes }
    }

    /// An agent's home also holds skills and sessions, which `--read` of it may be meant for.
    pub fn hold_only_secrets(&self, path: &Path) -> bool {
        self.all.covers(path) && !self.agent_homes.iter().any(|home| path.starts_with(home))
    }

    pub fn forbid_working_in(&self, folder: &Path) -> bool {
        self.closed.covers(folder) || self.agent_homes.iter().any(|home| home == folder)
    }
}

/// The paths of each of the table's `sections` that exist in `folder`. Listing it once is cheaper
/// than looking for each.
fn existing<const N: usize>(folder: &Path, sections: [&str; N]) -> [Vec<PathBuf>; N] {
    let names = names_in(folder, |_, _| true);
    let is_unlistable = names.is_empty() && folder.exists();
    let may_exist = |path: &&str| {
        let first = path.split('/').next().unwrap_or_default();
        is_unlistable || names.iter().any(|name| name == first)
    };
    sections.map(|section| {
        let paths = secrets::listed(section).filter(may_exist);
        paths.filter_map(|path| real(folder.join(path))).collect()
    })
}

/// `path` with its symlinks resolved, if it exists. Nearly every path is missing or has no symlink,
/// and one system call settles those.
fn real(path: PathBuf) -> Option<PathBuf> {
    match openat2(
        CWD,
        &path,
        OFlags::PATH | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::NO_SYMLINKS,
    ) {
        Ok(_) if !path.components().any(|part| part == Component::ParentDir) => Some(path),
        Err(Errno::NOENT) => None,
        _ => path.canonicalize().ok(),
    }
}

/// The credential files at the top of `folder`, and in the versions that it manages.
pub fn inside(folder: &Path) -> Vec<PathBuf> {
    find_in(&Probe::default(), folder)
}

pub fn find_in(probe: &Probe, folder: &Path) -> Vec<PathBuf> {
    static ALSO_SECRET: LazyLock<Vec<&str>> =
        LazyLock::new(|| secrets::listed("in toolchain").collect());
    let is_secret = |name: &OsStr| {
        // A cache has hundreds of folders that are named for two digits of a hash.
        ALSO_SECRET.iter().any(|secret| name == *secret)
            || name.len() > 2
                && secrets::file_kind(&folder.join(name), false) == Some(FileKind::Secret)
    };
    let versions_in = |name: &OsStr| {
        let leads_through = |path: &str| path.split('/').next().is_some_and(|first| name == first);
        IN_EACH_VERSION.iter().filter(|(versions, _)| leads_through(versions)).collect::<Vec<_>>()
    };
    let mut found = Vec::new();
    for name in probe.names(folder, |name, _| is_secret(name) || !versions_in(name).is_empty()) {
        found.extend(is_secret(&name).then(|| folder.join(&name)));
        for (versions, file) in versions_in(&name) {
            let versions = folder.join(versions);
            let files = names_in(&versions, |_, _| true).into_iter();
            let files = files.map(|version| versions.join(version).join(file));
            found.extend(files.filter(|file| file.is_file()));
        }
    }
    found
}
