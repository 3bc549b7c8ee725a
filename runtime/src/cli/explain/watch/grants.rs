//! Which folder to grant for a path that a command lacked, and what is never offered.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use subjail_base::{Result, secrets};
use subjail_launcher::Credentials;
use subjail_launcher::host::Host;
use subjail_policy::{PathSet, Policy};

/// A folder with one of these is the top of a project, unless a repository lies around it.
const MANIFESTS: &[&str] = &[
    "Cargo.toml",
    "package.json",
    "pyproject.toml",
    "setup.py",
    "go.mod",
    "pom.xml",
    "build.gradle",
    "build.gradle.kts",
    "Gemfile",
    "composer.json",
    "pyvenv.cfg",
    "conda-meta",
];
/// Folders of the home that hold many unrelated things.
const BROAD_IN_HOME: &[&str] = &[
    ".config",
    ".cache",
    ".local",
    ".local/share",
    ".local/state",
    ".local/lib",
    ".local/bin",
    ".var",
    ".var/app",
    "bin",
    "snap",
    "Desktop",
    "Documents",
    "Downloads",
];
const BROAD: &[&str] = &["/var/lib", "/var/tmp", "/var/cache", "/run/user"];
/// People export tokens in these, and type them into these.
const SHELL_FILES: &[&str] = &[".bash", ".zsh", ".zprofile", ".zlogin", ".profile"];
/// This many folders side by side are granted through the one above them.
const SIBLINGS: usize = 3;

pub(super) struct Grants<'a> {
    pub policy: &'a Policy,
    pub home: PathBuf,
    /// The user's credentials, and the store. A jail sees neither.
    closed: PathSet,
}

impl<'a> Grants<'a> {
    pub fn new(policy: &'a Policy, is_nested: bool) -> Result<Self> {
        if is_nested {
            let home = std::env::home_dir().unwrap_or_default();
            return Ok(Self { policy, home, closed: PathSet::default() });
        }
        let host = Host::discover()?;
        let mut closed = Credentials::find(&host).all;
        closed.extend([host.store.root()]);
        Ok(Self { policy, home: host.home, closed })
    }

    /// Whether `path` is a credential, or named like one.
    pub fn is_secret(&self, path: &Path) -> bool {
        let in_secret_folder = path.ancestors().skip(1).any(secrets::is_secret_folder);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_shell_file = path.parent() == Some(&self.home)
            && (SHELL_FILES.iter().any(|start| name.starts_with(start))
                || name.ends_with("history"));
        self.closed.covers(path)
            || is_shell_file
            || secrets::is_secret_folder(path)
            || secrets::file_kind(path, in_secret_folder).is_some()
    }

    /// Whether `folder` holds far more than any one command needs.
    pub fn is_broad(&self, folder: &Path) -> bool {
        let in_home = folder.strip_prefix(&self.home).ok();
        self.home.starts_with(folder)
            || in_home.is_some_and(|rest| BROAD_IN_HOME.iter().any(|broad| rest == *broad))
            || BROAD.iter().any(|broad| folder == *broad)
            || folder.parent().is_some_and(|above| above == "/run/user")
            || folder.components().count() <= 2 && folder.is_dir()
    }

    /// Whether `path` lies under a dot-name of the home, where programs look for optional settings.
    pub fn is_setting(&self, path: &Path) -> bool {
        let rest = path.strip_prefix(&self.home);
        rest.is_ok_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b"."))
    }

    /// What to show so that a command finds the resolved `path`, and whatever else goes with it.
    pub fn top_for(&self, path: &Path) -> PathBuf {
        let is_narrow = |above: &&Path| !self.is_broad(above) && !self.is_secret(above);
        let folders: Vec<_> =
            path.ancestors().take_while(is_narrow).filter(|it| it.is_dir()).collect();
        let is_project = |folder: &&&Path| {
            !folder.ancestors().any(secrets::is_package_folder)
                && MANIFESTS.iter().any(|name| folder.join(name).exists())
        };
        let repository = folders.iter().find(|folder| folder.join(".git").exists());
        let packages = || folders.iter().rfind(|folder| secrets::is_package_folder(folder));
        // A program finds its libraries beside its `bin`.
        let nearest = || match folders[..] {
            [bin, ref prefix, ..] if bin.ends_with("bin") => Some(prefix),
            _ => folders.first(),
        };
        let top = repository
            .or_else(|| folders.iter().find(is_project))
            .or_else(packages)
            .or_else(nearest);
        top.map_or(path, |top| top).to_owned()
    }

    /// The fewest folders that cover `tops`.
    pub fn merge(&self, mut tops: BTreeSet<PathBuf>) -> BTreeSet<PathBuf> {
        loop {
            let all = tops.clone();
            tops.retain(|top| !top.ancestors().skip(1).any(|above| all.contains(above)));
            let mut families = BTreeMap::<PathBuf, usize>::new();
            for top in tops.iter().filter(|top| !top.join(".git").exists()) {
                *families.entry(top.parent().unwrap_or(top).to_owned()).or_default() += 1;
            }
            families.retain(|above, count| {
                *count >= SIBLINGS && !self.is_broad(above) && !self.is_secret(above)
            });
            if families.is_empty() {
                return tops;
            }
            tops.extend(families.into_keys());
        }
    }
}
