//! The mounts that give a jail its view, as a plan for the shim.

mod etc;
mod extras;
mod folders;
mod home;
mod mounts;
mod ssh;
mod system;
mod through;

pub use extras::{Instructions, JailExtras};
pub use folders::wanted;
pub use system::foundation;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use subjail_base::error::Context;
use subjail_base::{Result, threads};
use subjail_changes::name::Name;
use subjail_changes::{Root, RootSpec, Staging};
use subjail_policy::{Mode, PathSet};
use subjail_shim::{Access, Grant, Place, Plan, Step, Stream};

use crate::admission::Admitted;
use crate::caller::Caller;
use crate::host::Host;
use crate::pool::Home;
use crate::settings::UserSettings;
use crate::view::{
    Ecosystems, Layout, Search, SecretFiles, Surroundings, Toolchains, environment, find_toolchains,
};
use crate::{Request, credentials, own_folder};
use mounts::Mounts;

/// Finds what the jail sees around its granted folders, while those are searched for what it must
/// not see. Only a launch by the user looks for toolchains. A nested jail gets those of its parent,
/// so that nothing the parent wrote has a say.
pub(crate) fn survey(
    caller: &Caller,
    request: &Request,
    admitted: &mut Admitted,
) -> Result<Surroundings> {
    let known = match caller.parent.as_ref().map(|jail| &jail.layout.surroundings) {
        _ if admitted.policy.mode == Mode::Full => Some(Surroundings::WholeHost),
        Some(confined @ Surroundings::Confined(_)) => Some(confined.clone()),
        _ => None,
    };
    if let Some(known) = known {
        return admitted.hide_what_is_there(caller, &request.cwd).map(|()| known);
    }
    let (policy, repository) = (admitted.policy.clone(), admitted.repository.clone());
    let (spellings, credentials) = (admitted.spellings.clone(), admitted.credentials.clone());
    let search = || {
        find_toolchains(Search {
            host: &caller.host,
            request,
            policy: &policy,
            repository: repository.as_ref(),
            spellings: &spellings,
            credentials: &credentials,
            ecosystems: &Ecosystems::with(&UserSettings::load(&caller.host)?.toolchains),
        })
    };
    let (hidden, found) =
        threads::join(|| admitted.hide_what_is_there(caller, &request.cwd), search)?;
    let (mut toolchains, notices) = hidden.and(found)?;
    admitted.hide_in_toolchains(caller, &mut toolchains);
    admitted.notices.extend(notices);
    Ok(Surroundings::Confined(Arc::new(toolchains)))
}

/// A plan in the making. Its home comes first, since that needs no staging.
pub(crate) struct Draft<'a> {
    host: &'a Host,
    request: &'a Request,
    admitted: &'a Admitted,
    extras: &'a JailExtras,
    surroundings: Surroundings,
    mounts: Mounts,
}

impl<'a> Draft<'a> {
    pub fn new(
        host: &'a Host,
        request: &'a Request,
        admitted: &'a Admitted,
        surroundings: Surroundings,
        extras: &'a JailExtras,
    ) -> Self {
        let mut hidden = admitted.policy.hide.clone();
        if let Some(toolchains) = surroundings.toolchains() {
            hidden.extend(secrets(host, admitted, toolchains, extras));
        }
        let mut mounts = Mounts::new(hidden, admitted.redacted.clone());
        system::stand_on_foundation(&mut mounts, &surroundings);
        Self { host, request, admitted, extras, surroundings, mounts }
    }

    /// `run` is a folder on disk that goes with the run.
    pub fn home(&mut self, wanted: &[RootSpec], run: &Path) -> Result<Home> {
        let policy = &self.admitted.policy;
        let Some(toolchains) = self.surroundings.toolchains() else { return Ok(Home::default()) };
        let roots: PathSet = wanted.iter().map(|root| &root.path).collect();
        let (filled, spare) = (roots.intersection(&policy.readable()), run.join("private"));
        home::plan(&mut self.mounts, &self.host.home, toolchains, &filled, &spare)
    }

    pub fn allow_throwaway_writes(&self, staging: &mut Staging, run: &Path) -> Result<()> {
        let Admitted { policy, writable, files, .. } = self.admitted;
        let Some(toolchains) = self.surroundings.toolchains() else { return Ok(()) };
        let outputs = |project: &Path| toolchains.ecosystems.outputs_in(project);
        let allowed =
            staging.allow_throwaway_writes(run, policy, writable, files.as_deref(), &outputs);
        allowed.cannot("create the run's scratch")
    }

    pub fn layout(&self, roots: Vec<Root>, files: PathSet) -> Layout {
        Layout {
            roots,
            files,
            writable: self.admitted.writable.clone(),
            repository: self.admitted.repository.clone(),
            redacted: self.admitted.redacted.clone(),
            secrets: SecretFiles { named: self.admitted.named.clone(), ..SecretFiles::default() },
            surroundings: self.surroundings.clone(),
        }
    }

