//! Resolves a request for Codex or `wrap` against the user's own Codex set-up.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subjail_base::{Error, Result};
use subjail_launcher::adapter::{Adapter, Launch, PreparedAgent};
use subjail_launcher::caller::Caller;
use subjail_launcher::operation::{Operation, Served};
use subjail_launcher::plan::JailExtras;
use subjail_launcher::{Request, Span};
use subjail_net::Provider;
use subjail_policy::{Mode, Policy};

use super::extras::ExtrasBuilder;
use super::install::Install;
use super::role::{Role, needs};
use super::session::{Claim, Find};
use super::settings::UserSettings;
use super::{Agent, Outline, databases, follow_up};

/// The adapter for OpenAI's Codex CLI.
pub struct Codex;

impl Adapter for Codex {
    fn name(&self) -> &'static str {
        "codex"
    }

    fn operations(&self) -> &'static [Served] {
        super::OPERATIONS
    }

    fn prepare(&self, caller: &Caller, request: &mut Request) -> Result<Box<dyn PreparedAgent>> {
        Ok(Box::new(Preparation::resolve(caller, request)?))
    }
}

/// A request for Codex or `wrap`, resolved against the user's Codex set-up.
struct Preparation {
    provider: Arc<Provider>,
    agent: Option<Agent>,
    install: Install,
    user: UserSettings,
    role: Option<Role>,
    resumed: Option<Claim>,
    /// The run whose unapplied edits this one takes over.
    replaced: Option<String>,
}

impl Preparation {
    fn resolve(caller: &Caller, request: &mut Request) -> Result<Self> {
        let install = Install::find()?;
        let home = caller.host.folder("CODEX_HOME", ".codex");
        let user = UserSettings::load(home.clone())?;
        let provider = Provider::load(home, &install.binary)?;
        let (mut role, mut resumed, mut replaced) = (None, None, None);
        let mut agent = Agent::of(request)?;
        if let Some(agent) = &mut agent {
            request.agent = None;
            resumed =
                agent.session.as_deref().map(|name| Claim::resume(caller, name)).transpose()?;
            let earlier = resumed.as_ref().map(|claim| &claim.stored.record);
            if let Some(earlier) = earlier {
                follow_up::carry_over(caller, earlier, agent, request)?;
            }
            let project = agent.project_role.as_ref();
            role = agent
                .role
                .as_deref()
                .map(|name| Role::resolve(name, project, &user))
                .transpose()?;
            if let Some(ceiling) = role.as_ref().and_then(|role| role.highest_mode) {
                lower_mode(caller, request, ceiling)?;
            }
            honour_limits(caller, request, &user)?;
            if let Some(earlier) = earlier {
                replaced = follow_up::continue_edits(caller, earlier, request)?;
            }
            request.agent = Some(agent.to_request()?);
        }
        Ok(Self { provider, agent, install, user, role, resumed, replaced })
    }

    fn check(&self, caller: &Caller, request: &Request, policy: &Policy) -> Result<()> {
        let is_confined = caller.viewer().is_some() || !request.ceilings.is_empty();
        self.role.as_ref().map_or(Ok(()), |role| needs::check(role, policy, is_confined))
    }
}

impl PreparedAgent for Preparation {
    fn provider(&self) -> Arc<Provider> {
        self.provider.clone()
    }

    fn equip(self: Box<Self>, launch: &Launch, extras: &mut JailExtras) -> Result<()> {
        let Launch { caller, request, policy, run, gateway_url, .. } = *launch;
        self.check(caller, request, policy)?;
        let mut builder = ExtrasBuilder::new(extras);
        builder.add_settings(&self.user, self.role, self.agent.as_ref(), policy, gateway_url)?;
        builder.add_instructions(&self.user, policy)?;
        builder.add_skills(&self.user, &caller.host.home, policy);
        builder.add_codex(&self.install);
        builder.add_stand_ins(&self.install, &self.user, request, policy)?;
        if let Some(agent) = &self.agent {
            let mut claim = self.resumed.map_or_else(|| Claim::create(caller, run.id()), Ok)?;
            if let Some(earlier) = &self.replaced {
                run.replaces(earlier);
            }
            claim.begin_turn(run.id(), request, policy)?;
            builder.add_agent(&self.install, agent, request, claim)?;
        }
        extras.copied.extend(databases::empty(launch, &self.install).unwrap_or_default());
        Ok(())
    }
}

fn lower_mode(caller: &Caller, request: &mut Request, ceiling: Mode) -> Result<()> {
    let asked = match request.options.mode() {
        Some(mode) => mode,
        // A profile may name the mode.
        None => caller.policy_for(request)?.mode,
    };
    let options = &mut request.options;
    (options.sandbox, options.writable) = (Some(asked.min(ceiling)), false);
    if ceiling == Mode::ReadOnly {
        options.read.append(&mut options.write);
        options.only.clear();
    }
    Ok(())
}

/// The limits under `[agents]` in the user's Codex settings.
fn honour_limits(caller: &Caller, request: &mut Request, user: &UserSettings) -> Result<()> {
    if let (Some(asked @ 1..), Some(levels)) = (request.options.max_depth, user.agents.max_depth)
        && asked >= levels
    {
        return Err(Error::refused(
            format!(
                "`--max-depth {asked}` nests agents deeper than `agents.max_depth = {levels}` allows"
            ),
            format!(
                "lower the flag, or raise the setting in `{}/config.toml`",
                user.home.display()
            ),
        ));
    }
    if let (None, Some(seconds)) = (request.options.timeout, user.agents.job_max_runtime_seconds) {
        // Without an agent, a request has a timeout only from a profile or a ceiling.
        let inherited = caller.policy_for(request)?.limits.timeout_ms.map(Duration::from_millis);
        let allowed = Duration::from_secs(seconds.get());
        request.options.timeout = Some(Span(inherited.map_or(allowed, |it| it.min(allowed))));
    }
    Ok(())
}

/// Everything that would refuse a request for an agent, without a launch.
#[derive(Serialize, Deserialize)]
pub(super) struct Check(pub Request);

impl Operation for Check {
    const NAME: &'static str = "codex-check";
    type Reply = Outline;

    fn perform(self, caller: &Caller, out: &mut dyn Write) -> Result<Outline> {
        let Self(mut request) = self;
        let preparation = Preparation::resolve(caller, &mut request)?;
        let policy = caller.policy_for(&request)?;
        preparation.check(caller, &request, &policy)?;
        let session =
            preparation.agent.as_ref().and_then(|agent| agent.session.clone()).map(Find::Named);
        let Preparation { role, user: UserSettings { agents, .. }, .. } = preparation;
        Ok(Outline {
            policy,
            role: role.as_ref().map(|role| role.name.clone()),
            nicknames: role.map(|role| role.nicknames).unwrap_or_default(),
            session: session.map(|find| find.perform(caller, out)).transpose()?,
            max_threads: agents.max_concurrent_threads_per_session.or(agents.max_threads),
        })
    }
}
