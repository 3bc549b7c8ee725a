use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Bounds on a jail and all its descendants together.
///
/// In a policy, `None` is no bound. In a request, it is a limit left unset, which inherits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    pub timeout_ms: Option<u64>,
    pub memory_bytes: Option<u64>,
    /// Processes and threads alive at once.
    pub processes: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub cpu_time_ms: Option<u64>,
    pub max_output_bytes: Option<u64>,
    pub max_tokens: Option<u64>,
    /// Requests to the model.
    pub max_turns: Option<u64>,
    /// Levels of jails below this one.
    pub max_depth: Option<u64>,
    /// Jails at work at once below this one.
    pub max_children: Option<u64>,
}

/// Names one field of [`Limits`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Timeout,
    Memory,
    Processes,
    Disk,
    CpuTime,
    MaxOutput,
    MaxTokens,
    MaxTurns,
    MaxDepth,
    MaxChildren,
}

impl Limit {
    pub const ALL: [Self; 10] = [
        Self::Timeout,
        Self::Memory,
        Self::Processes,
        Self::Disk,
        Self::CpuTime,
        Self::MaxOutput,
        Self::MaxTokens,
        Self::MaxTurns,
        Self::MaxDepth,
        Self::MaxChildren,
    ];

    pub fn flag(self) -> &'static str {
        match self {
            Self::Timeout => "--timeout",
            Self::Memory => "--memory",
            Self::Processes => "--processes",
            Self::Disk => "--disk",
            Self::CpuTime => "--cpu-time",
            Self::MaxOutput => "--max-output",
            Self::MaxTokens => "--max-tokens",
            Self::MaxTurns => "--max-turns",
            Self::MaxDepth => "--max-depth",
            Self::MaxChildren => "--max-children",
        }
    }

    /// `value` in this limit's unit, as a person would write it.
    pub fn describe(self, value: Option<u64>) -> String {
        let Some(value) = value else { return "unlimited".into() };
        match self {
            Self::Timeout | Self::CpuTime => {
                humantime::format_duration(Duration::from_millis(value)).to_string()
            }
            Self::Memory | Self::Disk | Self::MaxOutput => bytesize::ByteSize(value).to_string(),
            _ => value.to_string(),
        }
    }
}

impl Limits {
    pub fn get(mut self, limit: Limit) -> Option<u64> {
        *self.slot(limit)
    }

    pub fn slot(&mut self, limit: Limit) -> &mut Option<u64> {
        match limit {
            Limit::Timeout => &mut self.timeout_ms,
            Limit::Memory => &mut self.memory_bytes,
            Limit::Processes => &mut self.processes,
            Limit::Disk => &mut self.disk_bytes,
            Limit::CpuTime => &mut self.cpu_time_ms,
            Limit::MaxOutput => &mut self.max_output_bytes,
            Limit::MaxTokens => &mut self.max_tokens,
            Limit::MaxTurns => &mut self.max_turns,
            Limit::MaxDepth => &mut self.max_depth,
            Limit::MaxChildren => &mut self.max_children,
        }
    }

    /// These limits, with the unset ones taken from `fallback`.
    pub fn or(self, fallback: Self) -> Self {
        self.combine(fallback, Option::or)
    }

    /// The tighter of each pair.
    pub fn min(self, other: Self) -> Self {
        self.combine(other, |ours, theirs| ours.into_iter().chain(theirs).min())
    }

    fn combine(mut self, other: Self, pick: fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        for limit in Limit::ALL {
            *self.slot(limit) = pick(self.get(limit), other.get(limit));
        }
        self
    }

    /// The first limit that is looser here than in `parent`.
    pub(crate) fn first_above(self, parent: Self) -> Option<Limit> {
        let tightest = self.min(parent);
        Limit::ALL.into_iter().find(|&limit| self.get(limit) != tightest.get(limit))
    }
}
