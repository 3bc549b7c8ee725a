//! Resolves a request for an agent, or for `wrap`, against the user's own set-up of that agent.

use std::collections::BTreeSet;
use std::io::Write;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subjail_base::{Error, Result};
use subjail_launcher::adapter::{Adapter, Launch, PreparedAgent};
use subjail_launcher::caller::Caller;
use subjail_launcher::operation::{Operation, Served, serve};
use subjail_launcher::plan::JailExtras;
use subjail_launcher::{Request, Span};
use subjail_net::gateway::Route;
use subjail_policy::{Mode, Policy};

use crate::agent::Agent;
use crate::backend::{Backend, Setup, Turn};
use crate::follow_up;
use crate::outcome::Outline;
use crate::role::{Catalog, Role};
use crate::session::{Claim, Find};
use crate::wrap::{Surroundings, copies};

/// A backend that the launcher can find by name.
pub(crate) trait Registered: Backend + 'static {
    const INSTANCE: &'static Self;
    /// The name of its [`Check`], which only a jail that is granted this agent may ask for.
    const CHECK: &'static str;
}

/// The launcher's adapter for a backend.
pub(crate) struct Jailed<B>(pub B);

impl<B: Registered> Adapter for Jailed<B> {
    fn name(&self) -> &'static str {
        self.0.kind().name()
    }

    fn operations(&self) -> &'static [Served] {
        const { &[serve::<Check<B>>()] }
    }

    fn prepare(&self, caller: &Caller, request: &mut Request) -> Result<Box<dyn PreparedAgent>> {
        Ok(Box::new(Preparation::resolve(B::INSTANCE, caller, request)?))
    }
}

struct Preparation {
    backend: &'static dyn Backend,
    setup: Arc<dyn Setup>,
    /// `None` under `wrap`.
    agent: Option<Agent>,
    role: Option<Role>,
    resumed: Option<Claim>,
    /// The run whose unapplied edits this one takes over.
    replaced: Option<String>,
}

impl Preparation {
    fn resolve(
        backend: &'static dyn Backend,
        caller: &Caller,
        request: &mut Request,
    ) -> Result<Self> {
        let setup = backend.load(&caller.host)?;
        let (mut role, mut resumed, mut replaced) = (None, None, None);
        let mut agent = Agent::of(request)?;
        if let Some(agent) = &mut agent {
            agent.kind = Some(backend.kind());
            request.agent = None;
            resumed =
                agent.session.as_deref().map(|name| Claim::resume(caller, name)).transpose()?;
            let earlier = resumed.as_ref().map(|claim| &claim.stored.record);
            if let Some(earlier) = earlier {
                follow_up::carry_over(caller, earlier, agent, request)?;
            }
            if let Some(name) = &agent.role {
                let users =
                    Catalog::of_user(backend.role_format(), &setup.home(), setup.declared_roles());
                role = Some(Role::resolve(name, agent.project_role.as_ref(), &users)?);
            }
            if let Some(ceiling) = role.as_ref().and_then(|role| role.highest_mode) {
                lower_mode(caller, request, ceiling)?;
            }
            honour_limits(caller, request, &*setup, agent)?;
            if let Some(earlier) = earlier {
                replaced = follow_up::continue_edits(caller, earlier, request)?;
            }
            request.agent = Some(agent.to_request()?);
        }
        Ok(Self { backend, setup, agent, role, resumed, replaced })
    }

    fn check(&self, caller: &Caller, request: &Request, policy: &Policy) -> Result<()> {
        self.role.iter().try_for_each(|role| role.check_mode(policy))?;
        let is_confined = caller.viewer().is_some() || !request.ceilings.is_empty();
        self.setup.check(self.role.as_ref(), policy, is_confined)
    }

    /// Covers each copy of the agent that the jail could run.
    fn add_stand_ins(&self, launch: &Launch, extras: &mut JailExtras) -> Result<()> {
        let Launch { request, policy, gateway_url, .. } = *launch;
        let (kind, binary) = (self.backend.kind(), self.setup.binary());
        // An agent that may start no jail is spared the search for further copies.
        let mut binaries = match request.wrap || policy.limits.max_depth != Some(0) {
            true => copies::find(self.backend.packaging(), request, &policy.workspace),
            false => BTreeSet::new(),
        };
        let around = Surroundings {
            kind,
            policy: policy.clone(),
            binary: kind.real(&binary),
            base_url: format!("{gateway_url}{}", self.setup.route().prefix),
            user: self.setup.for_stand_in()?,
        };
        binaries.insert(binary);
        extras.stand_ins.extend(binaries);
        extras.files.push(around.to_file()?);
        Ok(())
    }
}

