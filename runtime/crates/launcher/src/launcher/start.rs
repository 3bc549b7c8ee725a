//! One launch, from request to running command.

use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;
use subjail_base::error::Context;
use subjail_base::{Error, LimitMechanism, Report, Result};
use subjail_changes::Staging;
use subjail_net::SecretProxy;
use subjail_policy::Mode;
use subjail_shim::exec::Spawner;
use subjail_shim::{Channel, EmptyJail, Network, Plan, Stage};

use super::engine::Engine;
use super::enter::{Entry, EntryError};
use super::secrets;
use crate::adapter::{Launch, PreparedAgent};
use crate::caller::{Caller, ParentJail};
use crate::plan::{self, Draft, JailExtras};
use crate::pool::{explain, explain_exec};
use crate::store::{LiveRun, now_ms};
use crate::supervise::{Inbox, Node, Probes, RunResources, Slot, Streams};
use crate::view::Layout;
use crate::{GroupIds, QueuedTask, Request, Running, Stdio, admission, delegation};

/// A run that is admitted, staged and planned. Dropping it leaves nothing behind.
pub(super) struct Prepared {
    engine: Engine,
    empty: EmptyJail,
    plan: Plan,
    layout: Layout,
    extras: JailExtras,
    network: subjail_net::Service,
    streams: Streams,
    /// The command's ends of the streams.
    descriptors: Vec<OwnedFd>,
    open: Option<(Spawner, Duration)>,
    run: LiveRun,
    staging: Staging,
    report: Report,
    slot: Slot,
    orders: Inbox,
}

