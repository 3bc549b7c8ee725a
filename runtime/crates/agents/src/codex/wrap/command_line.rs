//! What an orchestrator's flags and settings files ask of Codex.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use subjail_base::{Error, Result};
use subjail_policy::Mode;
use toml::Table;

use super::arguments::Argument;
use super::choices::{UserChoices, mode_in, other_provider, relevant_part, without_provider};
use crate::agent::Agent;
use crate::codex::settings;
use crate::files;
use crate::kind::Kind;
use crate::session::LAST_MESSAGE;
use crate::wrap::Surroundings;

/// A command line, with all that concerns the sandbox taken out of it.
#[derive(Default)]
pub(super) struct CommandLine {
    /// Codex is to run in this jail, where the files and folders that it is given need no carrying.
    pub stays_here: bool,
    pub passed: Vec<Argument>,
    /// Asked for by a flag, which outranks the configuration.
    mode: Option<Mode>,
    bypasses: bool,
    /// `--oss` chooses a local provider, which `--local-provider` may name.
    wants_local: bool,
    local_provider: Option<String>,
    overrides: Table,
    profile: Option<String>,
    pub cd: Option<PathBuf>,
    pub added: Vec<PathBuf>,
    /// Holds the files that travel with the request.
    pub agent: Agent,
    pub last_message: Option<PathBuf>,
}

impl CommandLine {
    pub fn new(arguments: Vec<Argument>, stays_here: bool) -> Result<Self> {
        let mut parsed = Self { stays_here, ..Self::default() };
        for argument in arguments {
            match argument {
                Argument::Valued(flag, value) => parsed.take_value(flag, value)?,
                Argument::Flag(flag) => match flag.to_str().unwrap_or_default() {
                    "--dangerously-bypass-approvals-and-sandbox" | "--yolo" => {
                        parsed.bypasses = true
                    }
                    "--full-auto" | "--approve-for-me" => {
                        parsed.mode.get_or_insert(Mode::WorkspaceWrite);
                    }
                    "--oss" => parsed.wants_local = true,
                    "--search" => drop(parsed.overrides.insert("web_search".into(), "live".into())),
                    // The child's only configuration is the one that leads to the gateway.
                    "--ignore-user-config" => {}
                    "--worktree" => {
                        return Err(Error::refused(
                            "`--worktree` would put Codex's work in its home, which the jail throws away",
                            "run `git worktree add DIR` below the orchestrator's folder, and pass `--cd DIR`",
                        ));
                    }
                    _ => parsed.passed.push(Argument::Flag(flag)),
                },
                word => parsed.passed.push(word),
            }
        }
        Ok(parsed)
    }

    fn take_value(&mut self, flag: &'static str, value: OsString) -> Result<()> {
        let text = value.to_string_lossy();
        match flag {
            "--sandbox" => {
                let mode = text.parse::<Mode>().map_err(|fix| {
                    Error::bad_input(
                        format!("invalid value `{text}` for `--sandbox`"),
                        fix.to_string(),
                    )
                })?;
                self.mode = Some(mode);
            }
            "--config" => self.take_setting(&text)?,
            "--profile" => self.profile = Some(text.into_owned()),
            "--local-provider" => self.local_provider = Some(text.into_owned()),
            "--ask-for-approval" => {}
            _ if self.stays_here => self.passed.push(Argument::Valued(flag, value)),
            "--cd" => self.cd = Some(value.into()),
            "--add-dir" => self.added.push(value.into()),
            "--output-schema" => self.attach(flag, Path::new(&value))?,
            "--image" if !Path::new(&value).is_file() => {
                text.split(',').try_for_each(|path| self.attach(flag, Path::new(path)))?;
            }
            "--image" => self.attach(flag, Path::new(&value))?,
            "--output-last-message" => {
                let inside = Kind::Codex.home().join("sessions").join(LAST_MESSAGE);
                self.passed.push(Argument::Valued(flag, inside.into()));
                self.last_message = Some(value.into());
            }
            _ => self.passed.push(Argument::Valued(flag, value)),
        }
        Ok(())
    }

    fn take_setting(&mut self, assignment: &str) -> Result<()> {
        let mut layer = files::parse_assignment(assignment)?;
        if !self.stays_here {
            settings::relocate_files(&mut layer, |_, named| {
                self.agent.attach(Kind::Codex, named.as_ref())
            })?;
        }
        files::merge(&mut self.overrides, layer);
        Ok(())
    }

    fn attach(&mut self, flag: &'static str, path: &Path) -> Result<()> {
        let inside = self.agent.attach(Kind::Codex, path)?;
        self.passed.push(Argument::Valued(flag, inside.into()));
        Ok(())
    }

    /// The user's settings, under the orchestrator's own files, under its `--config` flags. They
    /// are refused if they lead to another provider than the user's, where the gateway goes.
    pub fn settings(&self, around: &Surroundings) -> Result<Table> {
        let mut user: UserChoices = around.user()?;
        let home = std::env::var_os("CODEX_HOME").map(PathBuf::from);
        let home = home.or(std::env::home_dir().map(|home| home.join(".codex")));
        let home = home.filter(|home| *home != Kind::Codex.home());
        let read = |name: &str| match &home {
            Some(home) => {
                files::read_toml(&home.join(name)).map(|all| all.as_ref().map(relevant_part))
            }
            None => Ok(None),
        };
        let mut layers = Vec::from_iter(read("config.toml")?);
        if let Some(name) = &self.profile {
            let own = read(&format!("{name}.config.toml"))?.map(Some);
            let profile = own.or(user.profiles.remove(name)).ok_or_else(|| {
                let fix = format!("create `{name}.config.toml` in your Codex folder");
                Error::bad_input(format!("Codex has no profile `{name}`"), fix)
            })?;
            layers.push(profile.ok_or_else(|| other_provider(&format!("the profile `{name}`")))?);
        }
        let mut all = user.asked;
        for layer in layers.into_iter().chain([self.overrides.clone()]) {
            if mode_in(&layer).is_some() {
                all.retain(|key, _| key != "sandbox_mode" && key != "default_permissions");
            }
            files::merge(&mut all, layer);
        }
        if self.wants_local {
            let id = self.local_provider.as_deref().unwrap_or("ollama");
            all.insert("model_provider".into(), id.into());
        }
        user.provider.check(&all)?;
        Ok(without_provider(all))
    }

    pub fn asked_mode(&self, settings: &Table) -> Option<Mode> {
        self.bypasses.then_some(Mode::Full).or(self.mode).or(mode_in(settings))
    }
}
