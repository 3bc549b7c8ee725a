//! From a request as people write it to an admitted policy: saved settings, resolved paths, the
//! lattice, and then a search of the granted folders for what must stay hidden.

mod entry;
mod error;
mod hidden;
mod project;
mod restrictions;
mod saved;
mod search;
mod secrets;
mod walk;
mod watch;
mod workspace;

pub use error::BadFolder;
pub(crate) use watch::Watch;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use subjail_base::{Error, Result};
use subjail_changes::list::FileList;
use subjail_changes::repository::Repository;
use subjail_policy::{self as lattice, Ceiling, Limits, Mode, Network, PathSet, Patterns, Policy};

use crate::caller::Caller;
use crate::credentials::Credentials;
use crate::store::{Claim, Lock, Patience};
use crate::view::Named;
use crate::{Options, Request, Switch};
use entry::Scope;
use workspace::Resolver;

const AGENT_TIMEOUT_MS: u64 = 30 * 60 * 1000;

/// A policy that the lattice has granted, and what else was learnt on the way.
pub struct Admitted {
    pub policy: Policy,
    /// What the jail may change, staged: the policy's paths, and the git folder that serves them.
    pub writable: PathSet,
    /// The parts of `writable` that are mounted read-only.
    pub read_only: PathSet,
    /// The repository around the workspace, if the jail may see it.
    pub repository: Option<Repository>,
    /// The host's files in that repository, or else in the workspace. A nested jail has no list.
    pub files: Option<Arc<FileList>>,
    /// Keeps applies out of those files from the listing until the base is made.
    _reading: Option<Lock>,
    /// Settings files, and what the jail sees in their place.
    pub redacted: Vec<(PathBuf, Vec<u8>)>,
    /// What is hidden or redacted by default, so that `--read` shows it.
    pub secrets: PathSet,
    /// The secrets that `--read` shows. `None` under `full`, which shows them all.
    pub named: Option<Named>,
    /// Granted paths as the caller wrote them. The symlinks on the way must work in the jail too.
    pub spellings: Vec<PathBuf>,
    /// The user's credential files and folders, wherever they are.
    pub credentials: PathSet,
    /// What `--env` adds.
    pub variables: Vec<(OsString, OsString)>,
    pub notices: Vec<String>,
    /// The restrictions that may have matched nothing.
    idle: Vec<restrictions::Idle>,
    /// Whether the request or a saved setting asks for a private copy.
    pub snapshot: bool,
}

