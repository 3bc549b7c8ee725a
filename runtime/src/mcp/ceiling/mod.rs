//! The most that one call may do: the lower of the server's flags and the caller's sandbox.
//!
//! Both become plain policies here. The lattice compares them with what is asked.

mod denied;
mod flags;
mod sandbox_state;

pub(super) use flags::Flags;
pub(super) use sandbox_state::STATE_KEYS;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use subjail_base::{Error, Result};
use subjail_launcher::{Options, Request, Span, Switch};
use subjail_policy::{Excess, Field, Mode, Network, PathSet, Policy, Refusal};

use crate::Launcher;

const SERVER: &str = "the `subjail mcp` server";
const CALLER: &str = "your own sandbox";

pub(super) struct Ceiling {
    flags: Arc<Flags>,
    server: Policy,
    caller: Option<Policy>,
}

/// The jail that a call asks for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct JailArgs {
    pub sandbox: Mode,
    #[serde(default)]
    pub scratch: bool,
    #[serde(default)]
    pub snapshot: bool,
    pub cwd: Option<PathBuf>,
    pub network: Option<bool>,
    pub timeout: Option<Span>,
}

impl Ceiling {
    pub fn new(flags: &Arc<Flags>, state: Option<&Value>) -> Result<Self> {
        let granted = &flags.granted;
        let mut caller =
            state.map(|state| sandbox_state::read(state, &granted.workspace)).transpose()?;
        if let Some(policy) = &mut caller {
            // The state says nothing of variables or agents, and a network that is on has no bounds.
            policy.env.clone_from(&granted.env);
            policy.agents.clone_from(&granted.agents);
            if policy.network.on || policy.mode == Mode::Full {
                policy.network = Network { on: true, ..granted.network.clone() };
            }
        }
        let server = caller.as_ref().map_or_else(|| flags.alone(), |it| flags.beside(it));
        Ok(Self { flags: flags.clone(), server, caller })
    }

    /// Where the caller works.
    pub fn folder(&self) -> &Path {
        let own = self.caller().map(|caller| caller.workspace.as_path());
        self.flags.named_folder().or(own).unwrap_or(&self.server.workspace)
    }

    fn mode(&self) -> Mode {
        self.caller().map_or(self.server.mode, |caller| caller.mode.min(self.server.mode))
    }

    /// Whether even a read-only child must work in the caller's folder or below.
    fn binds_cwd(&self) -> bool {
        self.caller.is_none() || self.flags.named_folder().is_some()
    }

    fn caller(&self) -> Option<&Policy> {
        self.caller.as_ref()
    }

    /// A request for `args` under this ceiling, with the command still to be set.
    pub fn request(&self, launcher: &Launcher, args: &JailArgs) -> Result<Request> {
        self.require(args.sandbox)?;
        let mut request = self.flags.request(self.resolve_cwd(args)?, args.sandbox);
        self.grant_paths(&mut request.options, args.sandbox);
        request.options = self.grant_network(request.options, args)?;
        request.snapshot = args.snapshot;
        request.options.scratch |= args.scratch;
        request.options.timeout = args.timeout.or(request.options.timeout);
        request.ceilings = self.policies(launcher, args.sandbox)?;
        Ok(request)
    }

    /// Refuses a call that needs more than this ceiling's mode.
    pub fn require(&self, mode: Mode) -> Result<()> {
        let highest = self.mode();
        if mode <= highest {
            return Ok(());
        }
        let (holder, fix) = if self.caller().is_some_and(|caller| caller.mode == highest) {
            (CALLER, format!("to raise your sandbox to `{mode}`"))
        } else {
            (SERVER, format!("to start the server with `--sandbox {mode}`"))
        };
        let excess = Excess {
            field: Field::Mode,
            requested: mode.to_string(),
            allowed: highest.to_string(),
        };
        Err(Error::refused(
            Refusal { excess, holder: holder.into() }.to_string(),
            format!("keep to `sandbox: \"{highest}\"`, or ask the user {fix}"),
        ))
    }

