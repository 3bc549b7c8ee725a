//! The steps that turn a fresh process into a jail's PID 1, in order.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::time::Instant;

use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::process::{self, DumpableBehavior, Signal};

use crate::cgroup::CgroupGuard;
use crate::command::Confinement;
use crate::cover::Namespaces;
use crate::error::During;
use crate::exec::spawner;
use crate::identity::Identity;
use crate::init::Init;
use crate::jail::{Confirmation, Instruction};
use crate::network::{HOSTNAME, Loopback};
use crate::root::Root;
use crate::{Channel, Network, Plan, SetupError, Stage, Step, privileges};
use crate::{streams, sys, syscalls};

/// All that a jail's first process does.
pub(crate) fn main(socket: OwnedFd, (identity, network): (Identity, Network)) {
    let launcher = Channel::from(socket);
    let mut cgroup_guard = None;
    let _ = match set_up(&launcher, identity, network, &mut cgroup_guard) {
        Ok(init) => init.serve(&launcher),
        Err(error) => launcher.send(&Err::<Confirmation, _>(error), &[]),
    };
    drop(cgroup_guard);
}

fn set_up(
    launcher: &Channel,
    identity: Identity,
    network: Network,
    cgroup_guard: &mut Option<CgroupGuard>,
) -> Result<Init, SetupError> {
    identity.map().during(Stage::Namespaces, "map the user into its namespace")?;
    let signals = detach_from_launcher().during(Stage::Process, "start PID 1")?;
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS)
        .during(Stage::Namespaces, "create the jail's namespaces")?;
    privileges::forbid_gaining()?;
    let loopback = (network == Network::Own).then(own_network).transpose()?;

    // This reads `/proc/sys`, which the next step covers.
    let rules = syscalls::Rules::of_this_host(identity);
    let mut root = Root::empty()?;
    let (plan, passed) = build_until_launch(launcher, &mut root)?;
    let cgroup = plan.cgroup.as_ref().and_then(|leaf| CgroupGuard::take(leaf.as_ref()).ok());
    let leaf = cgroup.map(|(taken, leaf)| {
        *cgroup_guard = Some(taken);
        leaf
    });
    root.build(&plan.steps, &[])?;
    root.resize(plan.tmpfs_bytes)?;
    let served = loopback.map(|loopback| loopback.finish(&plan.network));
    let (sockets, helper) = served.transpose()?.unwrap_or_default();
    let root = root.enter()?;

    // The watchdog needs these. They are opened now, since the command could make them unreachable.
    let proc = File::open("/proc").during(Stage::Proc, "open /proc")?;
    let namespaces = Namespaces::own().during(Stage::Proc, "open the jail's namespaces")?;
    let segments = File::open("/proc/sysvipc/shm").ok().map(OwnedFd::from);
    let listener =
        UnixListener::bind(&plan.listener).during(Stage::Process, "listen for requests")?;
    let terminal =
        streams::open_terminal(&plan.streams, &passed).during(Stage::Process, "open a terminal")?;
    let slave = terminal.as_ref().map(|terminal| &terminal.slave);
    let mut confinement = Confinement { plan, network, rules, cgroup: leaf };
    let (command, confined) = match passed.first() {
        Some(socket) if confinement.plan.command.is_empty() => {
            (None, confinement.start_spawner(socket.as_fd(), spawner::main, true)?)
        }
        _ => {
            let (pid, confined) =
                confinement.start_command(streams::Sources { passed: &passed, slave })?;
            (Some(pid), confined)
        }
    };
    privileges::drop_all()?;

    let confirmation = Confirmation {
        landlock_abi: confined.landlock_abi,
        is_in_cgroup: confinement.cgroup.is_some(),
        has_segments: segments.is_some(),
        has_terminal: terminal.is_some(),
    };
    let master = terminal.as_ref().map(|terminal| &terminal.master);
    let [user, mounts] = &namespaces.0;
    let mut handed =
        vec![user.as_fd(), mounts.as_fd(), root.as_fd(), proc.as_fd(), listener.as_fd()];
    handed.extend(segments.iter().chain(master).chain(&sockets).map(AsFd::as_fd));
    launcher
        .send(&Ok::<_, SetupError>(confirmation), &handed)
        .during(Stage::Process, "confirm the launch")?;
    let deadline = confinement.plan.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    Ok(Init {
        command,
        confinement,
        signals,
        intercepted: confined.intercepted.into_iter().collect(),
        helper,
        deadline,
        is_frozen: false,
        is_ordered_to_end: false,
    })
}

/// Leaves the launcher's session and signal handlers. Returns the descriptor on which every signal now arrives.
fn detach_from_launcher() -> io::Result<SignalFd> {
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // The signal comes when the forking thread ends. That is the parent's first, which ends last.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    process::setsid()?;
    sys::reap_automatically(false)?;
    SigSet::all().thread_block()?;
    Ok(SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC)?)
}

fn own_network() -> Result<Loopback, SetupError> {
    unshare(CloneFlags::CLONE_NEWNET).during(Stage::Namespaces, "create a network namespace")?;
    rustix::system::sethostname(HOSTNAME.as_bytes()).during(Stage::Namespaces, "name the jail")?;
    Loopback::raise().during(Stage::Process, "raise the jail's loopback")
}

/// Builds what the launcher sends ahead. Returns the plan, and the descriptors that came with it.
fn build_until_launch(
    launcher: &Channel,
    root: &mut Root,
) -> Result<(Plan, Vec<OwnedFd>), SetupError> {
    loop {
        match launcher
            .receive::<Instruction<Vec<Step>, Plan>>()
            .during(Stage::Process, "receive the plan")?
        {
            (Instruction::Build(steps), trees) => root.build(&steps, &trees)?,
            (Instruction::Launch(plan), passed) => return Ok((plan, passed)),
        }
    }
}
