//! Resolves a request's paths as its caller sees them, and refuses those that no jail may have.

use std::path::{Path, PathBuf};

use subjail_base::paths::{expand_home, link_and_target, resolve_existing};
use subjail_base::{Error, Result};
use subjail_changes::repository::Repository;
use subjail_policy::{Mode, PathSet};

use super::error::BadFolder;
use crate::caller::Caller;
use crate::credentials::Credentials;

/// Every jail has its own of these.
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/dev", crate::own_folder::TOP];

pub(super) struct Resolver<'a> {
    pub caller: &'a Caller,
    /// Where relative paths start.
    pub base: &'a Path,
}

impl Resolver<'_> {
    pub fn absolute(&self, path: &Path) -> PathBuf {
        Path::new("/").join(self.base).join(expand_home(path, &self.caller.host.home))
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.caller.resolve(path).is_ok()
    }

    pub fn real(&self, path: &Path) -> PathBuf {
        resolve_existing(path, |path| self.caller.resolve(path))
    }

    pub fn link_and_target(&self, path: &Path) -> Vec<PathBuf> {
        link_and_target(path, |path| self.caller.resolve(path))
    }

    pub fn existing(&self, role: &str, path: &Path) -> Result<PathBuf> {
        let shown = path.display();
        let resolved = self.caller.resolve(&self.absolute(path)).map_err(|cause| {
            match &self.caller.parent {
                Some(jail) => Error::refused(
                    format!("{role} `{shown}` is outside what {} can see: {cause}", jail.holder()),
                    "check the path, or give that jail `--read` for it too",
                ),
                None => Error::bad_input(
                    format!("cannot find {role} `{shown}`: {cause}"),
                    "check the path, or create it first",
                ),
            }
        })?;
        if resolved.to_str().is_none() {
            return Err(Error::bad_input(
                format!("{role} `{shown}` has a name that is not UTF-8"),
                "rename it",
            ));
        }
        Ok(resolved)
    }

    pub fn workspace(&self, named: Option<&Path>, credentials: &Credentials) -> Result<PathBuf> {
        let workspace = self.folder("the workspace", named.unwrap_or(self.base))?;
        if credentials.forbid_working_in(&workspace) {
            return Err(BadFolder::HoldsCredentials(workspace).into());
        }
        Ok(workspace)
    }

    pub fn granted(&self, flag: &str, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
        paths.iter().map(|path| self.shareable(flag, path)).collect()
    }

    /// The `--write` folders. Saved ones wait for a writable mode; on the command line they need it.
    pub fn staged(&self, mode: Mode, paths: &[PathBuf], flags: &[PathBuf]) -> Result<PathSet> {
        match flags.first() {
            _ if mode.is_writable() => {
                paths.iter().map(|path| self.folder("--write", path)).collect()
            }
            None => Ok(PathSet::default()),
            Some(path) => Err(Error::bad_input(
                format!("`--write {}` needs a writable mode", path.display()),
                "add `-w`, or use `--read`",
            )),
        }
    }

    /// The same caller, with relative paths starting at `base`.
    pub fn within<'b>(&'b self, base: &'b Path) -> Resolver<'b> {
        Resolver { caller: self.caller, base }
    }

    fn folder(&self, role: &str, path: &Path) -> Result<PathBuf> {
        let resolved = self.shareable(role, path)?;
        self.caller.open_folder(&resolved).map(|_| resolved).map_err(|cause| {
            Error::bad_input(
                format!("cannot open {role} `{}`: {cause}", path.display()),
                "name a folder that you can read",
            )
        })
    }

    fn shareable(&self, role: &str, path: &Path) -> Result<PathBuf> {
        let resolved = self.existing(role, path)?;
        let is_kernels = KERNEL_FOLDERS.iter().any(|folder| resolved.starts_with(folder));
        let (role, path) = (role.to_owned(), resolved);
        if self.caller.host.home.starts_with(&path) {
            Err(BadFolder::HoldsHome { role, path }.into())
        } else if path.starts_with(self.caller.host.store.root()) {
            Err(BadFolder::InStore { role, path }.into())
        } else if is_kernels && !path.starts_with("/dev/shm") {
            Err(BadFolder::OfKernel { role, path }.into())
        } else {
            Ok(path)
        }
    }
}

/// A jail's `.git` is whatever the child made it, so a nested run keeps its parent's repository.
pub(super) fn repository_of(
    caller: &Caller,
    workspace: &Path,
    credentials: &Credentials,
    notices: &mut Vec<String>,
) -> Option<Repository> {
    let repository = match &caller.parent {
        Some(jail) if !jail.sees_the_hosts(workspace) => jail
            .layout
            .repository
            .clone()
            .filter(|repository| workspace.starts_with(&repository.top)),
        _ => Repository::discover(workspace),
    };
    let pointer = workspace.join(".git");
    if repository.is_none()
        && caller.parent.is_none()
        && pointer.symlink_metadata().is_ok_and(|it| !it.is_dir())
    {
        notices.push("`.git` leads to the repository of another working tree, so git will not work; `--read` on that folder shows it".into());
    }
    // A repository of dotfiles would bring every program's settings and keys with it.
    let host = &caller.host;
    let holds_settings = |top: &Path| {
        let personal =
            [host.config_home(), host.home.join(".local/share"), host.home.join(".cache")];
        personal.iter().any(|folder| folder.starts_with(top)) || credentials.forbid_working_in(top)
    };
    repository.filter(|repository| repository.top == workspace || !holds_settings(&repository.top))
}
