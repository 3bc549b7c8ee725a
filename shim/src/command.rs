//! The command's process: it gives up every privilege, and only then runs the command.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;

use nix::sched::CloneFlags;
use nix::sys::signal::SigSet;
use rustix::process::{Pid, Resource, Rlimit};

use crate::error::During;
use crate::streams::Sources;
use crate::{Channel, Network, Plan, SetupError, Stage, access, privileges, sys, syscalls};

/// To run a script with no `#!`, `execvp` copies the list of arguments onto the stack.
const STACK_BYTES: usize = 8 << 20;

pub(crate) struct Started {
    pub pid: Pid,
    pub landlock_abi: u32,
    pub is_in_cgroup: bool,
    /// The seccomp listener, on which PID 1 hears of the calls that it intercepts.
    pub intercepted: Option<OwnedFd>,
}

/// Returns once the command runs. It starts in `cgroup`, if the kernel lets it.
pub(crate) fn start(
    plan: &Plan,
    network: Network,
    rules: syscalls::Rules,
    streams: Sources,
    cgroup: Option<OwnedFd>,
) -> Result<Started, SetupError> {
    let (ours, init) = Channel::pair().during(Stage::Process, "create a socket")?;
    let become_command = |is_in_cgroup| {
        let Err(error) = confine_and_exec(plan, network, rules, streams, is_in_cgroup, &init);
        let _ = init.send(&Err::<(), _>(error), &[]);
    };
    let placed =
        cgroup.and_then(|cgroup| sys::fork_into(cgroup.as_fd(), || become_command(true)).ok());
    let spawn = || {
        let mut task = || become_command(false);
        // SAFETY: the task changes only the allocator's state and `environ`. If it is killed before
        // it has reported, this function fails and PID 1 exits. After that it allocates only for
        // `exec`, and PID 1 never reads a variable.
        unsafe { sys::vfork(CloneFlags::CLONE_NEWCGROUP, STACK_BYTES, &mut task) }
    };
    let pid =
        placed.map_or_else(spawn, Ok).during(Stage::Namespaces, "start the command's process")?;
    drop(init);

    let (confined, mut listener): (Result<u32, SetupError>, _) =
        ours.receive().during(Stage::Process, "confine the command")?;
    let landlock_abi = confined?;
    // A successful `exec` closes the socket.
    match ours.receive() {
        Ok((Err::<(), SetupError>(error), _)) => Err(error),
        _ => Ok(Started {
            pid,
            landlock_abi,
            is_in_cgroup: placed.is_some(),
            intercepted: listener.pop(),
        }),
    }
}

fn confine_and_exec(
    plan: &Plan,
    network: Network,
    rules: syscalls::Rules,
    streams: Sources,
    is_in_cgroup: bool,
    init: &Channel,
) -> Result<Infallible, SetupError> {
    streams.connect(plan.streams).during(Stage::Process, "connect the standard streams")?;
    if !is_in_cgroup {
        limit_processes(plan).during(Stage::Process, "limit the processes")?;
    }
    let landlock_abi = access::restrict(&plan.grants, network)?;
    let listener = syscalls::deny_dangerous(rules)?;
    privileges::drop_all()?;
    std::env::set_current_dir(&plan.cwd)
        .during(Stage::Process, &format!("enter `{}`", plan.cwd.display()))?;
    plan.umask.map(|mask| rustix::process::umask(rustix::fs::Mode::from_raw_mode(mask)));
    let open_files =
        Rlimit { current: plan.max_open_files, ..rustix::process::getrlimit(Resource::Nofile) };
    rustix::process::setrlimit(Resource::Nofile, open_files)
        .during(Stage::Process, "limit the open files")?;
    let confined = Ok::<_, SetupError>(landlock_abi);
    init.send(&confined, listener.as_ref().map(AsFd::as_fd).as_slice())
        .during(Stage::Process, "tell PID 1")?;
    Err(exec(plan)).during(Stage::Exec, "start the command")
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
fn exec(plan: &Plan) -> io::Error {
    let Some((program, arguments)) = plan.command.split_first() else {
        return io::ErrorKind::InvalidInput.into();
    };
    if let Err(errno) = SigSet::empty().thread_set_mask() {
        return errno.into();
    }
    let variables = plan.environment.iter().map(|(name, value)| (name, value));
    std::process::Command::new(program).args(arguments).env_clear().envs(variables).exec()
}
