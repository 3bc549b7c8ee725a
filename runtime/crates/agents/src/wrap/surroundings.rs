use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use subjail_base::error::Context;
use subjail_base::{Error, Result};
use subjail_policy::{Mode, Policy};

use crate::kind::Kind;

const FILE: &str = "surroundings.json";

/// What a stand-in knows of the jail that it is in. It is a help and no guard: the launcher
/// outside checks every request.
#[derive(Serialize, Deserialize)]
pub(crate) struct Surroundings {
    pub kind: Kind,
    pub policy: Policy,
    /// The real agent.
    pub binary: PathBuf,
    /// Where this jail reaches the agent's provider.
    pub base_url: String,
    /// What the user's own settings say, in the agent's form.
    pub user: Value,
}

impl Surroundings {
    pub fn to_file(&self) -> Result<(PathBuf, Vec<u8>)> {
        Ok((self.kind.folder().join(FILE), serde_json::to_vec(self).cannot("describe the jail")?))
    }

    pub fn read(kind: Kind) -> Result<Self> {
        let text = fs::read(kind.folder().join(FILE)).map_err(|_| {
            Error::bad_input(
                format!("`subjail` was started under the name `{kind}`, outside `subjail wrap`"),
                format!("run `subjail wrap -- PROGRAM`, and leave the real `{kind}` on `PATH`"),
            )
        })?;
        serde_json::from_slice(&text).cannot("read the jail's description")
    }

    pub fn user<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.user).cannot("read the jail's description")
    }

    /// Whether this jail may start no other, so that an agent can only run in this one.
    pub fn is_last_level(&self) -> bool {
        self.policy.limits.max_depth == Some(0)
    }

    /// Refuses an agent in this jail that `asked` for a lower mode, which nothing would enforce.
    pub fn check_shared(&self, asked: Option<Mode>) -> Result<()> {
        let (title, mode) = (self.kind.title(), self.policy.mode);
        let Some(asked) = asked.filter(|asked| *asked < mode) else { return Ok(()) };
        Err(Error::refused(
            format!(
                "a `{asked}` {title} needs a jail of its own, and this `{mode}` jail may start none"
            ),
            "allow one more level, as in `subjail wrap --max-depth 2` or `subjail codex run --max-depth 1`",
        ))
    }
}

/// Lets a stand-in recognise the user's address of a provider, which may hold a key, without having it.
pub(crate) fn fingerprint(url: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    url.trim_end_matches('/').hash(&mut hasher);
    hasher.finish()
}
