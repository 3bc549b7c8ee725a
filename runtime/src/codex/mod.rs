//! Codex as a jailed child.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use subjail_policy::Policy;

use crate::launcher::{Local, Served};
use crate::net::Provider;
use crate::store::LiveRun;
use crate::{Request, Result};

pub(crate) const OPERATIONS: &[Served] = &[];

/// Which Codex child a request wants. A jail may send any value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Agent {}

/// What a jail needs besides its policy in order to run Codex.
#[derive(Default)]
pub(crate) struct Furnishing {
    /// Replaces the request's command.
    pub command: Option<Vec<OsString>>,
    /// Host folders to show read-only at their own paths, such as Codex's vendor folder.
    pub shown: Vec<PathBuf>,
    /// A host folder or file to show read-only, and where. No stand-in covers it.
    pub shown_at: Vec<(PathBuf, PathBuf)>,
    /// Files to create under `/.subjail/codex`, by absolute path.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Symlinks to create under `/.subjail/codex`, and their targets.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// A folder of the store that the jail writes to directly, and where it appears. It outlives
    /// the run, counts towards `--disk`, and holds whatever the child put there.
    pub kept: Vec<(PathBuf, PathBuf)>,
    /// Files of the jail to cover with the `subjail` binary.
    pub stand_ins: Vec<PathBuf>,
    pub variables: Vec<(OsString, OsString)>,
    /// Dropped when the run has ended, such as a lock on the session.
    pub held: Option<Box<dyn Send>>,
}

/// A request for Codex or `wrap`, resolved against the user's Codex set-up.
pub(crate) struct Preparation {
    pub provider: Option<Arc<Provider>>,
}

impl Preparation {
    /// Runs before admission, and may narrow `request` or add to its `from`. `None` if the request
    /// has nothing to do with Codex.
    pub fn new(_local: &Local, _request: &mut Request) -> Result<Option<Self>> {
        Ok(None)
    }

    /// Runs after admission.
    pub fn furnish(
        self,
        _local: &Local,
        _request: &Request,
        _policy: &Policy,
        _run: &LiveRun,
        _gateway_url: &str,
    ) -> Result<Furnishing> {
        Ok(Furnishing::default())
    }
}