/// The result is not ready for a jail before its `hide_what_is_there`.
pub fn admit(caller: &Caller, request: &Request) -> Result<Admitted> {
    let (options, saved) = saved::with_saved_settings(caller, request)?;
    let resolver = Resolver { caller, base: &request.cwd };
    let credentials = Credentials::find(&caller.host);
    let workspace = resolver.workspace(options.cd.as_deref(), &credentials)?;
    let mut notices = Vec::new();
    let repository = workspace::repository_of(caller, &workspace, &credentials, &mut notices);
    let named_reads = resolver.granted("--read", &options.read)?;
    let (env, variables) = variables(caller, request, &options)?;

    let mode = options.mode().unwrap_or_default();
    if request.options.scratch && mode.is_writable() {
        return Err(Error::bad_input(
            format!("`--scratch` is for the mode `read-only`, not `{mode}`"),
            "drop one of the two; `-w --discard` also throws a run's changes away",
        ));
    }
    let mut asked = Policy {
        mode,
        scratch: options.scratch && !mode.is_writable(),
        read: named_reads.iter().collect(),
        write: resolver.staged(mode, &options.write, &request.options.write)?,
        only: None,
        protect: PathSet::default(),
        hide: PathSet::default(),
        patterns: Patterns::default(),
        env,
        agents: options
            .allow_agent
            .iter()
            .chain(request.agent.as_ref().map(|it| &it.kind))
            .cloned()
            .collect(),
        network: network(&options, &request.options)?,
        limits: options.limits(),
        workspace,
    };
    let (workspace, mut folders) = (asked.workspace.clone(), asked.readable());
    folders.extend(repository.as_ref().map(|repository| &repository.top));
    // With `-C`, a relative path may be meant from the workspace or from where the caller is.
    let mut starts = vec![&*workspace, &request.cwd];
    starts.dedup();
    let scope = Scope { resolver: &resolver, starts, folders: folders.iter().collect() };
    let mut idle = restrictions::add(&scope, &options, false, &mut asked)?;
    idle.retain(|idle| !saved.is_for_any_project(&idle.entry));
    let project =
        project::narrow(caller, request, repository.as_ref(), &mut asked, &mut notices, &mut idle)?;

    let mut ceilings = caller.parent.iter().map(|jail| jail.ceiling()).collect::<Vec<_>>();
    ceilings.extend(
        request
            .ceilings
            .iter()
            .chain(&request.checked)
            .map(|(holder, policy)| Ceiling::policy(holder, policy.clone())),
    );
    for &mode in &options.parent {
        ceilings.push(Ceiling::volunteered(
            mode,
            &resolver.existing("the current directory", ".".as_ref())?,
        ));
    }
    let default_limits = saved.limits.or(default_limits(caller, request));
    let (mut policy, repository) =
        admit_with_repository(lattice::Request { asked, default_limits }, repository, &ceilings)?;
    policy.limits = policy.limits.min(project.limits);

    let spelt = options.read.iter().chain(&options.write).chain(&options.cd);
    let spellings = spelt.map(|path| resolver.absolute(path)).collect();
    let mut writable = policy.writable();
    if policy.mode.is_writable() && policy.only.is_none() {
        let git = repository.iter().map(|repository| &repository.common_dir);
        writable.extend(git.filter(|git| may_commit_to(caller, request, git)));
    }
    let _reading = lock_for_base(caller, request, &policy, repository.as_ref())?;
    Ok(Admitted {
        _reading,
        snapshot: request.snapshot || options.snapshot || project.snapshot,
        policy,
        writable,
        read_only: PathSet::default(),
        repository,
        files: None,
        redacted: Vec::new(),
        secrets: PathSet::default(),
        named: Some(Named::new(&named_reads, &credentials)),
        spellings,
        credentials: credentials.all,
        variables,
        notices,
        idle,
    })
}

/// A base that was listed or copied during an apply would hold a part of it.
fn lock_for_base(
    caller: &Caller,
    request: &Request,
    policy: &Policy,
    repository: Option<&Repository>,
) -> Result<Option<Lock>> {
    let is_staged = policy.mode.is_writable() || policy.scratch;
    if caller.parent.is_some() || !is_staged && request.agent.is_none() && !request.wrap {
        return Ok(None);
    }
    let top = repository.map_or(&policy.workspace, |repository| &repository.top);
    let claims = policy.write.iter().chain([&**top]).map(|it| Claim::Read(None, it.into()));
    caller.host.store.lock(&claims.collect::<Vec<_>>(), Patience::Endless).map(Some)
}

fn may_commit_to(caller: &Caller, request: &Request, git: &Path) -> bool {
    request.every_ceiling(|ceiling| ceiling.can_write(git))
        && caller
            .parent
            .as_ref()
            .is_none_or(|jail| jail.sees_the_hosts(git) || jail.layout.writable.covers(git))
}

/// The repository comes with the workspace, unless a ceiling leaves it out.
fn admit_with_repository(
    request: lattice::Request,
    repository: Option<Repository>,
    ceilings: &[Ceiling],
) -> Result<(Policy, Option<Repository>)> {
    if let Some(repository) = repository {
        let mut wider = request.clone();
        let folders = [repository.top.clone(), repository.common_dir.clone()]
            .into_iter()
            .chain(repository.borrowed_folders());
        wider
            .asked
            .read
            .extend(folders.filter(|folder| !folder.starts_with(&request.asked.workspace)));
        if let Ok(policy) = lattice::admit(&wider, ceilings) {
            return Ok((policy, Some(repository)));
        }
    }
    Ok((lattice::admit(&request, ceilings)?, None))
}

