//! `wrap`: what the stand-in does with a launcher's call of Codex.

mod app_server;
mod arguments;
mod branches;
mod call;
mod command_line;
pub(super) mod copies;
mod delegated;
mod landing;

pub use app_server::{Screen, Verdict};
pub use call::Call;
pub use delegated::Delegated;
pub use landing::land;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::{Error, Result};
use subjail_policy::{Mode, Policy};
use toml::{Table, Value};

use super::settings::{self, UserSettings};
use super::{FOLDER, extras};

/// The settings by which a launcher asks for a sandbox.
const ASKING: &[&str] =
    &["sandbox_mode", "sandbox_workspace_write", "default_permissions", "web_search"];

/// What a stand-in knows of the jail that it is in. It is a help and no guard: the launcher
/// outside checks every request.
#[derive(Serialize, Deserialize)]
pub struct Surroundings {
    policy: Policy,
    /// The real Codex.
    binary: PathBuf,
    /// What the user's own Codex settings ask for.
    asked: Table,
    profiles: BTreeMap<String, Table>,
}

impl Surroundings {
    pub(super) fn new(binary: PathBuf, user: &UserSettings, policy: &Policy) -> Self {
        let files = fs::read_dir(&user.home).into_iter().flatten().flatten();
        let profiles = files.filter_map(|entry| {
            let name = entry.file_name().to_str()?.strip_suffix(".config.toml")?.to_owned();
            Some((name, harmless_part(settings::read(&entry.path()).ok()??)))
        });
        let mut asked = user.all.clone();
        asked.retain(|key, _| ASKING.contains(&key));
        Self { policy: policy.clone(), binary, asked, profiles: profiles.collect() }
    }

    pub(super) fn to_file(&self) -> Result<(PathBuf, Vec<u8>)> {
        Ok((Self::path(), serde_json::to_vec(self).cannot("describe the jail")?))
    }

    pub fn read() -> Result<Self> {
        let text = fs::read(Self::path()).map_err(|_| {
            Error::bad_input(
                "`subjail` was started under the name `codex`, outside `subjail wrap`",
                "run `subjail wrap -- LAUNCHER`, and leave the real Codex on `PATH`",
            )
        })?;
        serde_json::from_slice(&text).cannot("read the jail's description")
    }

    fn path() -> PathBuf {
        Path::new(FOLDER).join("surroundings.json")
    }

    /// The real Codex, in this jail, set up for the gateway.
    fn real_codex(&self) -> Command {
        let mut command = Command::new(&self.binary);
        command.env("CODEX_HOME", extras::codex_home());
        command
    }
}

/// The settings that choose a model or ask for a sandbox.
fn harmless_part(mut all: Table) -> Table {
    all.retain(|key, _| ASKING.contains(&key) || settings::CARRIED.contains(&key));
    all
}

/// The mode that `settings` ask for, if they do.
fn mode_in(settings: &Table) -> Option<Mode> {
    let named = ["sandbox_mode", "default_permissions"].map(|key| settings.get(key));
    named.into_iter().flatten().map(|name| mode_named(Value::as_str(name))).min()
}

/// Reads any of Codex's names for a sandbox. One that is not known counts as the lowest.
fn mode_named(name: Option<&str>) -> Mode {
    match name.unwrap_or_default().trim_start_matches(':') {
        "danger-full-access" | "dangerFullAccess" | "externalSandbox" => Mode::Full,
        "workspace-write" | "workspaceWrite" | "workspace" => Mode::WorkspaceWrite,
        _ => Mode::ReadOnly,
    }
}

fn lowering_note(asked: Mode, given: Mode) -> String {
    format!("subjail: Codex asked for `{asked}` and is lowered to `{given}`, the mode of its jail")
}
