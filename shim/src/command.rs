//! The command's process: it gives up every privilege, and only then runs the command.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::time::Duration;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::SigSet;
use rustix::process::{Pid, Resource, Rlimit};

use crate::error::During;
use crate::messages::Invocation;
use crate::streams::Sources;
use crate::{Channel, Network, Plan, SetupError, Stage, access, privileges, sys, syscalls};

/// To run a script with no `#!`, `execvp` copies the list of arguments onto the stack.
const STACK_BYTES: usize = 8 << 20;
/// On kernels whose Landlock does not scope signals, a command can stop a spawner as it starts.
const SPAWNER_PATIENCE: Duration = Duration::from_secs(5);

/// How every command of a jail is confined.
pub(crate) struct Confinement {
    pub plan: Plan,
    pub network: Network,
    pub rules: syscalls::Rules,
    /// After the first start, this is set only if the kernel let a process start in it.
    pub cgroup: Option<OwnedFd>,
}

pub(crate) struct Confined {
    pub landlock_abi: u32,
    /// The seccomp listener, on which PID 1 hears of the calls that it intercepts.
    pub intercepted: Option<OwnedFd>,
}

impl Confinement {
    /// Starts the plan's command, and returns once it runs.
    pub fn start_command(&mut self, streams: Sources) -> Result<(Pid, Confined), SetupError> {
        let (ours, init) = Channel::pair().during(Stage::Process, "create a socket")?;
        let become_command = |this: &Self| {
            let connected = streams.connect(this.plan.streams);
            let confined = connected
                .during(Stage::Process, "connect the standard streams")
                .and_then(|()| this.confine(&init));
            let error =
                confined.err().unwrap_or_else(|| exec(&this.plan.command, &this.plan.environment));
            let _ = init.send(&Err::<(), _>(error), &[]);
        };
        let pid = match self.fork_first(become_command)? {
            Some(pid) => pid,
            None => {
                // SAFETY: the task changes only the allocator's state and `environ`. If it is
                // killed before it has reported, this function fails and PID 1 exits. After that it
                // allocates only for `exec`.
                unsafe {
                    sys::vfork(CloneFlags::empty(), STACK_BYTES, &mut || become_command(self))
                }
                .during(Stage::Process, "start the command's process")?
            }
        };
        drop(init);
        let confined = Confined::receive(&ours)?;
        await_exec(&ours).map(|()| (pid, confined))
    }

    /// Starts a confined process that runs `main` on `socket`, and returns once it is confined.
    /// `is_first` means that PID 1 has started nothing yet, and still has its capabilities.
    pub fn start_spawner(
        &mut self,
        socket: BorrowedFd,
        main: fn(OwnedFd, ()),
        is_first: bool,
    ) -> Result<Confined, SetupError> {
        let (ours, init) = Channel::pair().during(Stage::Process, "create a socket")?;
        let become_spawner = |this: &Self| match this.confine(&init) {
            Ok(()) => sys::start_afresh(socket, (), main),
            Err(error) => drop(init.send(&Err::<(), _>(error), &[])),
        };
        if !is_first || self.fork_first(become_spawner)?.is_none() {
            let task = || become_spawner(self);
            match &self.cgroup {
                Some(cgroup) => sys::fork_into(cgroup.as_fd(), false, task).map(drop),
                None => sys::fork(CloneFlags::empty(), task).map(drop),
            }
            .during(Stage::Process, "start the spawner")?;
        }
        drop(init);
        let _ = ours.socket().set_read_timeout(Some(SPAWNER_PATIENCE));
        Confined::receive(&ours)
    }

    /// Runs `task` in the cgroup, if the kernel lets it. Otherwise the jail goes without one, and
    /// PID 1 enters a cgroup namespace, which the process that the caller then starts inherits.
    fn fork_first(&mut self, task: impl FnOnce(&Self)) -> Result<Option<Pid>, SetupError> {
        let fork = |cgroup: &OwnedFd| sys::fork_into(cgroup.as_fd(), true, || task(self)).ok();
        let placed = self.cgroup.as_ref().and_then(fork);
        if placed.is_none() {
            self.cgroup = None;
            unshare(CloneFlags::CLONE_NEWCGROUP)
                .during(Stage::Namespaces, "create a cgroup namespace")?;
        }
        Ok(placed)
    }

