//! The user's Codex, and the home that a jail gets for it, with no credential in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value as Json, json};
use subjail_base::error::Context;
use subjail_base::{Error, Result, text};
use subjail_launcher::adapter::Launch;
use subjail_launcher::host::Host;
use subjail_launcher::plan::JailExtras;
use subjail_net::gateway::Route;
use subjail_policy::Policy;
use toml::{Table, Value};

use super::bundle::{self, PACKAGING};
use super::config::{self, Config, SYSTEM_FILES, SYSTEM_FOLDER};
use super::dialect::{GRAMMAR, Responses};
use super::host_codex::{Answer, HostCodex};
use super::login::{Login, Saved};
use super::requirements::{self, Requirements};
use super::wrap::UserChoices;
use super::{chat, databases, provider, role, settings};
use crate::agent::MODEL;
use crate::backend::{Limits, Setup, Turn};
use crate::files::{self, Cache};
use crate::filter::Filter;
use crate::kind::Kind;
use crate::role::Role;
use crate::{briefing, skills};

const CATALOG: &str = "model_catalog_json";

pub(super) struct CodexSetup {
    binary: PathBuf,
    config: Config,
    limits: Limits,
    requirements: Requirements,
    route: Route,
    /// The child's entry for the gateway, but for its address.
    manner: Table,
    /// The account's models, if they may differ from those that Codex ships with.
    catalog: Option<Vec<u8>>,
}

impl CodexSetup {
    pub fn load(host: &Host) -> Result<Arc<Self>> {
        static LAST: Cache<CodexSetup> = Cache::new();
        let home = host.folder("CODEX_HOME", ".codex");
        let mut watched = SYSTEM_FILES.map(|name| Path::new(SYSTEM_FOLDER).join(name)).to_vec();
        let is_managed = watched.iter().any(|file| file.exists());
        watched.extend([home.join("config.toml"), home.join("auth.json")]);
        watched.push(host.settings_file());
        LAST.get(&watched, || Self::read(host, home, is_managed))
    }

    fn read(host: &Host, home: PathBuf, is_managed: bool) -> Result<Self> {
        let binary = PACKAGING.find()?;
        PACKAGING.check_age(&binary, bundle::manifest(&binary))?;
        let codex = HostCodex { binary: binary.clone(), home: home.clone() };
        let mut config = Config::read(home)?;
        let login = Login::new(&codex, &config);
        // A workspace may send rules from the cloud, which only Codex can fetch.
        let has_workspace =
            matches!(login.saved(), Ok(Saved::ChatGpt(_) | Saved::AccessToken(_) | Saved::Unknown));
        let (requirements, account) = match is_managed || has_workspace {
            true => {
                ask(&codex, &login, &mut config).map(|(rules, account)| (rules, Some(account)))?
            }
            false => Default::default(),
        };

        let login = Login::new(&codex, &config);
        let mut chosen = provider::choose(&config, &login, account.as_ref()).map_err(|error| {
            let needs_hint = error.hints.is_empty();
            if needs_hint {
                error.hint(format!("correct {}", config.path().display()))
            } else {
                error
            }
        })?;
        requirements.check(config.provider_id(), chosen.login)?;
        if let Some(region) = requirements.residency() {
            chosen.provider.add_header("x-openai-internal-codex-residency", region, false)?;
        }
        let is_chatgpt = chosen.login == Some("chatgpt");
        let catalog = match chosen.has_own_models || account.is_some() {
            true => login.lock_if_expiring().map(|_lock| catalog(&codex, is_chatgpt))?,
            false => None,
        };
        let dialect = Responses {
            filter: Filter::for_user(&GRAMMAR, host)?,
            is_built_in: config.provider_id() == "openai",
            is_chatgpt,
        };
        let agents = config.agents()?;
        let limits = Limits {
            at_once: agents.max_concurrent_threads_per_session.or(agents.max_threads),
            depth: agents.max_depth,
            seconds: agents.job_max_runtime_seconds,
        };
        let (provider, dialect) = (Arc::new(chosen.provider), Arc::new(dialect));
        let route = Route { prefix: settings::PREFIX, provider, dialect };
        Ok(Self { binary, config, limits, requirements, route, manner: chosen.manner, catalog })
    }

    /// The models that a child knows.
    fn models(&self) -> Option<Json> {
        let codex = HostCodex { binary: self.binary.clone(), home: self.config.home.clone() };
        match &self.catalog {
            Some(catalog) => serde_json::from_slice(catalog).ok(),
            None => codex.models().inspect_err(|it| log::debug!("no list of models: {it}")).ok(),
        }
    }

    /// The user's settings, under the role's, under the agent's own, under the administrator's.
    fn child_settings(&self, turn: Option<&Turn>, extras: &mut JailExtras) -> Result<Table> {
        let (home, role) = (Kind::Codex.home(), turn.and_then(|turn| turn.role));
        let mut all = self.config.carried(turn.is_some_and(|turn| turn.agent.is_interactive))?;
        if let Some(catalog) = &self.catalog {
            all.remove(CATALOG);
            extras.files.push((home.join("models.json"), catalog.clone()));
        }
        // Only the user's own files may name what is copied in: the rest is read inside the jail.
        let (private, public) = match role.map(|role| (role.is_private, role::settings_of(role))) {
            Some((true, layer)) => (layer, Table::new()),
            other => (Table::new(), other.unwrap_or_default().1),
        };
        files::merge(&mut all, private);
        settings::relocate_files(&mut all, |key, named| {
            let path = config::resolve(&self.config.home, named);
            let content = text::read_file(&path)
                .cannot_with(|| format!("read `{}`, your Codex `{key}`", path.display()))?;
            extras.files.push((home.join(key), content.into()));
            Ok(home.join(key))
        })?;
        if self.catalog.is_some() {
            all.entry(CATALOG).or_insert(settings::path_value(&home.join("models.json")));
        }
        files::merge(&mut all, public);
        files::merge(&mut all, turn.map(|turn| turn.agent.layer()).unwrap_or_default());
        let required = self.requirements.for_child(&all);
        files::merge(&mut all, required);
        Ok(all)
    }
}

