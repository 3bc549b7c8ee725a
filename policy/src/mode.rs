use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a jail may do to files: `read-only < workspace-write < full`.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    /// Reads the workspace and writes only to a private home and `/tmp`.
    #[default]
    ReadOnly,
    /// Also writes to the workspace, staged for review.
    WorkspaceWrite,
    /// Has the caller's files, variables and network. Only the workspace is staged.
    #[serde(alias = "danger-full-access")]
    Full,
}

impl Mode {
    pub fn is_writable(self) -> bool {
        self > Self::ReadOnly
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::WorkspaceWrite => "workspace-write",
            Self::Full => "full",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A word that names no [`Mode`].
#[derive(Debug, thiserror::Error)]
#[error("the modes are `read-only`, `workspace-write` and `full`")]
pub struct UnknownMode;

impl FromStr for Mode {
    type Err = UnknownMode;

    fn from_str(word: &str) -> Result<Self, UnknownMode> {
        match word {
            "read-only" => Ok(Self::ReadOnly),
            "workspace-write" => Ok(Self::WorkspaceWrite),
            "full" | "danger-full-access" => Ok(Self::Full),
            _ => Err(UnknownMode),
        }
    }
}
