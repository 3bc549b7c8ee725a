use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use subjail_base::Error;
use subjail_launcher::own_folder;

/// A coding agent that subjail can run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Kind {
    /// OpenAI's Codex CLI.
    #[default]
    Codex,
    /// Anthropic's Claude Code.
    Claude,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Codex, Self::Claude];

    /// Its name in flags such as `--with`, which is also the name of its program.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Codex => "codex",
            Self::Claude => "claude",
        }
    }

    /// Its name in a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Codex => "Codex",
            Self::Claude => "Claude Code",
        }
    }

    /// The host that its terminal interface asks for news at each start. It works without.
    pub fn announcement_host(self) -> Option<&'static str> {
        (self == Self::Codex).then_some("raw.githubusercontent.com")
    }

    /// Holds all that is put into a jail for this agent.
    pub(crate) fn folder(self) -> PathBuf {
        Path::new(own_folder::TOP).join(self.name())
    }

    /// Where a jail finds a part of the real agent, at a place that no stand-in covers.
    pub(crate) fn real(self, part: &Path) -> PathBuf {
        self.folder().join("real").join(part.strip_prefix("/").unwrap_or(part))
    }

    /// The agent's own folder for settings and state, in a jail.
    pub(crate) fn home(self) -> PathBuf {
        self.folder().join("home")
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Kind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let found = Self::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            let known = Self::ALL.map(|kind| format!("`{kind}`")).join(" or ");
            Error::bad_input(format!("there is no agent `{name}`"), format!("name {known}"))
        })
    }
}
