//! Resolves a request for Codex or `wrap` against the user's own Codex set-up.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subjail_policy::{Mode, Policy};

use super::install::Install;
use super::role::{Role, needs};
use super::session::{Claim, Find};
use super::settings::UserSettings;
use super::{Outline, databases, follow_up};
use crate::caller::Local;
use crate::launcher::Operation;
use crate::net::Provider;
use crate::plan::Furnishing;
use crate::store::LiveRun;
use crate::{Error, Request, Result, Span};

/// A request for Codex or `wrap`, resolved against the user's Codex set-up.
pub(crate) struct Preparation {
    pub provider: Option<Arc<Provider>>,
    install: Install,
    user: UserSettings,
    role: Option<Role>,
    resumed: Option<Claim>,
    /// The run whose unapplied edits this one takes over.
    replaced: Option<String>,
}

impl Preparation {
    /// Runs before admission, and may narrow `request` or add to its `from`. `None` if the request
    /// has nothing to do with Codex.
    pub fn new(local: &Local, request: &mut Request) -> Result<Option<Self>> {
        (request.agent.is_some() || request.wrap).then(|| Self::resolve(local, request)).transpose()
    }

    fn resolve(local: &Local, request: &mut Request) -> Result<Self> {
        let install = Install::find()?;
        let user = UserSettings::load(local.host.codex_home())?;
        let needs_model = request.agent.as_ref().is_none_or(|it| it.makes_databases_in.is_none());
        let provider =
            needs_model.then(|| Provider::load(&local.host, &install.binary)).transpose()?;
        let (mut role, mut resumed, mut replaced) = (None, None, None);
        if let Some(mut agent) = request.agent.take() {
            resumed =
                agent.session.as_deref().map(|name| Claim::resume(local, name)).transpose()?;
            let earlier = resumed.as_ref().map(|claim| &claim.stored.record);
            if let Some(earlier) = earlier {
                follow_up::carry_over(local, earlier, &mut agent, request)?;
            }
            let project = agent.project_role.as_ref();
            role = agent
                .role
                .as_deref()
                .map(|name| Role::resolve(name, project, &user))
                .transpose()?;
            if let Some(ceiling) = role.as_ref().and_then(|role| role.highest_mode) {
                lower_mode(local, request, ceiling)?;
            }
            honour_limits(local, request, &user)?;
            if let Some(earlier) = earlier {
                replaced = follow_up::continue_edits(local, earlier, request)?;
            }
            request.agent = Some(agent);
        }
        Ok(Self { provider, install, user, role, resumed, replaced })
    }

    fn check(&self, local: &Local, request: &Request, policy: &Policy) -> Result<()> {
        let is_confined = local.viewer().is_some() || !request.ceilings.is_empty();
        self.role.as_ref().map_or(Ok(()), |role| needs::check(role, policy, is_confined))
    }

    /// Runs after admission.
    pub fn furnish(
        self,
        local: &Local,
        request: &Request,
        policy: &Policy,
        run: &LiveRun,
        gateway_url: &str,
    ) -> Result<Furnishing> {
        if let Some(draft) = request.agent.as_ref().and_then(|it| it.makes_databases_in.as_ref()) {
            return Furnishing::for_databases(&self.install, draft, request, policy, gateway_url);
        }
        self.check(local, request, policy)?;
        let mut furnishing = Furnishing::default();
        furnishing.add_settings(
            &self.user,
            self.role,
            request.agent.as_ref(),
            policy,
            gateway_url,
        )?;
        furnishing.copied = databases::empty(local, &self.install.binary).unwrap_or_default();
        furnishing.add_instructions(&self.user, policy)?;
        furnishing.add_skills(&self.user, &local.host.home, policy);
        furnishing.add_codex(&self.install);
        furnishing.add_stand_ins(&self.install, &self.user, request, policy)?;
        if let Some(agent) = &request.agent {
            let mut claim = self.resumed.map_or_else(|| Claim::create(local, run.id()), Ok)?;
            if let Some(earlier) = &self.replaced {
                run.replaces(earlier);
            }
            claim.begin_turn(run.id(), request, policy)?;
            furnishing.add_agent(&self.install, agent, request, claim)?;
        }
        Ok(furnishing)
    }
}

fn lower_mode(local: &Local, request: &mut Request, ceiling: Mode) -> Result<()> {
    let asked = match request.options.mode() {
        Some(mode) => mode,
        // A profile may name the mode.
        None => local.preview(request)?.mode,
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
fn honour_limits(local: &Local, request: &mut Request, user: &UserSettings) -> Result<()> {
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
        let inherited = local.preview(request)?.limits.timeout_ms.map(Duration::from_millis);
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

    fn perform(self, local: &Local, out: &mut dyn Write) -> Result<Outline> {
        let Self(mut request) = self;
        let policy = local.preview(&request)?;
        let preparation = Preparation::resolve(local, &mut request)?;
        preparation.check(local, &request, &policy)?;
        let session = request.agent.and_then(|agent| agent.session).map(Find::Named);
        let Preparation { role, user: UserSettings { agents, .. }, .. } = preparation;
        Ok(Outline {
            policy,
            role: role.as_ref().map(|role| role.name.clone()),
            nicknames: role.map(|role| role.nicknames).unwrap_or_default(),
            session: session.map(|find| find.perform(local, out)).transpose()?,
            max_threads: agents.max_concurrent_threads_per_session.or(agents.max_threads),
        })
    }
}
