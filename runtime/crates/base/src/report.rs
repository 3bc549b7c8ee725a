//! What a run did, as `--report` and `show --json` print it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use subjail_policy::{Limit, Policy};

pub use crate::task::*;
pub use crate::work::*;

/// The record of one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub id: String,
    pub name: Option<String>,
    /// The id of the run that asked for this one.
    pub parent: Option<String>,
    pub command: Vec<String>,
    /// Milliseconds since the Unix epoch.
    pub started_ms: u64,
    /// `null` while the run is going.
    pub outcome: Option<Outcome>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    /// Why the outcome is `error`.
    pub error: Option<String>,
    /// The limit that ended the run, or that refused it a process.
    pub limit: Option<Limit>,
    pub policy: Policy,
    /// The saved profile that it was started with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// Whether writes outside the staged folders reached the host at once, as under `full`.
    pub direct_writes: bool,
    pub enforcement: Enforcement,
    pub usage: Usage,
    pub denials: Vec<Denial>,
    /// What the jail hid or narrowed unasked, as lines for a person.
    #[serde(default)]
    pub notices: Vec<String>,
    /// Whether the run printed a question for the terminal, whose answer must not reach the shell.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub queried_terminal: bool,
    /// Whether its output is kept for `subjail logs`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_log: bool,
    /// For the run of an agent's task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskRecord>,
    /// Where the repository stood when a writable run or an agent started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<Head>,
    #[serde(flatten)]
    pub work: Work,
}

/// The branch and commit that a repository is on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Head {
    /// Without `refs/heads/`. `null` if `HEAD` is detached.
    pub branch: Option<String>,
    /// `null` before the first commit.
    pub commit: Option<String>,
}

impl std::fmt::Display for Head {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match &self.branch {
            Some(branch) => write!(f, "`{branch}`"),
            None => f.write_str("a detached `HEAD`"),
        }?;
        self.commit.iter().try_for_each(|commit| write!(f, " at {commit:.7}"))
    }
}

impl Report {
    /// The run's name, or else its id.
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.id)
    }

    pub fn succeeded(&self) -> bool {
        self.outcome == Some(Outcome::Exited) && self.exit_code == Some(0)
    }

    /// What went wrong with the run, to follow its subject: "exited with status 2".
    pub fn failure(&self) -> Option<String> {
        if self.succeeded() {
            return None;
        }
        Some(match (self.outcome?, self.limit) {
            (Outcome::Exited, _) => format!("exited with status {}", self.exit_status()),
            (Outcome::Signaled, _) => format!("was killed by signal {}", self.signal.unwrap_or(0)),
            (Outcome::Cancelled, _) => "was cancelled".into(),
            (Outcome::Error, _) => {
                format!("failed: {}", self.error.as_deref().unwrap_or("no cause"))
            }
            (outcome, Some(limit)) => {
                let value = limit.describe(self.policy.limits.get(limit));
                format!("was ended ({outcome}) at its limit `{} {value}`", limit.flag())
            }
            (outcome, None) => format!("was ended at a limit ({outcome})"),
        })
    }

    /// The status that `subjail run` exits with.
    pub fn exit_status(&self) -> u8 {
        let status = match self.outcome {
            Some(Outcome::Exited) => self.exit_code,
            Some(Outcome::Signaled | Outcome::Cancelled) => self.signal.map(|signal| 128 + signal),
            Some(Outcome::Timeout) => Some(124),
            Some(Outcome::Error) | None => None,
            Some(_) => Some(137),
        };
        status.and_then(|status| status.try_into().ok()).unwrap_or(125)
    }
}

/// Why a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Exited,
    Signaled,
    Timeout,
    Memory,
    CpuTime,
    Disk,
    Output,
    /// Model tokens or requests ran out.
    Budget,
    /// Stopped by its caller, or because its parent ended.
    Cancelled,
    Error,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What the kernel really enforced.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Enforcement {
    pub landlock_abi: u32,
    pub limits: LimitMechanism,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LimitMechanism {
    /// Resource limits, and the launcher sampling the jail.
    #[default]
    Watchdog,
    /// A cgroup v2 of the run's own.
    Cgroup,
}

/// What the run and its descendants used together.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub wall_ms: u64,
    pub cpu_ms: u64,
    pub peak_memory_bytes: u64,
    /// As counted by the model gateway.
    pub tokens: Tokens,
    pub model_requests: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    pub input_tokens: u64,
    /// The part of `input_tokens` that came from the provider's cache.
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
    /// The part of `output_tokens` spent on reasoning.
    pub reasoning_output_tokens: u64,
}

impl Tokens {
    pub fn total(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl std::ops::AddAssign for Tokens {
    fn add_assign(&mut self, more: Self) {
        for (sum, part) in [
            (&mut self.input_tokens, more.input_tokens),
            (&mut self.cached_input_tokens, more.cached_input_tokens),
            (&mut self.output_tokens, more.output_tokens),
            (&mut self.reasoning_output_tokens, more.reasoning_output_tokens),
        ] {
            *sum = sum.saturating_add(part);
        }
    }
}

/// Something that the jail was refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Denial {
    pub kind: DenialKind,
    pub target: String,
    /// The flag that would allow it, if any would.
    pub flag: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DenialKind {
    Network,
    /// A request or a provider-side tool that the model gateway refused.
    Gateway,
    /// An agent that the jail tried to start.
    Agent,
    /// A path that the command named and the jail hid or kept read-only.
    Path,
}
