//! The user's Claude Code, and the home that a jail gets for it, with no credential in it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::json;
use subjail_base::Result;
use subjail_base::paths::expand_home;
use subjail_launcher::adapter::Launch;
use subjail_launcher::host::Host;
use subjail_launcher::plan::JailExtras;
use subjail_net::gateway::Route;
use subjail_policy::Policy;
use toml::Value;

use super::config::Config;
use super::dialect::{GRAMMAR, Messages};
use super::settings::{self, CARRIED, CARRIED_VARIABLES, PREFIX};
use super::wrap::UserChoices;
use super::{provider, role};
use crate::backend::{Setup, Turn};
use crate::error::AgentError;
use crate::files::{self, Cache};
use crate::filter::Filter;
use crate::kind::Kind;
use crate::packaging::Packaging;
use crate::role::{Role, files_in};
use crate::{briefing, skills};

pub(super) const PACKAGING: Packaging = Packaging {
    kind: Kind::Claude,
    npm_package: "@anthropic-ai/claude-code",
    // The first release that npm installs as a native binary.
    oldest: "2.1.113",
    // Its own installer names each binary after its version.
    is_binary: |path| {
        path.file_stem().is_some_and(|stem| stem == "claude")
            || path.parent().is_some_and(|folder| folder.ends_with("claude/versions"))
    },
    in_package: |package| vec![package.join("claude"), package.join("bin/claude.exe")],
    // npm's install script replaces this placeholder with the binary.
    script: "bin/claude.exe",
    in_site_packages: "claude_agent_sdk/_bundled/claude",
};

pub(super) struct ClaudeSetup {
    binary: PathBuf,
    config: Config,
    route: Route,
}

impl ClaudeSetup {
    pub fn load(host: &Host) -> Result<Arc<Self>> {
        static LAST: Cache<ClaudeSetup> = Cache::new();
        let home = host.folder("CLAUDE_CONFIG_DIR", ".claude");
        let mut watched = Config::files(&home);
        watched.push(host.settings_file());
        LAST.get(&watched, || {
            let binary = PACKAGING.find()?;
            let manifests = binary.ancestors().skip(1).take(2).map(|it| it.join("package.json"));
            let is_in_npm = binary.ancestors().any(|folder| folder.ends_with("@anthropic-ai"));
            PACKAGING
                .check_age(&binary, manifests.filter(|_| is_in_npm).find(|it| it.is_file()))?;
            let config = Config::read(home)?;
            let provider = Arc::new(provider::choose(&config)?);
            let dialect = Arc::new(Messages(Filter::for_user(&GRAMMAR, host)?));
            Ok(Self { binary, config, route: Route { prefix: PREFIX, provider, dialect } })
        })
    }

    fn carried_variables(&self) -> Vec<(String, String)> {
        let value = |&name: &&str| Some((name.to_owned(), self.config.variable(name)?));
        CARRIED_VARIABLES.iter().filter_map(value).collect()
    }

    /// Copies the user's rules, commands and styles.
    fn add_markdown(&self, policy: &Policy, extras: &mut JailExtras) -> Result<()> {
        let home = &self.config.home;
        for folder in ["rules", "commands", "output-styles"] {
            for path in files_in(&home.join(folder), "md").filter(|path| is_shown(path, policy)) {
                let inside = Kind::Claude.home().join(path.strip_prefix(home).unwrap_or(&path));
                extras
                    .files
                    .extend(files::read_if_present(&path)?.map(|text| (inside, text.into())));
            }
        }
        Ok(())
    }

    /// The user's `CLAUDE.md`, and after it each Markdown file that it imports with `@PATH`. A jail
    /// could not read those where they lie.
    fn instructions(&self, user_home: &Path, policy: &Policy) -> Result<Option<String>> {
        const MAX_FILES: usize = 100;
        let (mut paths, mut texts) = (vec![self.config.home.join("CLAUDE.md")], Vec::new());
        while let Some(path) = paths.get(texts.len()).filter(|_| texts.len() < MAX_FILES).cloned() {
            let text = files::read_if_present(&path)?.unwrap_or_default();
            for named in text.split_whitespace().filter_map(|word| word.strip_prefix('@')) {
                let named =
                    expand_home(named.trim_end_matches(['.', ',', ';', ')']).as_ref(), user_home);
                let Ok(import) = path.with_file_name("").join(named).canonicalize() else {
                    continue;
                };
                let is_markdown =
                    import.extension().is_some_and(|it| it == "md") && import.is_file();
                if is_markdown && is_shown(&import, policy) && !paths.contains(&import) {
                    paths.push(import);
                }
            }
            texts.push(text);
        }
        Ok(Some(texts.join("\n\n")).filter(|text| !text.is_empty()))
    }

