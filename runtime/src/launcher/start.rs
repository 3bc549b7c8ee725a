//! One launch, from request to running command.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use subjail_policy::Mode;
use subjail_shim::Stage;

use super::host_errors::{explain, explain_exec};
use super::{Enclosure, Local, Request, Running, Stdio};
use crate::plan::{self, Ingredients, Layout};
use crate::supervise::{Instruments, Node, Streams, Supervisor};
use crate::{Error, LimitMechanism, Report, Result, admission, codex, delegation, net};

impl Local {
    /// `is_wanted` is asked while a nested launch waits for its turn.
    pub fn start(
        &self,
        mut request: Request,
        stdio: Stdio,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Running> {
        let agent = codex::Preparation::new(self, &mut request)?;
        if request.command.is_empty() && request.agent.is_none() {
            return Err(Error::bad_input("there is no command to run", "name one after `--`"));
        }
        let admitted = admission::admit(self, &request)?;
        let policy = &admitted.policy;
        let parent = self.enclosure.as_ref().map(|jail| &jail.node);
        let (seat, orders) = Node::seat(parent, policy.limits, is_wanted)?;
        let blank = self.host.supply.take(policy.mode < Mode::Full)?;

        let mut run = self.host.store.create(request.name.as_deref(), &seat.ancestors())?;
        seat.begin(run.id(), run.folder());
        let mut network =
            net::Service::prepare(policy, agent.as_ref().and_then(|agent| agent.provider.clone()))?;
        let furnished =
            agent.map(|agent| agent.furnish(self, &request, policy, &run, &network.gateway_url()));
        let furnishing = furnished.transpose()?.unwrap_or_default();
        let (wanted, files) = plan::wanted(self, &admitted)?;
        let staging = self.stage(&run, wanted, &admitted, &request)?;
        let layout = Layout::new(self, &request, &admitted, staging.roots.clone(), files);
        let (streams, wiring, descriptors) = Streams::prepare(stdio, policy, &run)?;
        let plan = Ingredients {
            local: self,
            request: &request,
            admitted: &admitted,
            layout: &layout,
            furnishing: &furnishing,
            network: network.plan(),
            streams: wiring,
            cgroup: seat.make_cgroup(),
            spare: run.folder().join("private"),
        }
        .into_plan()?;

        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut report = Report {
            id: run.id().to_owned(),
            name: request.name.clone(),
            parent: self.viewer().map(str::to_owned),
            command: furnishing.title.clone().unwrap_or_else(|| {
                plan.command.iter().map(|word| word.to_string_lossy().into_owned()).collect()
            }),
            started_ms: since_epoch.as_millis().try_into().unwrap_or(u64::MAX),
            policy: policy.clone(),
            direct_writes: policy.mode == Mode::Full,
            notices: admitted.notices,
            ..Report::default()
        };
        if request.agent.is_some() {
            // `logs -f` may come before the first line of the transcript.
            run.open_log()?;
        }
        run.record_start(&report, &staging)?;
        let free_disk = Instruments::free_disk(run.folder());
        let started_at = Instant::now();
        let passed: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
        let (jail, started) =
            blank.launch(&plan, &passed).map_err(|error| match plan.command.first() {
                Some(program) if error.stage == Stage::Exec => explain_exec(&error, program),
                _ => explain(&error),
            })?;
        drop(descriptors);

        report.enforcement.landlock_abi = started.landlock_abi;
        if started.is_in_cgroup {
            report.enforcement.limits = LimitMechanism::Cgroup;
        }
        let node = seat.node();
        let connected = network
            .attach(started.sockets, node.clone())
            .and_then(|()| streams.relay(started.terminal.as_ref(), &node));
        let enclosure = Enclosure {
            node,
            label: report.label().to_owned(),
            policy: admitted.policy,
            layout,
            root: started.root,
        };
        let enclosure = Arc::new(enclosure);
        let nested = Local { host: self.host.clone(), enclosure: Some(enclosure.clone()) };
        // From here on the command may have changed files, so a failure ends the run and keeps it.
        let relays = connected.map_err(|error| seat.fail(error)).unwrap_or_default();
        let instruments = Arc::new(Instruments {
            jail: enclosure,
            proc: started.proc,
            segments: started.segments,
            is_in_cgroup: started.is_in_cgroup,
            free_disk,
        });
        let supervisor = Supervisor {
            jail: Arc::new(jail),
            instruments,
            caller: self.clone(),
            server: delegation::Server::new(started.listener, nested),
            kept: furnishing.kept.into_iter().map(|(folder, _)| folder).collect(),
            held: furnishing.held,
            is_throwaway: request.throwaway,
            seat,
            orders,
            network,
            relays,
            run,
            staging,
            report,
            started_at,
        };
        supervisor.spawn(started.terminal)
    }
}