impl Engine {
    /// `is_wanted` is asked while a nested launch waits for a free slot.
    pub fn start(
        &self,
        mut request: Request,
        stdio: Stdio,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Running> {
        if let Some(run) = request.enter.take()
            && let Entry::Running(socket) = self.caller.enter(&run, &mut request)?
        {
            return delegation::start_at(socket, request, stdio).map_err(|error| {
                let is_silent = error.errno() == Some(nix::libc::EAGAIN);
                if is_silent { EntryError::Silent { run }.into() } else { error }
            });
        }
        let prepared = self.prepare(request, stdio, is_wanted)?;
        subjail_base::interrupt::check().cannot("start the command")?;
        prepared.launch()
    }

    fn prepare(
        &self,
        mut request: Request,
        stdio: Stdio,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Prepared> {
        let has_command = !request.command.is_empty() || request.agent.is_some();
        if !has_command && request.idle.is_none() {
            return Err(Error::bad_input("there is no command to run", "name one after `--`"));
        }
        if has_command && request.idle.is_some() {
            return Err(Error::bad_input("an open jail has no command", "run it with `exec`"));
        }
        let agents = self.prepare_agents(&mut request)?;
        self.prepare_with(request, stdio, agents, JailExtras::default(), is_wanted)
    }

    fn run_helper(&self, request: Request, extras: JailExtras) -> Result<Report> {
        let caller = Caller { host: self.caller.host.clone(), parent: None };
        let user = Self { caller, node: None, ..self.clone() };
        user.prepare_with(request, Stdio::default(), Vec::new(), extras, &|| true)?.launch()?.wait()
    }

    fn prepare_with(
        &self,
        request: Request,
        stdio: Stdio,
        agents: Vec<Box<dyn PreparedAgent>>,
        mut extras: JailExtras,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Prepared> {
        let caller = &self.caller;
        let mut admitted = admission::admit(caller, &request)?;
        let surroundings = plan::survey(caller, &request, &mut admitted)?;
        let admitted = &admitted;
        let policy = &admitted.policy;
        self.check_agent_names(policy)?;
        let tokens = Arc::new(self.tokens_for(&request, policy)?);
        let proxy = SecretProxy::new(&policy.network.secrets, &tokens)?;
        proxy.iter().for_each(|proxy| secrets::equip(proxy, &mut extras));
        let parent = self.node.as_ref();
        let (slot, orders) = Node::slot(parent, policy.limits, is_wanted)?;
        let is_confined = policy.mode < Mode::Full;
        let spare = self.pool.take(if is_confined { Network::Own } else { Network::Hosts })?;

        let name = request.name.as_deref().map(|name| (name, &*request.cwd));
        let mut run = match &request.queued_as {
            None => caller.host.store.create(name, &slot.ancestors())?,
            Some(id) => caller.host.take_queued(caller.viewer(), id).ok_or_else(|| {
                Error::bad_input(format!("`{id}` is no longer queued"), "start the task again")
            })?,
        };
        slot.begin(run.id(), run.folder());
        if let Some((earlier, label)) = &request.follows {
            if !run.follows(earlier)? {
                return Err(EntryError::Busy { run: label.clone() }.into());
            }
            run.replaces(earlier);
        }
        let mut network = subjail_net::Service::prepare(
            policy,
            agents.iter().map(|agent| agent.route()).collect(),
        )?
        .with_secrets(proxy);
        if request.trace.is_some_and(|trace| trace.reveals_ports) {
            network.reveal_ports();
        }
        extras.command = extras.command.or(request.traced_command());
        let launch = Launch {
            caller,
            request: &request,
            policy,
            run: &run,
            gateway_url: &network.gateway_url(),
            run_helper: &|request, extras| self.run_helper(request, extras),
        };
        agents.into_iter().try_for_each(|agent| agent.equip(&launch, &mut extras))?;
        let (wanted, files) = plan::wanted(caller, admitted)?;
        let mut draft = Draft::new(&caller.host, &request, admitted, surroundings, &extras);
        // The jail builds its home while the rest is planned.
        let empty = self.pool.house(spare, draft.home(&wanted, run.folder())?)?;

        let reading = caller.lock_for_reading(wanted.iter().map(|root| &*root.path))?;
        let mut staging = caller.stage(&run, wanted, admitted, &request)?;
        drop(reading);
        draft.allow_throwaway_writes(&mut staging, run.folder())?;
        let has_log = stdio.log || request.agent.is_some() || request.idle.is_some();
        // An open jail has no streams. Each of its commands brings its own.
        let stdio = if request.idle.is_some() { Stdio::default() } else { stdio };
        let (streams, wiring, mut descriptors) = Streams::prepare(stdio, policy)?;
        let mut open = None;
        if let Some(idle) = request.idle {
            let (spawner, its_end) = Spawner::pair().cannot("create a socket")?;
            (open, descriptors) = (Some((spawner, idle)), vec![its_end]);
        }
        let layout = draft.layout(staging.roots.clone(), files);
        let plan = draft.finish(
            self.pool.binary()?,
            &layout,
            &staging.marked,
            network.plan(),
            wiring,
            slot.make_cgroup(&empty, request.is_worth_a_scope()),
        )?;
        let report = Report {
            id: run.id().to_owned(),
            name: run.name().map(str::to_owned),
            profile: request.options.profile,
            parent: caller.viewer().map(str::to_owned),
            command: extras
                .title
                .clone()
                .or(open.is_some().then(|| vec!["open".into()]))
                .unwrap_or_else(|| {
                    plan.command.iter().map(|word| word.to_string_lossy().into_owned()).collect()
                }),
            started_ms: now_ms(),
            direct_writes: !is_confined,
            policy: policy.clone(),
            notices: admitted.notices.clone(),
            has_log,
            ..Report::default()
        };
        run.record_start(&report, &staging)?;
        if let Some(files) = &admitted.files {
            files.keep_watched(self.pool.binary()?, caller.host.store.root());
        }
        Ok(Prepared {
            engine: Self { tokens, ..self.clone() },
            empty,
            plan,
            layout,
            extras,
            network,
            streams,
            descriptors,
            open,
            run,
            staging,
            report,
            slot,
            orders,
        })
    }
}

impl delegation::Handler for Engine {
    fn start(
        &self,
        request: Request,
        stdio: Stdio,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Running> {
        Engine::start(self, request, stdio, is_wanted)
    }

    fn perform(&self, name: &str, arguments: &str, out: &mut dyn Write) -> Result<Value> {
        self.perform_named(name, arguments, out)
    }

    fn keep_group(
        &self,
        tasks: Vec<QueuedTask>,
        holder: &Channel,
        on_open: &dyn Fn(&GroupIds),
    ) -> Result<()> {
        Engine::keep_group(self, tasks, holder, on_open)
    }
}

impl Prepared {
    /// Starts the command. The run is supervised by whichever thread waits for its progress.
    pub fn launch(self) -> Result<Running> {
        let Self { engine, plan, extras, mut network, run, mut report, slot, .. } = self;
        let caller = engine.caller.clone();
        let free_disk = Probes::free_disk(caller.host.store.root());
        let started_at = Instant::now();
        let passed: Vec<_> = self.descriptors.iter().map(AsFd::as_fd).collect();
        let (jail, started) =
            self.empty.launch(&plan, &passed).map_err(|error| match plan.command.first() {
                Some(program) if error.stage == Stage::Exec => explain_exec(&error, program),
                _ => explain(&error),
            })?;
        drop(self.descriptors);
        let are_mounts_kept = engine.pool.keep_mounts(&jail);

        report.enforcement.landlock_abi = started.landlock_abi;
        if started.is_in_cgroup {
            report.enforcement.limits = LimitMechanism::Cgroup;
        }
        let node = slot.node();
        let connected = network.attach(started.sockets, node.clone()).and_then(|()| {
            self.streams.relay(started.terminal.as_ref(), run.store().log_path(run.id()), &node)
        });
        // From here on the command may have changed files, so a failure ends the run and keeps it.
        let relays = connected.map_err(|error| slot.fail(error)).unwrap_or_default();
        let parent = Arc::new(ParentJail {
            id: report.id.clone(),
            label: report.label().to_owned(),
            policy: report.policy.clone(),
            layout: self.layout,
            root: started.root,
        });
        let as_caller = Caller { host: caller.host.clone(), parent: Some(parent.clone()) };
        let nested = Engine { caller: as_caller, node: Some(node.clone()), ..engine };
        let probes = Arc::new(Probes {
            jail: parent,
            node,
            proc: started.proc,
            segments: started.segments,
            is_in_cgroup: started.is_in_cgroup,
            is_open: self.open.is_some(),
            free_disk,
        });
        let resources = RunResources {
            jail: Arc::new(jail),
            are_mounts_kept,
            server: delegation::Server::new(started.listener, Arc::new(nested)),
            kept: extras.kept.into_iter().map(|(folder, _)| folder).collect(),
            held: extras.held,
            environment: plan.environment,
            open: self.open,
            orders: self.orders,
            staging: self.staging,
            probes,
            caller,
            slot,
            network,
            relays,
            run,
            report,
            started_at,
        };
        Ok(resources.into_running(started.terminal))
    }
}
