//! What a caller asks for.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subjail_base::Result;
use subjail_policy::Policy;

use crate::runs::current_folder;
use crate::selection::inherit::ApplyTerms;
use crate::{Options, own_folder};

/// How long an open jail may go without a command, unless its request says otherwise.
pub const DEFAULT_IDLE: Duration = Duration::from_secs(60 * 60);

/// Runs the user's shell, if the jail has it.
const SHELL: [&str; 3] = ["/bin/sh", "-c", r#"[ -x "$SHELL" ] && exec "$SHELL"; exec /bin/sh"#];

/// One command to run, and the jail that it should get.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Request {
    /// The program and its arguments. With `agent`, the arguments for that agent.
    pub command: Vec<OsString>,
    pub options: Options,
    /// A name for the run, to use in place of its id.
    pub name: Option<String>,
    /// Runs whose unapplied changes this one starts on top of.
    pub from: Vec<String>,
    #[doc(hidden)]
    pub terms: Option<ApplyTerms>,
    /// Work on a private copy, so that edits made on the host meanwhile do not show through.
    pub snapshot: bool,
    /// Run an agent, through the model gateway.
    pub agent: Option<AgentRequest>,
    /// Turn each agent that the command starts into a jailed child.
    pub wrap: bool,
    /// Makes this an open jail, with no command of its own. It closes once it has been idle this long.
    pub idle: Option<Duration>,
    /// Run the command in this run's jail, and not in a new one. See [`Request::exec`].
    pub(crate) enter: Option<String>,
    /// The id and label of the ended run that this one goes on from, and replaces.
    #[serde(skip)]
    pub(crate) follows: Option<(String, String)>,
    /// The id of the queued run that this launch is for, from a [`Group`](crate::Group).
    #[doc(hidden)]
    pub queued_as: Option<String>,
    /// Leave nothing in the store when the run ends.
    pub throwaway: bool,
    /// Run the command under the tracer of `subjail why`, whose events take the place of its stdout.
    #[doc(hidden)]
    pub trace: Option<Trace>,
    /// More policies to stay under, each with the name of its holder.
    pub ceilings: Vec<(String, Policy)>,
    /// For a `--verify` jail, the policy of each run that it checks, with that run's label.
    pub(crate) checked: Vec<(String, Policy)>,
    /// Where the caller is. Relative paths in `options` start here.
    pub cwd: PathBuf,
    /// The caller's variables. Only the allowed ones reach the jail.
    pub environment: Vec<(OsString, OsString)>,
    /// A nested caller's own. Any other has the launcher's.
    pub(crate) umask: Option<u32>,
}

#[doc(hidden)]
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Trace {
    /// Refuse a host as it is connected to, and not as it is looked up, so that its port is known.
    pub reveals_ports: bool,
}

/// Which agent a request wants. A jail may send any value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentRequest {
    /// The name of its [`Adapter`](crate::Adapter), such as `codex`.
    pub kind: String,
    /// Whether it goes on with an earlier session, and so is handed that session's conflicts.
    pub resumes: bool,
    /// Whether a person is talking to it, so that it has no time limit by default.
    #[serde(default)]
    pub is_attended: bool,
    /// The rest, in the adapter's own form.
    pub details: serde_json::Value,
}

impl Request {
    /// `command` in a read-only jail, from this process's folder and variables.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self> {
        Ok(Self {
            command: command.into_iter().map(Into::into).collect(),
            options: Options::default(),
            name: None,
            from: Vec::new(),
            terms: None,
            snapshot: false,
            agent: None,
            wrap: false,
            idle: None,
            enter: None,
            follows: None,
            queued_as: None,
            throwaway: false,
            trace: None,
            ceilings: Vec::new(),
            checked: Vec::new(),
            cwd: current_folder()?,
            environment: std::env::vars_os().collect(),
            umask: None,
        })
    }

    /// A read-only jail that stays, for [`exec`](Self::exec) to run commands in. It closes when its
    /// [`Running`](crate::Running) is stopped or dropped, or after an hour without a command.
    pub fn open() -> Result<Self> {
        Ok(Self { idle: Some(DEFAULT_IDLE), ..Self::new([""; 0])? })
    }

    /// `command` in the jail of `run`, with that jail's policy. With no command, the user's shell.
    ///
    /// In a running jail, the report tells of this command alone, and lists no changes. If `run` has
    /// ended, a new run goes on from its changes and takes over its name.
    pub fn exec(run: &str, command: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self> {
        Ok(Self { enter: Some(run.to_owned()), ..Self::new(command)? })
    }

    pub(crate) fn command_or_shell(&self) -> Vec<OsString> {
        if self.command.is_empty() {
            SHELL.map(OsString::from).into()
        } else {
            self.command.clone()
        }
    }

    /// Whether exact limits are worth the milliseconds that systemd takes to delegate a cgroup.
    pub(crate) fn is_worth_a_scope(&self) -> bool {
        let lasts = self.agent.is_some() || self.wrap || self.idle.is_some();
        lasts || self.options.memory.is_some() || self.options.processes.is_some()
    }

    /// What the jail starts in place of the command, if that is to be traced.
    pub(crate) fn traced_command(&self) -> Option<Vec<OsString>> {
        let tracer = [own_folder::SUBJAIL, own_folder::TRACER, "--"].map(OsString::from);
        self.trace.map(|_| [&tracer[..], &self.command].concat())
    }

    /// This request, with other options.
    #[must_use]
    pub fn with_options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// This request, with another command.
    #[must_use]
    pub fn with_command(self, command: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { command: command.into_iter().map(Into::into).collect(), ..self }
    }

    /// Whether `test` holds for each of `ceilings`.
    #[doc(hidden)]
    pub fn every_ceiling(&self, test: impl Fn(&Policy) -> bool) -> bool {
        self.ceilings.iter().all(|(_, ceiling)| test(ceiling))
    }

    pub fn variable(&self, name: &str) -> Option<&std::ffi::OsStr> {
        self.environment.iter().rev().find(|(key, _)| key == name).map(|(_, value)| &**value)
    }
}

/// Where a jail's standard streams lead. `None` is `/dev/null`.
///
/// The launcher closes its copies when the run ends, so a reader of a pipe then sees its end.
#[derive(Debug, Default)]
pub struct Stdio {
    pub stdin: Option<OwnedFd>,
    pub stdout: Option<OwnedFd>,
    pub stderr: Option<OwnedFd>,
    /// Also keep the output with the run, for `subjail logs`.
    pub log: bool,
}

impl Stdio {
    /// This process's own streams.
    pub fn inherit() -> Self {
        Self {
            stdin: std::io::stdin().as_fd().try_clone_to_owned().ok(),
            stdout: std::io::stdout().as_fd().try_clone_to_owned().ok(),
            stderr: std::io::stderr().as_fd().try_clone_to_owned().ok(),
            log: false,
        }
    }
}