    /// `marked` are the files that the run starts with conflict markers in.
    pub fn finish(
        self,
        binary: &Path,
        layout: &Layout,
        marked: &[Name],
        network: Option<subjail_shim::network::Plan>,
        streams: [Stream; 3],
        cgroup: Option<PathBuf>,
    ) -> Result<Plan> {
        let Self { host, request, admitted, extras, mut mounts, .. } = self;
        let policy = &admitted.policy;
        let mut visible = policy.readable();
        if matches!(layout.surroundings, Surroundings::WholeHost) {
            visible.insert("/".into());
        } else {
            for file in layout.files.iter() {
                mounts.bind(Place::host(file), file, Access::ReadOnly);
            }
        }
        folders::add(&mut mounts, &layout.roots, &visible, &layout.writable, &admitted.read_only);
        let is_visible = |path: &Path| visible.covers(path) || layout.surroundings.shows(path);
        add_own_folder(&mut mounts, binary, extras, &is_visible);
        for Instructions { path, text, on_conflicts } in &extras.instructions {
            let content = (text.clone() + &on_conflicts(marked)).into();
            mounts.add(Step::File { at: Place::jail(path), content });
        }

        let added = admitted.variables.iter().chain(&extras.variables);
        Ok(Plan {
            grants: std::mem::take(&mut mounts.grants),
            steps: mounts.into_steps(),
            // Past the limit, so that filling it ends the run for `memory` and not with a full disk.
            tmpfs_bytes: policy
                .limits
                .memory_bytes
                .map_or(0, |limit| (limit.min(1 << 60) / 8 * 9) + (1 << 20)),
            listener: own_folder::SOCKET.into(),
            network: network.unwrap_or_default(),
            cgroup: cgroup.map(Into::into),
            command: extras.command.as_ref().unwrap_or(&request.command).clone(),
            environment: environment::build(
                request,
                policy,
                layout.surroundings.toolchains(),
                &host.home,
                added,
            ),
            cwd: policy.workspace.clone().into(),
            umask: request.umask,
            streams,
            max_processes: policy.limits.processes,
            max_open_files: host.max_open_files,
            timeout: policy.limits.timeout_ms.map(Duration::from_millis),
        })
    }
}

/// The credentials that would show in a confined jail outside its granted folders.
fn secrets(
    host: &Host,
    admitted: &Admitted,
    toolchains: &Toolchains,
    extras: &JailExtras,
) -> Vec<PathBuf> {
    let granted = admitted.policy.readable();
    let is_amid_the_system = |path: &&Path| toolchains.is_system(path) && !granted.covers(path);
    let known = admitted.credentials.iter().chain([host.store.root()]);
    let mut secrets = toolchains.secrets.clone();
    secrets.extend(known.filter(is_amid_the_system).map(Path::to_owned));
    // A skill may be a link to a whole checkout.
    for folder in extras.shown.iter().filter(|folder| !granted.covers(folder)) {
        secrets.extend(credentials::inside(folder).into_iter().chain([folder.join(".git")]));
    }
    secrets
}

/// The `subjail` binary, for nested use, and whatever an agent needs.
fn add_own_folder(
    mounts: &mut Mounts,
    binary: &Path,
    extras: &JailExtras,
    is_visible: &dyn Fn(&Path) -> bool,
) {
    let program = Path::new(own_folder::SUBJAIL);
    mounts.add(Step::Folder { at: Place::jail(own_folder::TOP), mode: 0o755 });
    mounts.grant(own_folder::TOP, Grant::Connect);
    // An upgrade may have removed it from under a launcher that lives on.
    if binary.exists() {
        mounts.bind(Place::host(binary), program, Access::ReadOnly);
        if !is_visible(binary) {
            mounts.link(binary, program);
        }
    }
    for folder in &extras.private {
        mounts.private_folder(folder);
    }
    for (path, content) in &extras.files {
        mounts.add(Step::File { at: Place::jail(path), content: content.clone() });
    }
    for (file, at) in &extras.copied {
        mounts.add(Step::Copy { from: Place::host(file), at: Place::jail(at) });
    }
    for (folder, at) in &extras.kept {
        mounts.bind(Place::host(folder), at, Access::Unchanged);
    }
    for (link, target) in &extras.links {
        mounts.link(link, target);
    }
    let missing: PathSet = extras.shown.iter().filter(|path| !is_visible(path)).collect();
    let moved = extras.shown_at.iter().map(|(path, at)| (&**path, &**at));
    for (path, at) in missing.iter().map(|path| (path, path)).chain(moved) {
        if path.is_dir() {
            mounts.overlay(path, vec![Place::host(path)], None, Place::jail(at));
        } else {
            mounts.bind(Place::host(path), at, Access::ReadOnly);
        }
    }
    if let Some((path, content)) = &extras.added_to_etc {
        etc::add_file(mounts, path, content.clone());
    }
    for (path, content) in &extras.replaced {
        mounts.replace_system_file(path, content.clone());
    }
    for program in &extras.stand_ins {
        mounts.add(Step::Shadow { from: Place::host(binary), at: Place::jail(program) });
    }
}
