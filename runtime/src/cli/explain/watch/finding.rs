//! One thing that a jail kept from a command.

use std::path::Path;

use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Kind {
    /// A path that the host has and the jail lacked.
    Path,
    Write,
    Host,
    Port,
    Socket,
    Variable,
    Agent,
}

/// A flag and its value, as arguments.
pub(super) type Flag = Vec<String>;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct Finding {
    pub kind: Kind,
    pub target: String,
    /// What would allow it. Empty if nothing is offered.
    pub flag: Flag,
    pub note: Option<&'static str>,
    /// Whether it looks like something that the command merely checks for.
    #[serde(skip)]
    pub is_optional: bool,
}

impl Finding {
    pub fn allowed_by(kind: Kind, target: impl ToString, flag: Flag) -> Self {
        Self { kind, target: target.to_string(), flag, note: None, is_optional: false }
    }

    pub fn not_offered(kind: Kind, target: impl ToString, why: &'static str) -> Self {
        Self { note: Some(why), ..Self::allowed_by(kind, target, Flag::new()) }
    }
}

pub(super) fn path_flag(name: &str, path: &Path) -> Flag {
    vec![name.into(), path.to_string_lossy().into()]
}

impl Kind {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Path => "lacked",
            Self::Write => "could not write",
            Self::Host | Self::Port | Self::Socket => "could not reach",
            Self::Variable => "did not get",
            Self::Agent => "could not start",
        }
    }
}
