//! An admitted policy and this host, turned into a plan for the shim.

pub(crate) mod credentials;
mod environment;
mod folders;
mod git_identity;
mod home;
mod known_homes;
mod mounts;
mod programs;
mod system;
mod toolchains;

pub(crate) use folders::wanted;
pub(crate) use system::foundation;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use subjail_policy::{Mode, PathSet};
use subjail_shim::{Access, Grant, Place, Plan, Step, Stream};

use crate::admission::Admitted;
use crate::changes::Root;
use crate::codex::Furnishing;
use crate::launcher::Local;
use crate::repository::Repository;
use crate::{Request, Result};
use mounts::Mounts;
use toolchains::Toolchains;

/// subjail's own folder, at the same place in every jail and every mode.
pub(crate) const OWN_FOLDER: &str = "/.subjail";
/// Where a jail reaches its launcher.
pub(crate) const SOCKET: &str = "/.subjail/socket";
const PROGRAM_FOLDER: &str = "/.subjail/bin";
const AGENT_FOLDER: &str = "/.subjail/codex";

/// What a jail has of the user's files. Its children are planned from this, and never from the
/// files themselves, which it may have changed.
pub(crate) struct Layout {
    pub roots: Vec<Root>,
    /// Single files that `--read` grants.
    pub files: PathSet,
    pub writable: PathSet,
    pub repository: Option<Repository>,
    pub redacted: Vec<(PathBuf, Vec<u8>)>,
    pub toolchains: Arc<Toolchains>,
}

impl Layout {
    pub fn new(
        local: &Local,
        request: &Request,
        admitted: &Admitted,
        roots: Vec<Root>,
        files: PathSet,
    ) -> Self {
        let toolchains = match &local.enclosure {
            _ if admitted.policy.mode == Mode::Full => Arc::default(),
            Some(jail) if jail.policy.mode < Mode::Full => jail.layout.toolchains.clone(),
            _ => Arc::new(Toolchains::find(&local.host, request, admitted)),
        };
        let (repository, redacted) = (admitted.repository.clone(), admitted.redacted.clone());
        Self { roots, files, writable: admitted.writable.clone(), repository, redacted, toolchains }
    }

    /// What the jail can read whatever its policy lists.
    pub fn ambient(&self) -> impl Iterator<Item = &Path> {
        let tools = [&self.toolchains.private, &self.toolchains.folders, &self.toolchains.files];
        let system = system::FOLDERS.iter().chain(system::TEMPORARY).map(Path::new);
        system.chain(tools.into_iter().flat_map(PathSet::iter))
    }
}

/// All that a plan is made from.
pub(crate) struct Ingredients<'a> {
    pub local: &'a Local,
    pub request: &'a Request,
    pub admitted: &'a Admitted,
    pub layout: &'a Layout,
    pub furnishing: &'a Furnishing,
    pub network: Option<subjail_shim::network::Plan>,
    pub streams: [Stream; 3],
    pub cgroup: Option<PathBuf>,
    /// A folder on disk that goes with the run.
    pub spare: PathBuf,
}

