//! Starts a command that came in by a jail's entrance.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use serde_json::Value;
use subjail_base::error::Context;
use subjail_base::threads::lock;
use subjail_base::{Error, ErrorKind, Report, Result};
use subjail_shim::exec::{Monitor, Spawner};
use subjail_shim::{Invocation, Jail, Stage};

use super::command::{Command, JailEnding};
use crate::pool::explain_exec;
use crate::supervise::inbox;
use crate::supervise::relay::Meter;
use crate::supervise::streams::Streams;
use crate::supervise::watchdog::Probes;
use crate::{Request, Running, Stdio, delegation};

/// These describe the terminal, so a command gets its caller's and not the jail's.
const TERMINAL_VARIABLES: [&str; 7] =
    ["TERM", "COLORTERM", "COLUMNS", "LINES", "NO_COLOR", "CLICOLOR", "FORCE_COLOR"];

/// Starts further commands in one jail.
pub(in crate::supervise) struct Starter {
    pub jail: Weak<Jail>,
    pub probes: Arc<Probes>,
    /// An open jail has one from its start. Any other gets one for its first `exec`.
    pub spawner: Mutex<Option<Spawner>>,
    pub environment: Vec<(OsString, OsString)>,
    /// The jail's report at its start, which each command's report is made from.
    pub report: Report,
    pub meter: Arc<Meter>,
    pub log: PathBuf,
    pub ending: Arc<JailEnding>,
}

impl delegation::Handler for Starter {
    fn start(
        &self,
        request: Request,
        stdio: Stdio,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Running> {
        // The request may have waited, for a supervisor that was suspended, until its caller left.
        if !is_wanted() {
            return Err(Error::refused("the caller has gone", "ask again"));
        }
        let (sender, inbox) = inbox::new().cannot("create an event descriptor")?;
        let (streams, wiring, descriptors) = Streams::prepare(stdio, &self.report.policy)?;
        let invocation = self.invocation(request, wiring);
        let started_at = Instant::now();
        let monitor = self.spawn(&invocation, descriptors)?;
        let terminal = monitor.started().map_err(|error| match invocation.command.first() {
            Some(program) if error.stage == Stage::Exec => explain_exec(&error, program),
            _ => {
                // A command may have stopped the spawner, so the next one gets a new one.
                lock(&self.spawner)
                    .take_if(|_| started_at.elapsed() >= subjail_shim::exec::PATIENCE);
                Error::new(ErrorKind::Failed, error.to_string()).hint(format!(
                    "try again; if the jail is at its `--processes`, `subjail stop {}` closes it",
                    self.report.label()
                ))
            }
        })?;
        let node = &self.probes.node;
        let relays = streams.of_command(&self.meter, sender.clone());
        let relays = relays.relay(terminal.as_ref(), self.log.clone(), node)?;
        let words = invocation.command.iter().map(|word| word.to_string_lossy().into_owned());
        let report =
            Report { command: words.collect(), notices: Vec::new(), ..self.report.clone() };
        let command = Command::new(monitor, relays, inbox, node, &self.ending, started_at);
        Ok(command.into_running(report, sender, terminal))
    }

    fn perform(&self, name: &str, _: &str, _: &mut dyn Write) -> Result<Value> {
        let message = format!("a jail's entrance has no operation `{name}`");
        Err(Error::bad_input(message, "use the `subjail` that started the jail"))
    }
}

impl Starter {
    pub fn has_only_the_spawner(&self) -> bool {
        let is_alive = |spawner: &Spawner| {
            poll(&mut [PollFd::new(spawner, PollFlags::RDHUP)], Some(&Default::default())) == Ok(0)
        };
        let spawner = self.spawner.try_lock();
        self.probes.count_processes() == 1
            && spawner.is_ok_and(|it| it.as_ref().is_some_and(is_alive))
    }

    fn invocation(&self, request: Request, streams: [subjail_shim::Stream; 3]) -> Invocation {
        // The caller's folder, if that is in the workspace and the jail has it too.
        let workspace = &self.report.policy.workspace;
        let is_there = |cwd: &&PathBuf| {
            let (flags, how) = (
                OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
                ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
            );
            openat2(&self.probes.jail.root, *cwd, flags, Mode::empty(), how).is_ok()
        };
        let cwd = Some(&request.cwd).filter(|cwd| cwd.starts_with(workspace)).filter(is_there);
        let cwd = cwd.unwrap_or(workspace).clone().into_os_string();

        let mut environment = self.environment.clone();
        let is_granted = |name: &&str| self.report.policy.env.contains(*name);
        for name in TERMINAL_VARIABLES.into_iter().filter(|name| !is_granted(name)) {
            environment.retain(|(key, _)| key != name);
            environment.extend(request.variable(name).map(|value| (name.into(), value.into())));
        }
        environment.push(("PWD".into(), cwd.clone()));
        let command = request.command_or_shell();
        Invocation { command, environment, cwd, umask: request.umask, streams }
    }

    /// The spawner is one of the jail's processes, so a command may have killed it.
    fn spawn(&self, invocation: &Invocation, descriptors: Vec<OwnedFd>) -> Result<Monitor> {
        let passed: Vec<BorrowedFd> = descriptors.iter().map(AsFd::as_fd).collect();
        let mut spawner = lock(&self.spawner);
        match spawner.as_ref().map(|spawner| spawner.start(invocation, &passed)) {
            Some(Ok(monitor)) => return Ok(monitor),
            Some(Err(error)) => log::debug!("the jail gets a new spawner: {error}"),
            None => {}
        }
        let jail = self.jail.upgrade().ok_or("it has ended").cannot("enter the jail")?;
        let fresh = spawner.insert(jail.new_spawner().cannot("enter the jail")?);
        fresh.start(invocation, &passed).cannot("enter the jail")
    }
}