impl Setup for CodexSetup {
    fn binary(&self) -> PathBuf {
        self.binary.clone()
    }

    fn route(&self) -> Route {
        self.route.clone()
    }

    fn home(&self) -> PathBuf {
        self.config.home.clone()
    }

    fn declared_roles(&self) -> Vec<(String, PathBuf)> {
        let declared = self.config.all.get("agents").and_then(Value::as_table);
        let file_of = |(name, entry): (&String, &Value)| {
            Some((name.clone(), self.config.home.join(entry.get("config_file")?.as_str()?)))
        };
        declared.into_iter().flatten().filter_map(file_of).collect()
    }

    fn limits(&self) -> Limits {
        self.limits
    }

    fn check(&self, role: Option<&Role>, policy: &Policy, is_confined: bool) -> Result<()> {
        self.requirements.check_policy(policy)?;
        role.map_or(Ok(()), |role| role::check(role, &self.config, policy, is_confined))
    }

    fn for_stand_in(&self) -> Result<Json> {
        serde_json::to_value(UserChoices::of(&self.config)).cannot("describe the jail")
    }

    fn equip(&self, launch: &Launch, turn: Option<&Turn>, extras: &mut JailExtras) -> Result<()> {
        let Launch { caller, request, policy, gateway_url, .. } = *launch;
        let (home, agent) = (Kind::Codex.home(), turn.map(|turn| turn.agent));
        let chosen = self.child_settings(turn, extras)?;
        let mut config = settings::for_child(chosen, &self.manner, policy, gateway_url)?;
        extras.replaced.extend(requirements::system_files());
        let mut flags = Vec::new();
        if agent.is_some_and(|agent| agent.is_interactive) {
            let models = config.contains_key(MODEL).then(|| self.models()).flatten();
            flags = chat::equip(&mut config, models.as_ref(), policy, extras);
        }
        extras.files.push((home.join("config.toml"), config.to_string().into()));
        // Codex reads this file anew when a session is resumed.
        let (path, own) = (home.join("AGENTS.md"), self.config.instructions()?);
        extras.instructions.push(briefing::instructions(path, own, Kind::Codex, agent, policy));
        let folders = [self.config.home.join("skills"), caller.host.home.join(".agents/skills")];
        skills::add(&folders, &home.join("skills"), policy, extras);
        bundle::show(&self.binary, extras);
        extras.shown.extend(PACKAGING.packages_on_the_way(&self.binary));
        let cache = turn.and_then(|turn| turn.cache.as_deref());
        if let Err(cause) = databases::add(launch, &self.binary, cache, extras) {
            log::debug!("this Codex makes its own databases: {cause}");
        }
        if let Some(turn) = turn {
            let arguments = flags.into_iter().map(Into::into).chain(request.command.clone());
            settings::run_codex(&self.binary, arguments, extras);
            extras.kept.push((turn.kept.clone(), home.join("sessions")));
        }
        Ok(())
    }
}

/// Has Codex resolve every layer of its configuration into `config`. Returns its rules, and its
/// answer on the user's account.
fn ask(codex: &HostCodex, login: &Login, config: &mut Config) -> Result<(Requirements, Answer)> {
    let failed = |cause: String| {
        let message = format!("Codex cannot load its configuration: {cause}");
        Error::bad_input(message, "run `codex` by itself to see why")
    };
    std::fs::create_dir_all(&codex.home).cannot("create Codex's folder")?;
    let _lock = login.lock_if_expiring()?;
    let questions = [
        ("config/read", json!({"includeLayers": true})),
        ("configRequirements/read", Json::Null),
        ("account/read", json!({})),
    ];
    let [layers, rules, account] = codex.ask(questions).map_err(|it| failed(it.to_string()))?;
    let rules = files::from_json(rules.map_err(failed)?["requirements"].take());
    config.adopt(layers.map_err(failed)?, &rules);
    Ok((Requirements(rules), account))
}

/// Without it a child knows only the models that Codex ships with, as plain Codex does when offline.
fn catalog(codex: &HostCodex, is_chatgpt: bool) -> Option<Vec<u8>> {
    let listed = codex.models().inspect_err(|cause| log::debug!("no list of models: {cause}"));
    let mut catalog = listed.ok()?;
    let models = catalog.get_mut("models")?.as_array_mut().filter(|models| !models.is_empty())?;
    // A child has no login, and so would pass over the models that only a login may use.
    for model in models.iter_mut().filter(|_| is_chatgpt).filter_map(Json::as_object_mut) {
        model.insert("supported_in_api".into(), true.into());
    }
    Some(catalog.to_string().into())
}