fn default_limits(caller: &Caller, request: &Request) -> Limits {
    let machine = rustix::system::sysinfo();
    let disk = rustix::fs::statvfs(caller.host.store.root()).ok();
    let is_agent = request.agent.is_some();
    Limits {
        timeout_ms: request.agent.as_ref().filter(|it| !it.is_attended).map(|_| AGENT_TIMEOUT_MS),
        memory_bytes: Some(machine.totalram * u64::from(machine.mem_unit) / 4 * 3),
        processes: Some(4096),
        disk_bytes: disk.map(|disk| disk.f_bavail * disk.f_frsize / 4 * 3),
        max_depth: Some(u64::from(!is_agent)),
        max_children: Some(6),
        ..Limits::default()
    }
}

fn network(options: &Options, flags: &Options) -> Result<Network> {
    if options.mode() == Some(Mode::Full) && flags.net == Some(Switch::Off) {
        return Err(Error::bad_input(
            "`--net off` cannot hold in the mode `full`, which has your network",
            "use `-w` for a jail with no network",
        ));
    }
    if options.mode() == Some(Mode::Full) && !flags.secret.is_empty() {
        return Err(Error::bad_input(
            "`--secret` cannot keep a token from the mode `full`, which has your variables",
            "use `-w`",
        ));
    }
    // For one port of the host, a flag outranks a saved setting.
    let ports = options.publish.iter().map(|port| (port.host.get(), port.jail.get()));
    let published: std::collections::BTreeMap<_, _> = ports.collect();
    if let Some(port) = flags
        .publish
        .iter()
        .find(|it| published.get(&it.host.get()).is_some_and(|&to| to != it.jail.get()))
    {
        return Err(Error::bad_input(
            format!("port {} of the host is published twice", port.host),
            "give each port of the jail its own on the host, as in `--publish 8080:3000`",
        ));
    }
    if options.mode() == Some(Mode::Full) && flags.publish.iter().any(|it| it.host != it.jail) {
        return Err(Error::bad_input(
            "`--publish` cannot map a port in the mode `full`, which has your network",
            "use `-w` for a jail with ports of its own",
        ));
    }
    let mut network = Network {
        on: options.net == Some(Switch::On),
        hosts: BTreeSet::new(),
        host_ports: options.host_port.iter().map(|port| port.get()).collect(),
        publish: published.keys().copied().collect(),
        publish_to: published.into_iter().filter(|(host, jail)| host != jail).collect(),
        web_search: options.web_search,
        secrets: BTreeSet::new(),
    };
    for grant in &options.allow_host {
        network.hosts.extend(subjail_net::parse_grant(grant)?);
    }
    for grant in &options.secret {
        network.grant_secret(subjail_net::parse_secret(grant)?);
    }
    Ok(network)
}

type Variables = (BTreeSet<String>, Vec<(OsString, OsString)>);

/// The names that count as grants, and the values. What a jail supplies itself is no grant.
fn variables(caller: &Caller, request: &Request, options: &Options) -> Result<Variables> {
    let (mut granted, mut values) = Variables::default();
    for entry in &options.env {
        let (name, given) =
            entry.split_once('=').map_or((&**entry, None), |(name, value)| (name, Some(value)));
        if name.is_empty() || entry.contains('\0') || name.contains(char::is_whitespace) {
            return Err(Error::bad_input(
                format!("`--env {name}` does not name a variable"),
                "write `--env NAME` or `--env NAME=VALUE`",
            ));
        }
        let value =
            given.map(OsString::from).or_else(|| request.variable(name).map(OsString::from));
        if caller.parent.is_none() || value.is_none() {
            granted.insert(name.to_owned());
        }
        values.extend(value.map(|value| (name.into(), value)));
    }
    Ok((granted, values))
}

impl Caller {
    /// The policy that `request` would get as it stands, before any agent has narrowed it.
    pub fn policy_for(&self, request: &Request) -> Result<Policy> {
        let mut admitted = admit(self, request)?;
        admitted.hide_what_is_there(self, &request.cwd)?;
        Ok(admitted.policy)
    }
}
