//! The server's own flags, as a ceiling and as what each child is given.

use std::path::{Path, PathBuf};

use subjail_base::Result;
use subjail_base::paths::expand_home;
use subjail_changes::repository::Repository;
use subjail_launcher::host::Host;
use subjail_launcher::settings::UserSettings;
use subjail_launcher::{Options, Request, Switch};
use subjail_policy::{Mode, Network, PathSet, Policy};

use crate::Launcher;

pub(crate) struct Flags {
    /// The flags as given, with the server's folder and variables.
    given: Request,
    /// What they grant. It is resolved once, so that a link made later cannot move a grant.
    pub(super) granted: Policy,
    /// The paths of `--read` and of `--write`, resolved likewise.
    pub(super) read: Vec<PathBuf>,
    pub(super) write: Vec<PathBuf>,
    names_mode: bool,
    names_network: bool,
    hides: bool,
}

impl Flags {
    pub fn new(launcher: &Launcher, host: &Host, options: Options) -> Result<Self> {
        let merged = match &options.profile {
            None => options.clone(),
            // A jail cannot read the profile, and takes it to name the mode.
            Some(_) if launcher.is_nested() => {
                let policy = launcher.preview(&request(options.clone())?)?;
                Options { sandbox: Some(policy.mode), writable: false, ..options.clone() }
            }
            Some(name) => options.clone().over(UserSettings::load(host)?.profile(name)?.clone()),
        };
        let highest = highest_mode(&merged);
        // Only a jail below `full` has paths and hosts to resolve.
        let sandbox = Some(highest.min(Mode::WorkspaceWrite));
        let given = request(Options { sandbox, writable: false, ..options.clone() })?;

        let mut granted = match launcher.preview(&given) {
            Ok(policy) => policy,
            // No flag is at fault, and a call may name a folder that will do.
            Err(_) if is_bare(&options) => {
                Policy { workspace: given.cwd.clone(), ..Policy::default() }
            }
            Err(error) => return Err(error),
        };
        let git = Repository::discover(&granted.workspace).map(|found| found.common_dir);
        let git = git.filter(|git| granted.can_read(git) && granted.only.is_none());
        granted.write.extend(git);
        // `spawn_agent` is what the server is for. Its commands get only the agents that a flag names.
        if granted.agents.is_empty() {
            granted.agents.extend(subjail_agents::ADAPTERS.first().map(|it| it.name().to_owned()));
        }
        granted.hide = PathSet::default();
        granted.limits = merged.limits();
        Ok(Self {
            read: resolve_all(host, &options.read),
            write: resolve_all(host, &options.write),
            names_mode: merged.mode().is_some() || !merged.parent.is_empty(),
            names_network: merged.net.is_some() || granted.network != Network::default(),
            hides: !merged.hide.is_empty(),
            granted: Policy { mode: highest, ..granted },
            given,
        })
    }

    /// Whether some caller could get a `full` child.
    pub fn allow_full(&self) -> bool {
        self.granted.mode == Mode::Full
    }

    pub fn allow_network(&self) -> bool {
        !self.names_network || self.granted.network != Network::default()
    }

    pub fn max_children(&self) -> Option<usize> {
        self.granted.limits.max_children.and_then(|most| most.try_into().ok())
    }

    /// The folder that `-C` names.
    pub(super) fn named_folder(&self) -> Option<&Path> {
        self.given.options.cd.as_ref().map(|_| self.granted.workspace.as_path())
    }

    /// The ceiling for a caller that sends no sandbox state: only what the flags grant.
    pub(super) fn alone(&self) -> Policy {
        let mode = if self.names_mode { self.granted.mode } else { Mode::ReadOnly };
        Policy { mode, ..self.granted.clone() }
    }

    /// The ceiling beside a caller's own, for which a flag that was not given bounds nothing.
    pub(super) fn beside(&self, caller: &Policy) -> Policy {
        let mut policy = self.granted.clone();
        policy.read.insert("/".into());
        if self.named_folder().is_none() {
            policy.workspace.clone_from(&caller.workspace);
        }
        policy.network.on |= !self.names_network;
        policy
    }

    /// The paths that `--hide` stands for now, since a link among them may have moved.
    pub(super) fn hidden(&self, launcher: &Launcher) -> Result<PathSet> {
        Ok(if self.hides { launcher.preview(&self.given)?.hide } else { PathSet::default() })
    }

    /// A request with the flags' grants and limits. Their restrictions come from the ceiling,
    /// which knows only the server's own folders. In another project they are read anew.
    pub(super) fn request(&self, folder: PathBuf, mode: Mode) -> Request {
        let Options { hide, protect, .. } = match self.granted.readable().covers(&folder) {
            true => Options::default(),
            false => self.given.options.clone(),
        };
        let options = Options {
            sandbox: Some(mode),
            cd: Some(folder),
            parent: Vec::new(),
            hide,
            only: Vec::new(),
            protect,
            ..self.given.options.clone()
        };
        self.given.clone().with_options(options)
    }
}

fn highest_mode(options: &Options) -> Mode {
    // `full` would set both of these aside.
    let is_narrowed = !options.only.is_empty() || options.net == Some(Switch::Off);
    let unnamed = if is_narrowed { Mode::WorkspaceWrite } else { Mode::Full };
    options.parent.iter().copied().fold(options.mode().unwrap_or(unnamed), Mode::min)
}

fn request(options: Options) -> Result<Request> {
    // Under any ceiling, the user's saved defaults restrict and do not grant.
    let unbounded = (String::new(), Policy { mode: Mode::Full, ..Policy::default() });
    let mut request = Request::new(["true"])?.with_options(options);
    request.ceilings.push(unbounded);
    Ok(request)
}

fn resolve_all(host: &Host, paths: &[PathBuf]) -> Vec<PathBuf> {
    paths.iter().filter_map(|path| expand_home(path, &host.home).canonicalize().ok()).collect()
}

fn is_bare(options: &Options) -> bool {
    serde_json::to_value(options).ok() == serde_json::to_value(Options::default()).ok()
}
