//! Narrows a request by the `.subjail.toml` files from the repository's top down to the workspace.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use subjail_base::Result;
use subjail_changes::repository::Repository;
use subjail_policy::{Limits, Mode, Network, Policy};

use super::entry::Scope;
use super::restrictions::{self, Idle};
use super::workspace::Resolver;
use crate::caller::Caller;
use crate::settings::{PROJECT_FILE, load_project};
use crate::{Options, Request, Switch};

/// What the files ask for that is not in the policy yet.
#[derive(Default)]
pub(super) struct Project {
    /// They lower the admitted ones, so that they never raise a default.
    pub limits: Limits,
    pub snapshot: bool,
}

pub(super) fn narrow(
    caller: &Caller,
    request: &Request,
    repository: Option<&Repository>,
    policy: &mut Policy,
    notices: &mut Vec<String>,
    idle: &mut Vec<Idle>,
) -> Result<Project> {
    let workspace = policy.workspace.clone();
    let top = repository.map_or(&workspace, |repository| &repository.top);
    let mut asked = Project::default();
    for folder in workspace.ancestors().take_while(|folder| folder.starts_with(top)) {
        let path = folder.join(PROJECT_FILE);
        if let Some(project) = load_project(&path, open(caller, request, &path))? {
            let mut lowered = |what| notices.push(format!("`{}` {what}", path.display()));
            lower(&project, policy, &mut lowered);
            let resolver = &Resolver { caller, base: folder };
            let scope = Scope { resolver, starts: vec![folder], folders: vec![folder] };
            let in_file = |text: &str| format!("`{}`: {text}", path.display());
            let found =
                restrictions::add(&scope, &project, true, policy).map_err(|mut error| {
                    error.message = in_file(&error.message);
                    error
                })?;
            // A jail cannot see what the file hid from it, and its own launch gave the notices.
            let found = found.into_iter().filter(|_| caller.parent.is_none());
            idle.extend(found.map(|it| Idle { notice: in_file(&it.notice), ..it }));
            asked.limits = asked.limits.min(project.limits());
            asked.snapshot |= project.snapshot;
        }
    }
    Ok(asked)
}

/// An error quotes the file, so a symlink must not lead to one that the caller may not read.
fn open(caller: &Caller, request: &Request, path: &Path) -> io::Result<File> {
    let file = caller.open_file(path)?;
    let real = std::fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    let is_readable = request.every_ceiling(|ceiling| ceiling.can_read(&real));
    if is_readable { Ok(file) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

fn lower(project: &Options, policy: &mut Policy, lowered: &mut dyn FnMut(String)) {
    let is_offline = project.net == Some(Switch::Off);
    let highest = if is_offline { Mode::WorkspaceWrite } else { Mode::Full };
    let highest = project.sandbox.map_or(highest, |mode| mode.min(highest));
    if policy.mode > highest {
        lowered(format!("lowers the mode from `{}` to `{highest}`", policy.mode));
        policy.mode = highest;
    }
    if is_offline && std::mem::take(&mut policy.network) != Network::default() {
        lowered("turns the network off".into());
    }
}