    fn add_child(&self, launch: &Launch, turn: &Turn, extras: &mut JailExtras) {
        let Turn { agent, role, kept, .. } = turn;
        let home = Kind::Claude.home();
        let file =
            role.and_then(|role| Some((&role.name, role.settings.get(role::TEXT)?.as_str()?)));
        extras.files.extend(file.map(|(_, text)| (home.join("agents/role.md"), text.into())));
        let valued = [
            ("--resume", agent.session.as_deref()),
            ("--model", agent.model.as_deref()),
            ("--effort", agent.effort.as_deref()),
            ("--agent", file.map(|(name, _)| name.as_str())),
            ("--append-system-prompt", role.and_then(|role| role.instructions)),
        ];
        let mut command = vec![Kind::Claude.real(&self.binary).into()];
        command.extend(settings::flags(agent.config.clone(), launch.policy));
        command.extend(
            valued.iter().filter_map(|(flag, it)| Some(format!("{flag}={}", (*it)?).into())),
        );
        command.extend(launch.request.command.iter().cloned());
        extras.command = Some(command);

        let carried = self.carried_variables().into_iter();
        extras.variables.extend(carried.map(|(name, value)| (name.into(), OsString::from(value))));
        extras.variables.extend(settings::variables(&format!("{}{PREFIX}", launch.gateway_url)));
        // What is sent to the background would end with the turn, unseen.
        if !agent.is_interactive {
            extras.variables.push(("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS".into(), "1".into()));
        }
        extras.kept.push((kept.clone(), home.join("projects")));
    }
}

impl Setup for ClaudeSetup {
    fn binary(&self) -> PathBuf {
        self.binary.clone()
    }

    fn route(&self) -> Route {
        self.route.clone()
    }

    fn home(&self) -> PathBuf {
        self.config.home.clone()
    }

    fn check(&self, role: Option<&Role>, _policy: &Policy, is_confined: bool) -> Result<()> {
        let Some(role) = role else { return Ok(()) };
        let has = |key: &&str| {
            role.settings.get(*key).and_then(Value::as_str).is_some_and(|it| !it.is_empty())
        };
        if has(&"hooks") {
            let (key, fix) = ("hooks".into(), format!("remove them from role `{}`", role.name));
            return Err(AgentError::ReservedSetting { agent: Kind::Claude, key, fix }.into());
        }
        if is_confined && role.is_private && has(&"mcpServers") {
            let (role, key) = (role.name.clone(), "mcpServers".into());
            return Err(AgentError::PrivateValues { role, key }.into());
        }
        Ok(())
    }

    fn for_stand_in(&self) -> Result<serde_json::Value> {
        Ok(json!(UserChoices::new(&provider::base_url(&self.config), self.carried_variables())))
    }

    fn equip(&self, launch: &Launch, turn: Option<&Turn>, extras: &mut JailExtras) -> Result<()> {
        let (home, policy) = (Kind::Claude.home(), launch.policy);
        let carried = json!(files::only(&self.config.all, &[CARRIED]));
        extras.files.push((home.join("settings.json"), carried.to_string().into()));
        // These answer the questions that the terminal interface would ask at each start.
        let trusted = json!({policy.workspace.to_string_lossy(): {"hasTrustDialogAccepted": true}});
        let state = json!({"hasCompletedOnboarding": true, "projects": trusted});
        extras.files.push((home.join(".claude.json"), state.to_string().into()));
        extras.replaced.extend(self.config.system_files());

        let own = self.instructions(&launch.caller.host.home, policy)?;
        self.add_markdown(policy, extras)?;
        let (path, agent) = (home.join("CLAUDE.md"), turn.map(|turn| turn.agent));
        extras.instructions.push(briefing::instructions(path, own, Kind::Claude, agent, policy));
        skills::add(&[self.config.home.join("skills")], &home.join("skills"), policy, extras);

        extras.shown.push(self.binary.clone());
        extras.shown_at.push((self.binary.clone(), Kind::Claude.real(&self.binary)));
        turn.inspect(|turn| self.add_child(launch, turn, extras));
        Ok(())
    }
}

fn is_shown(path: &Path, policy: &Policy) -> bool {
    path.canonicalize().is_ok_and(|real| !policy.hide.covers(&real))
}