impl Ingredients<'_> {
    pub fn into_plan(self) -> Result<Plan> {
        let Self { local, request, admitted, layout, furnishing, .. } = self;
        let (policy, host) = (&admitted.policy, &*local.host);
        let mut hidden = policy.hide.clone();
        hidden.extend(&layout.toolchains.secrets);
        if policy.mode < Mode::Full {
            let is_amid_the_system = |path: &&Path| {
                system::covers(path)
                    && !layout.toolchains.private.covers(path)
                    && !policy.readable().covers(path)
            };
            hidden.extend(
                admitted.credentials.iter().chain([host.store.root()]).filter(is_amid_the_system),
            );
            // A skill may be a link to a whole checkout.
            for folder in furnishing.shown.iter().filter(|folder| !policy.readable().covers(folder))
            {
                hidden.extend(credentials::inside(folder).into_iter().chain([folder.join(".git")]));
            }
        }
        let mut mounts = Mounts::new(hidden, layout.redacted.clone());
        system::stand_on_foundation(&mut mounts, policy.mode < Mode::Full);

        let mut visible = policy.readable();
        if policy.mode == Mode::Full {
            visible.insert("/".into());
        } else {
            let filled = layout
                .roots
                .iter()
                .map(|root| &root.path)
                .collect::<PathSet>()
                .intersection(&visible);
            home::add(&mut mounts, &host.home, &layout.toolchains, &filled, &self.spare)?;
            layout
                .files
                .iter()
                .for_each(|file| mounts.bind(Place::host(file), file, Access::ReadOnly));
        }
        folders::add(&mut mounts, &layout.roots, &visible, &layout.writable, &policy.protect);
        let is_visible = |path: &Path| {
            visible.covers(path)
                || system::covers(path) && !layout.toolchains.private.covers(path)
                || layout.toolchains.folders.covers(path)
                || layout.toolchains.files.covers(path)
        };
        add_own_folder(&mut mounts, host.supply.binary()?, furnishing, &is_visible);

        let added = admitted.variables.iter().chain(&furnishing.variables);
        Ok(Plan {
            grants: std::mem::take(&mut mounts.grants),
            steps: mounts.into_steps(),
            // Past the limit, so that filling it ends the run for `memory` and not with a full disk.
            tmpfs_bytes: policy
                .limits
                .memory_bytes
                .map_or(0, |limit| (limit.min(1 << 60) / 8 * 9) + (1 << 20)),
            listener: SOCKET.into(),
            network: self.network.unwrap_or_default(),
            cgroup: self.cgroup.map(Into::into),
            command: furnishing.command.as_ref().unwrap_or(&request.command).clone(),
            environment: environment::build(request, policy, &host.home, added),
            cwd: policy.workspace.clone().into(),
            streams: self.streams,
            max_processes: policy.limits.processes,
            max_open_files: host.max_open_files,
            timeout: policy.limits.timeout_ms.map(Duration::from_millis),
        })
    }
}

/// The `subjail` binary, for nested use, and whatever an agent needs.
fn add_own_folder(
    mounts: &mut Mounts,
    binary: &Path,
    furnishing: &Furnishing,
    is_visible: &dyn Fn(&Path) -> bool,
) {
    let program = Path::new(PROGRAM_FOLDER).join("subjail");
    mounts.add(Step::Folder { at: Place::jail(OWN_FOLDER), mode: 0o755 });
    mounts.grant(OWN_FOLDER, Grant::Connect);
    // An upgrade may have removed it from under a launcher that lives on.
    if binary.exists() {
        mounts.bind(Place::host(binary), &program, Access::ReadOnly);
        if !is_visible(binary) {
            mounts.link(binary, &program);
        }
    }
    if !furnishing.files.is_empty() {
        mounts.private_folder(AGENT_FOLDER.as_ref());
    }
    for (path, content) in &furnishing.files {
        mounts.add(Step::File { at: Place::jail(path), content: content.clone() });
    }
    for (folder, at) in &furnishing.kept {
        mounts.bind(Place::host(folder), at, Access::Unchanged);
    }
    for (link, target) in &furnishing.links {
        mounts.link(link, target);
    }
    let missing: PathSet = furnishing.shown.iter().filter(|path| !is_visible(path)).collect();
    let moved = furnishing.shown_at.iter().map(|(path, at)| (&**path, &**at));
    for (path, at) in missing.iter().map(|path| (path, path)).chain(moved) {
        if path.is_dir() {
            mounts.overlay(path, vec![Place::host(path)], None, Place::jail(at));
        } else {
            mounts.bind(Place::host(path), at, Access::ReadOnly);
        }
    }
    for codex in &furnishing.stand_ins {
        mounts.add(Step::Shadow { from: Place::host(binary), at: Place::jail(codex) });
    }
}