    /// Refuses to let the caller direct a running jail that has more than `request` could get.
    pub fn check_direction(request: &Request, running: &Policy) -> Result<()> {
        for (holder, policy) in &request.ceilings {
            // Those are for `may_see` to judge, and differ whenever a pattern has a new match.
            let policy = Policy { hide: PathSet::default(), ..policy.clone() };
            running.check_within(&policy).map_err(|excess| {
                let cause = Refusal { excess, holder: holder.clone() }.to_string();
                Error::refused(cause, "interrupt the agent instead")
            })?;
        }
        Ok(())
    }

    /// Whether the caller may read all that a jail with the policy `run` could.
    pub fn may_see(&self, run: &Policy) -> bool {
        let is_open = self.caller().is_none_or(|caller| caller.can_read_all_of(run));
        is_open && (run.mode < Mode::Full || self.mode() == Mode::Full)
    }

    /// What an apply may write: what every ceiling can.
    pub fn for_apply(&self, launcher: &Launcher) -> Result<Policy> {
        self.require(Mode::WorkspaceWrite)?;
        let ceilings = self.policies(launcher, self.mode())?.into_iter();
        Ok(Policy::writing_within(ceilings.map(|(_, policy)| policy)))
    }

    /// The ceilings for a child in `mode`.
    fn policies(&self, launcher: &Launcher, mode: Mode) -> Result<Vec<(String, Policy)>> {
        let mut server = Policy { hide: self.flags.hidden(launcher)?, ..self.server.clone() };
        // A `full` ceiling would not bound the paths of a lower child.
        if mode < Mode::Full && (self.binds_cwd() || server.only.is_some()) {
            server.mode = server.mode.min(Mode::WorkspaceWrite);
        }
        let caller = self.caller().map(|policy| (CALLER.into(), policy.clone()));
        Ok(caller.into_iter().chain([(SERVER.into(), server)]).collect())
    }

    /// The answer is the same for a folder that is missing and for one that is out of bounds.
    fn resolve_cwd(&self, args: &JailArgs) -> Result<PathBuf> {
        let own = self.folder();
        let Some(named) = &args.cwd else { return Ok(own.to_owned()) };
        let is_allowed = |real: &PathBuf| {
            (!self.binds_cwd() || real.starts_with(own))
                && self.caller().is_none_or(|it| it.can_read(real))
        };
        own.join(named).canonicalize().ok().filter(is_allowed).ok_or_else(|| {
            Error::refused(
                format!("cwd `{}` is missing, or outside your ceiling", named.display()),
                format!("name a folder under `{}`, or leave `cwd` out", own.display()),
            )
        })
    }

    /// Gives the child the folders of `--read` and `--write`, as far as the caller has them.
    fn grant_paths(&self, options: &mut Options, mode: Mode) {
        let Flags { read, write, .. } = &*self.flags;
        let can_write = |path: &PathBuf| {
            mode.is_writable() && self.caller().is_none_or(|it| it.can_write(path))
        };
        (options.write, options.read) = write.iter().cloned().partition(can_write);
        options.read.extend_from_slice(read);
        options.read.retain(|path| self.caller().is_none_or(|caller| caller.can_read(path)));
    }

    fn grant_network(&self, options: Options, args: &JailArgs) -> Result<Options> {
        let is_offline = self.caller().is_some_and(|caller| !caller.network.on);
        let refused = |holder, fix| {
            let hint = format!("leave `network` out, or ask the user to {fix}");
            Err(Error::refused(format!("`network` is above the ceiling of {holder}"), hint))
        };
        match args.network {
            Some(true) if args.sandbox == Mode::Full => Ok(options),
            Some(true) if is_offline => refused(CALLER, "give your sandbox network access"),
            Some(true) if self.server.network.on => {
                Ok(Options { net: Some(Switch::On), ..options })
            }
            Some(true) if self.server.network == Network::default() => {
                refused(SERVER, "start the server with `--allow-host HOST` or `--net on`")
            }
            Some(false) => Ok(options.offline()),
            None if is_offline => Ok(options.offline()),
            _ => Ok(options),
        }
    }
}
