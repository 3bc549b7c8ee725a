//! One launch, from request to running command.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Instant;

use subjail_policy::Mode;
use subjail_shim::{Blank, Network, Plan, Stage};

use super::survey::{Series, Survey};
use crate::caller::{Enclosure, Local};
use crate::changes::Staging;
use crate::plan::Furnishing;
use crate::plan::{self, Draft, Layout};
use crate::store::{LiveRun, now_ms};
use crate::supervise::{Charge, Inbox, Instruments, Node, Seat, Streams};
use crate::supply::{explain, explain_exec};
use crate::{
    Error, LimitMechanism, Report, Request, Result, Running, Stdio, codex, delegation, net,
};

/// A run that is admitted, staged and planned. Dropping it leaves nothing behind.
pub(crate) struct Prepared {
    caller: Local,
    blank: Blank,
    plan: Plan,
    layout: Layout,
    furnishing: Furnishing,
    network: net::Service,
    streams: Streams,
    /// The command's ends of the streams.
    descriptors: Vec<OwnedFd>,
    run: LiveRun,
    staging: Staging,
    report: Report,
    seat: Seat,
    orders: Inbox,
}

impl Local {
    /// `is_wanted` is asked while a nested launch waits for its turn.
    pub fn prepare(
        &self,
        mut request: Request,
        stdio: Stdio,
        series: Option<&Series>,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Prepared> {
        let agent = codex::Preparation::new(self, &mut request)?;
        if request.command.is_empty() && request.agent.is_none() {
            return Err(Error::bad_input("there is no command to run", "name one after `--`"));
        }
        let survey = match series {
            Some(series) => series.survey(self, &request)?,
            None => Survey::take(self, &request)?,
        };
        let admitted = &survey.admitted;
        let policy = &admitted.policy;
        let parent = self.enclosure.as_ref().map(|jail| &jail.node);
        let (seat, orders) = Node::seat(parent, policy.limits, is_wanted)?;
        let is_confined = policy.mode < Mode::Full;
        let spare =
            self.host.supply.take(if is_confined { Network::Own } else { Network::Hosts })?;

        let mut run = self.host.store.create(request.name.as_deref(), &seat.ancestors())?;
        seat.begin(run.id(), run.folder());
        let network =
            net::Service::prepare(policy, agent.as_ref().and_then(|agent| agent.provider.clone()))?;
        let furnished =
            agent.map(|agent| agent.furnish(self, &request, policy, &run, &network.gateway_url()));
        let furnishing = furnished.transpose()?.unwrap_or_default();
        let (wanted, files) = plan::wanted(self, admitted)?;
        let mut draft = Draft::new(&self.host, &request, admitted, &survey.toolchains, &furnishing);
        // The jail builds its home while the rest is planned.
        let blank = self.host.supply.house(spare, draft.home(&wanted, run.folder())?)?;

        let staging = self.stage(&run, wanted, admitted, &request)?;
        let has_log = stdio.log || request.agent.is_some();
        let (streams, wiring, descriptors) = Streams::prepare(stdio, policy)?;
        let layout = draft.layout(staging.roots.clone(), files);
        let plan =
            draft.finish(&layout, &staging.marked, network.plan(), wiring, seat.make_cgroup())?;
        let report = Report {
            id: run.id().to_owned(),
            name: request.name,
            parent: self.viewer().map(str::to_owned),
            command: furnishing.title.clone().unwrap_or_else(|| {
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
        Ok(Prepared {
            caller: self.clone(),
            blank,
            plan,
            layout,
            furnishing,
            network,
            streams,
            descriptors,
            run,
            staging,
            report,
            seat,
            orders,
        })
    }
}

impl Prepared {
    /// Starts the command. The run is supervised by whichever thread waits for its progress.
    pub fn launch(self) -> Result<Running> {
        let Self { caller, plan, furnishing, mut network, run, mut report, seat, .. } = self;
        let free_disk = Instruments::free_disk(caller.host.store.root());
        let started_at = Instant::now();
        let passed: Vec<_> = self.descriptors.iter().map(AsFd::as_fd).collect();
        let (jail, started) =
            self.blank.launch(&plan, &passed).map_err(|error| match plan.command.first() {
                Some(program) if error.stage == Stage::Exec => explain_exec(&error, program),
                _ => explain(&error),
            })?;
        drop(self.descriptors);

        report.enforcement.landlock_abi = started.landlock_abi;
        if started.is_in_cgroup {
            report.enforcement.limits = LimitMechanism::Cgroup;
        }
        let node = seat.node();
        let connected = network
            .attach(started.sockets, node.clone())
            .and_then(|()| self.streams.relay(started.terminal.as_ref(), &run, &node));
        // From here on the command may have changed files, so a failure ends the run and keeps it.
        let relays = connected.map_err(|error| seat.fail(error)).unwrap_or_default();
        let enclosure = Arc::new(Enclosure {
            node,
            label: report.label().to_owned(),
            policy: report.policy.clone(),
            layout: self.layout,
            root: started.root,
        });
        let nested = Local { host: caller.host.clone(), enclosure: Some(enclosure.clone()) };
        let instruments = Arc::new(Instruments {
            jail: enclosure,
            proc: started.proc,
            segments: started.segments,
            is_in_cgroup: started.is_in_cgroup,
            free_disk,
        });
        let charge = Charge {
            jail: Arc::new(jail),
            server: delegation::Server::new(started.listener, nested),
            kept: furnishing.kept.into_iter().map(|(folder, _)| folder).collect(),
            held: furnishing.held,
            orders: self.orders,
            staging: self.staging,
            instruments,
            caller,
            seat,
            network,
            relays,
            run,
            report,
            started_at,
        };
        Ok(charge.into_running(started.terminal))
    }
}
