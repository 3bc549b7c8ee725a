//! PID 2: builds the root, gives up every privilege, and becomes the command.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use nix::sched::{CloneFlags, setns};
use nix::sys::signal::SigSet;
use rustix::fs::{Mode, OFlags, open};
use rustix::process::{Resource, Rlimit};
use rustix::{pty, stdio, termios};
use serde::{Deserialize, Serialize};

use crate::error::During;
use crate::jail::Confirmation;
use crate::root::Root;
use crate::{Channel, Plan, SetupError, Stage, Stream, access, network, privileges, sys, syscalls};

/// PID 1's part of the plan.
#[derive(Serialize, Deserialize)]
pub(crate) struct Wishes {
    pub network: Option<network::Plan>,
    pub timeout: Option<Duration>,
}

/// Comes with the launcher's descriptors, then the terminal's slave side and the rename listener.
#[derive(Serialize, Deserialize)]
pub(crate) struct Built {
    pub confirmation: Confirmation,
    pub has_rename_listener: bool,
}

pub(crate) fn main(launcher: &Channel, init: &Channel, is_in_cgroup: bool) -> ! {
    let Err(error) = confine_and_exec(launcher, init, is_in_cgroup);
    let _ = init.send(&Err::<(), _>(error), &[]);
    sys::exit(1)
}

fn confine_and_exec(
    launcher: &Channel,
    init: &Channel,
    is_in_cgroup: bool,
) -> Result<Infallible, SetupError> {
    // These two need no plan, so they are done while the launcher makes it.
    let renames = syscalls::deny_dangerous()?;
    let root = Root::empty()?;

    let (plan, passed): (Plan, _) =
        launcher.receive().during(Stage::Process, "receive the plan")?;
    tell(init, Wishes { network: plan.network.clone(), timeout: plan.timeout }, &[])?;
    let root = root.build(&plan, &passed)?;
    let proc = open("/proc", OFlags::CLOEXEC, Mode::empty()).during(Stage::Proc, "open /proc")?;
    let segments = open("/proc/sysvipc/shm", OFlags::CLOEXEC, Mode::empty()).ok();
    let listener =
        UnixListener::bind(&plan.listener).during(Stage::Process, "listen for requests")?;
    let landlock_abi = access::restrict(&plan)?;
    let terminal =
        connect_streams(&plan, &passed).during(Stage::Process, "connect the standard streams")?;
    if !is_in_cgroup {
        limit_processes(&plan).during(Stage::Process, "limit the processes")?;
    }
    enter_workspace(&plan).during(Stage::Process, &format!("enter `{}`", plan.cwd.display()))?;

    let ((), network) = init.receive().during(Stage::Process, "hear from PID 1")?;
    for namespace in network {
        setns(namespace, CloneFlags::CLONE_NEWNET)
            .during(Stage::Namespaces, "join the jail's network")?;
    }
    privileges::drop_all()?;

    let confirmation = Confirmation {
        landlock_abi,
        is_in_cgroup,
        has_segments: segments.is_some(),
        has_terminal: terminal.is_some(),
    };
    let mut handed = vec![root.as_fd(), proc.as_fd(), listener.as_fd()];
    handed
        .extend(segments.iter().chain(terminal.iter().flatten()).chain(&renames).map(AsFd::as_fd));
    tell(init, Built { confirmation, has_rename_listener: renames.is_some() }, &handed)?;
    if terminal.is_some() {
        init.receive::<()>().during(Stage::Process, "wait for the terminal")?;
    }
    Err(exec(&plan)).during(Stage::Exec, "start the command")
}

fn tell(
    init: &Channel,
    message: impl Serialize,
    descriptors: &[BorrowedFd],
) -> Result<(), SetupError> {
    init.send(&Ok::<_, SetupError>(message), descriptors).during(Stage::Process, "tell PID 1")
}

/// Returns the master and slave sides of the jail's terminal, if a stream wants one.
fn connect_streams(plan: &Plan, passed: &[OwnedFd]) -> io::Result<Option<[OwnedFd; 2]>> {
    let given = |index: usize| passed.get(index).ok_or(io::ErrorKind::InvalidInput);
    let mut terminal: Option<[OwnedFd; 2]> = None;
    for (number, stream) in plan.streams.into_iter().enumerate() {
        let source = match (stream, &terminal) {
            (Stream::Null, _) => &open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?,
            (Stream::Passed(index), _) => given(index)?,
            (Stream::Terminal(_), Some([_, slave])) => slave,
            (Stream::Terminal(index), None) => {
                &terminal.insert(open_terminal_like(given(index)?)?)[1]
            }
        };
        match number {
            0 => stdio::dup2_stdin(source),
            1 => stdio::dup2_stdout(source),
            _ => stdio::dup2_stderr(source),
        }?;
    }
    Ok(terminal)
}

fn open_terminal_like(model: &OwnedFd) -> io::Result<[OwnedFd; 2]> {
    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
    // Other settings are those of a program that has the caller's terminal now, such as a pager.
    let settings = termios::tcgetattr(model)?;
    if settings.local_modes.contains(termios::LocalModes::ICANON) {
        termios::tcsetattr(&slave, termios::OptionalActions::Now, &settings)?;
    }
    termios::tcsetwinsize(&slave, termios::tcgetwinsize(model)?)?;
    Ok([master, slave])
}

fn enter_workspace(plan: &Plan) -> io::Result<()> {
    rustix::process::setpgid(None, None)?;
    std::env::set_current_dir(&plan.cwd)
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