impl PreparedAgent for Preparation {
    fn route(&self) -> Route {
        self.setup.route()
    }

    fn equip(self: Box<Self>, launch: &Launch, extras: &mut JailExtras) -> Result<()> {
        let Launch { caller, request, policy, run, .. } = *launch;
        let kind = self.backend.kind();
        self.check(caller, request, policy)?;
        extras.private.push(kind.folder());
        self.add_stand_ins(launch, extras)?;
        let Some(agent) = &self.agent else { return self.setup.equip(launch, None, extras) };

        let mut claim = self.resumed.map_or_else(|| Claim::create(caller, run.id()), Ok)?;
        let (kept, cache) = (claim.stored.kept(), claim.cache(caller, policy)?);
        let turn = Turn { agent, role: self.role.as_ref(), kept, cache };
        self.setup.equip(launch, Some(&turn), extras)?;
        if let Some(earlier) = &self.replaced {
            run.replaces(earlier);
        }
        if let Some(earlier) = claim.stored.record.runs.last() {
            run.follows(&earlier.id)?;
        }
        claim.begin_turn(run.id(), request, policy)?;
        extras.held = Some(Box::new(claim));
        let arguments = request.command.iter().map(|word| word.to_string_lossy().into_owned());
        extras.title = Some(match &agent.headline {
            Some(headline) => vec![format!("{kind}:"), headline.clone()],
            None => [kind.to_string()].into_iter().chain(arguments).collect(),
        });
        for (index, attachment) in agent.attachments.iter().enumerate() {
            extras.files.push((attachment.path(kind, index), attachment.content()?));
        }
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

fn honour_limits(
    caller: &Caller,
    request: &mut Request,
    setup: &dyn Setup,
    agent: &Agent,
) -> Result<()> {
    let limits = setup.limits();
    if let (Some(asked @ 1..), Some(levels)) = (request.options.max_depth, limits.depth)
        && asked >= levels
    {
        return Err(Error::refused(
            format!(
                "`--max-depth {asked}` nests agents deeper than `agents.max_depth = {levels}` allows"
            ),
            format!("lower the flag, or raise the setting in `{}`", setup.home().display()),
        ));
    }
    if let (None, Some(seconds), false) =
        (request.options.timeout, limits.seconds, agent.is_interactive)
    {
        // Without an agent, a request has a timeout only from a profile or a ceiling.
        let inherited = caller.policy_for(request)?.limits.timeout_ms.map(Duration::from_millis);
        let allowed = Duration::from_secs(seconds.get());
        request.options.timeout = Some(Span(inherited.map_or(allowed, |it| it.min(allowed))));
    }
    Ok(())
}

/// Everything that would refuse a request for an agent, without a launch.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub(crate) struct Check<B>(Request, #[serde(skip)] PhantomData<B>);

impl<B> Check<B> {
    pub fn new(request: Request) -> Self {
        Self(request, PhantomData)
    }
}

impl<B: Registered> Operation for Check<B> {
    const NAME: &'static str = B::CHECK;
    type Reply = Outline;

    fn perform(self, caller: &Caller, out: &mut dyn Write) -> Result<Outline> {
        let mut request = self.0;
        let preparation = Preparation::resolve(B::INSTANCE, caller, &mut request)?;
        let policy = caller.policy_for(&request)?;
        preparation.check(caller, &request, &policy)?;
        let Preparation { backend, setup, agent, role, .. } = preparation;
        let session = agent.and_then(|agent| agent.session).map(Find::Named);
        Ok(Outline {
            kind: backend.kind(),
            policy,
            role: role.as_ref().map(|role| role.name.clone()),
            nicknames: role.map(|role| role.nicknames).unwrap_or_default(),
            session: session.map(|find| find.perform(caller, out)).transpose()?,
            max_threads: setup.limits().at_once,
        })
    }
}