    /// Confines the calling process, and tells PID 1.
    fn confine(&self, init: &Channel) -> Result<(), SetupError> {
        let plan = &self.plan;
        if self.cgroup.is_none() {
            limit_processes(plan).during(Stage::Process, "limit the processes")?;
        }
        let landlock_abi = access::restrict(&plan.grants, self.network)?;
        let listener = syscalls::deny_dangerous(self.rules)?;
        privileges::drop_all()?;
        enter(&plan.cwd, plan.umask)?;
        let open_files =
            Rlimit { current: plan.max_open_files, ..rustix::process::getrlimit(Resource::Nofile) };
        rustix::process::setrlimit(Resource::Nofile, open_files)
            .during(Stage::Process, "limit the open files")?;
        let confined = Ok::<_, SetupError>(landlock_abi);
        init.send(&confined, listener.as_ref().map(AsFd::as_fd).as_slice())
            .during(Stage::Process, "tell PID 1")
    }
}

impl Confined {
    fn receive(channel: &Channel) -> Result<Self, SetupError> {
        let (confined, mut listener): (Result<u32, SetupError>, _) =
            channel.receive().during(Stage::Process, "confine the command")?;
        Ok(Self { landlock_abi: confined?, intercepted: listener.pop() })
    }
}

/// For a monitor, which is confined already. Returns once the command runs.
pub(crate) fn start_further(invocation: &Invocation, streams: Sources) -> Result<Pid, SetupError> {
    let (ours, monitor) = Channel::pair().during(Stage::Process, "create a socket")?;
    let mut task = || {
        let entered = streams
            .connect(invocation.streams)
            .during(Stage::Process, "connect the standard streams")
            .and_then(|()| enter(&invocation.cwd, invocation.umask));
        let error =
            entered.err().unwrap_or_else(|| exec(&invocation.command, &invocation.environment));
        let _ = monitor.send(&Err::<(), _>(error), &[]);
    };
    // SAFETY: the task changes only the allocator's state and `environ`. Another command could kill
    // it in between, and so crash this monitor, which that command could have killed anyway: the
    // monitor has no right that it lacks, and the launcher bounds what it reads from it.
    let pid = unsafe { sys::vfork(CloneFlags::empty(), STACK_BYTES, &mut task) }
        .during(Stage::Process, "start a process in the jail")?;
    drop(monitor);
    await_exec(&ours).map(|()| pid)
}

/// A successful `exec` closes the other end of `channel`.
fn await_exec(channel: &Channel) -> Result<(), SetupError> {
    channel.receive().map_or(Ok(()), |(failure, _)| failure)
}

fn enter(cwd: &OsStr, umask: Option<u32>) -> Result<(), SetupError> {
    umask.map(|mask| rustix::process::umask(rustix::fs::Mode::from_raw_mode(mask)));
    std::env::set_current_dir(cwd).during(Stage::Process, &format!("enter `{}`", cwd.display()))
}

fn limit_processes(plan: &Plan) -> io::Result<()> {
    if let Some(wanted) = plan.max_processes {
        // Set inside the user namespace, this counts only the jail's tasks, PID 1 among them.
        let ceiling = rustix::process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX);
        let limit = Some(wanted.saturating_add(1).min(ceiling));
        rustix::process::setrlimit(Resource::Nproc, Rlimit { current: limit, maximum: limit })?;
    }
    Ok(())
}

/// Every descriptor but the standard streams closes here: the shim opens none without `CLOEXEC`.
fn exec(command: &[OsString], environment: &[(OsString, OsString)]) -> SetupError {
    let cause = match (command.split_first(), SigSet::empty().thread_set_mask()) {
        (None, _) => io::ErrorKind::InvalidInput.into(),
        (_, Err(errno)) => errno.into(),
        (Some((program, arguments)), Ok(())) => {
            let variables = environment.iter().map(|(name, value)| (name, value));
            std::process::Command::new(program).args(arguments).env_clear().envs(variables).exec()
        }
    };
    SetupError::new(Stage::Exec, "start the command", cause)
}
