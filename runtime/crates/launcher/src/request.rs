//! What a caller asks for.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_policy::Policy;

use crate::Options;
use crate::selection::inherit::ApplyTerms;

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
    /// Leave nothing in the store when the run ends.
    pub throwaway: bool,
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

/// Which agent a request wants. A jail may send any value.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AgentRequest {
    /// The name of its [`Adapter`](crate::Adapter), such as `codex`.
    pub kind: String,
    /// Whether it goes on with an earlier session, and so is handed that session's conflicts.
    pub resumes: bool,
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
            throwaway: false,
            ceilings: Vec::new(),
            checked: Vec::new(),
            cwd: std::env::current_dir().cannot("find the current directory")?,
            environment: std::env::vars_os().collect(),
            umask: None,
        })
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
