//! PID 1: makes the network, then reaps, forwards signals and ends the jail.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::SignalFd;
use nix::sys::time::TimeValLike;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, DumpableBehavior, Signal, WaitOptions};

use crate::command::{self, Built, Wishes};
use crate::error::During;
use crate::jail::cgroup::Custody;
use crate::jail::{Confirmation, Order};
use crate::{Channel, Event, Exit, SetupError, Stage, Status};
use crate::{folder_rename, network, privileges, sys};

/// The command is the first process that PID 1 forks.
const COMMAND: i32 = 2;
/// How often a frozen jail is stopped again, since a timer of its own can wake a process.
const REFREEZE: Duration = Duration::from_millis(100);

/// The caller's ids, which the jail keeps.
#[derive(Clone, Copy)]
pub(crate) struct Identity(u32, u32);

impl Identity {
    pub fn current() -> Self {
        Self(process::geteuid().as_raw(), process::getegid().as_raw())
    }

    fn map(self) -> io::Result<()> {
        let Self(user, group) = self;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{group} {group} 1"))
    }
}

pub(crate) fn main(
    socket: BorrowedFd,
    identity: Identity,
    own_network: bool,
    awaits_cgroup: bool,
) -> ! {
    let Ok(launcher) = sys::close_all_except(socket).map(Channel::from) else { sys::exit(1) };
    let mut custody = None;
    let _ = match set_up(&launcher, identity, own_network, awaits_cgroup.then_some(&mut custody)) {
        Ok(init) => init.serve(&launcher),
        Err(error) => launcher.send(&Err::<Confirmation, _>(error), &[]),
    };
    drop(custody);
    sys::exit(0)
}

fn set_up(
    launcher: &Channel,
    identity: Identity,
    own_network: bool,
    custody: Option<&mut Option<Custody>>,
) -> Result<Init, SetupError> {
    identity.map().during(Stage::Namespaces, "map the user into its namespace")?;
    let signals = leave_the_launcher().during(Stage::Process, "start PID 1")?;
    let others = CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS;
    unshare(others).during(Stage::Namespaces, "create the jail's namespaces")?;

    let (command, theirs) = Channel::pair().during(Stage::Process, "create a socket")?;
    // Opened before PID 2 starts to change what paths mean.
    let own_proc = File::open("/proc/self").during(Stage::Proc, "open /proc")?;
    let make_loopback = || own_network.then(make_network).transpose();
    let loopback = match custody {
        None => start_command(launcher, theirs, None).and_then(|()| make_loopback())?,
        // The launcher makes the cgroup meanwhile.
        Some(custody) => {
            let loopback = make_loopback()?;
            let (leaf, _): (Option<OsString>, _) =
                launcher.receive().during(Stage::Process, "hear of the cgroup")?;
            let (taken, leaf) = leaf.and_then(|leaf| Custody::take(leaf.as_ref()).ok()).unzip();
            *custody = taken;
            start_command(launcher, theirs, leaf)?;
            loopback
        }
    };
    let namespace = own_network.then(|| network_namespace(&own_proc)).transpose()?;
    let Wishes { network, timeout } = hear::<Wishes>(&command)?.0;
    let (sockets, helper) = match (loopback, network) {
        (Some(loopback), Some(plan)) => {
            loopback.finish(&plan).during(Stage::Network, "set up the network")?
        }
        (None, None) => Default::default(),
        _ => {
            return Err(io::ErrorKind::InvalidInput)
                .during(Stage::Network, "match the plan to its jail");
        }
    };
    privileges::drop_all()?;
    // PID 2 runs no command before it has this, so PID 1 is out of reach by then.
    let namespace: Vec<_> = namespace.iter().map(AsFd::as_fd).collect();
    let told = command.send(&(), &namespace);

    let (Built { confirmation, has_rename_listener }, mut descriptors) = hear(&command)?;
    told.during(Stage::Process, "release the command")?;
    let renames = if has_rename_listener { descriptors.pop() } else { None };
    if let Some(terminal) = descriptors.pop_if(|_| confirmation.has_terminal) {
        take_terminal(&terminal).during(Stage::Process, "set up the terminal")?;
        command.send(&(), &[]).during(Stage::Process, "release the command")?;
    }
    // A successful `exec` closes the socket.
    if let Ok((Err::<(), SetupError>(error), _)) = command.receive() {
        return Err(error);
    }
    let handed: Vec<_> = descriptors.iter().chain(&sockets).map(AsFd::as_fd).collect();
    launcher
        .send(&Ok::<_, SetupError>(confirmation), &handed)
        .during(Stage::Process, "confirm the launch")?;
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    Ok(Init { signals, renames, helper, deadline, is_frozen: false })
}

/// Forks PID 2, into `cgroup` if the kernel lets it.
fn start_command(
    launcher: &Channel,
    init: Channel,
    cgroup: Option<OwnedFd>,
) -> Result<(), SetupError> {
    let placed = cgroup.and_then(|cgroup| sys::fork_into(cgroup.as_fd()).ok());
    let is_child = match placed {
        Some(is_child) => is_child,
        None => sys::fork(CloneFlags::CLONE_NEWCGROUP).during(Stage::Namespaces, "fork")?.is_none(),
    };
    if is_child {
        command::main(launcher, &init, placed.is_some());
    }
    Ok(())
}

/// Sheds what the fork inherited. Returns the descriptor on which every signal now arrives.
fn leave_the_launcher() -> io::Result<SignalFd> {
    sys::wipe_environment();
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // The parent has one thread, or this is its first, so this follows the process.
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    process::setsid()?;
    process::chdir("/")?;
    sys::reap_automatically(false)?;
    SigSet::all().thread_block()?;
    Ok(SignalFd::with_flags(&SigSet::all(), nix::sys::signalfd::SfdFlags::SFD_CLOEXEC)?)
}

fn make_network() -> Result<network::Loopback, SetupError> {
    unshare(CloneFlags::CLONE_NEWNET).during(Stage::Namespaces, "create a network namespace")?;
    rustix::system::sethostname(b"subjail").during(Stage::Namespaces, "name the jail")?;
    network::Loopback::raise().during(Stage::Network, "raise the jail's loopback")
}

fn network_namespace(own_proc: &File) -> Result<OwnedFd, SetupError> {
    use rustix::fs::{Mode, OFlags, openat};
    openat(own_proc, "ns/net", OFlags::CLOEXEC, Mode::empty())
        .during(Stage::Namespaces, "open the network namespace")
}

fn hear<T: serde::de::DeserializeOwned>(
    command: &Channel,
) -> Result<(T, Vec<OwnedFd>), SetupError> {
    let (message, descriptors): (Result<T, SetupError>, _) =
        command.receive().during(Stage::Process, "hear from PID 2")?;
    Ok((message?, descriptors))
}

/// With PID 1 as the session's leader, the command's group is not orphaned, so Ctrl-Z stops it.
fn take_terminal(terminal: &OwnedFd) -> io::Result<()> {
    process::ioctl_tiocsctty(terminal)?;
    Ok(nix::unistd::tcsetpgrp(terminal, nix::unistd::Pid::from_raw(COMMAND))?)
}

struct Init {
    signals: SignalFd,
    renames: Option<OwnedFd>,
    helper: Option<network::Helper>,
    deadline: Option<Instant>,
    /// Whether every process is stopped, because the launcher is.
    is_frozen: bool,
}

impl Init {
    fn serve(mut self, launcher: &Channel) -> io::Result<()> {
        let mut status = self.watch(launcher)?;
        let timed_out = status.is_none() && self.time_left() == Some(Duration::ZERO);
        let mut last_processes = u64::from(status.is_some());
        kill_and_reap(|pid, ended| {
            status = status.or(command_status(pid, ended));
            last_processes += 1;
        });
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        let microseconds = (usage.user_time() + usage.system_time()).num_microseconds();
        let exit = Exit {
            status: status.unwrap_or(Status::Signal(libc::SIGKILL)),
            timed_out,
            cpu_time: Duration::from_micros(microseconds.unsigned_abs()),
            max_resident_bytes: usage.max_rss().unsigned_abs() * 1024,
            last_processes,
        };
        launcher.send(&Event::Exited(exit), &[])?;
        // Leaving last makes the unmounting this process's work, and not the launcher's.
        loop {
            launcher.receive::<Order>()?;
        }
    }

    /// Serves the jail until the command ends, or, with `None`, until it must be ended.
    fn watch(&mut self, launcher: &Channel) -> io::Result<Option<Status>> {
        while self.time_left() != Some(Duration::ZERO) {
            let [order, signal, rename, request] = self.wait(launcher)?;
            if self.is_frozen {
                send_signal(-1, libc::SIGSTOP);
            }
            if order {
                match launcher.receive()?.0 {
                    Order::Signal(signal) => self.forward(signal),
                    Order::End => break,
                }
            }
            if signal && let Some(status) = self.take_signal(launcher)? {
                return Ok(Some(status));
            }
            if rename {
                self.renames.take_if(|listener| folder_rename::serve(listener.as_fd()).is_err());
            }
            if request {
                self.helper.take_if(|helper| helper.serve().is_err());
            }
        }
        Ok(None)
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Which of the launcher, the signals, the renames and the network's helper need attention.
    fn wait(&self, launcher: &Channel) -> io::Result<[bool; 4]> {
        let sources = [
            Some(launcher.as_fd()),
            Some(self.signals.as_fd()),
            self.renames.as_ref().map(AsFd::as_fd),
            self.helper.as_ref().map(network::Helper::descriptor),
        ];
        let mut polled: Vec<_> =
            sources.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        let soonest = self.time_left().into_iter().chain(self.is_frozen.then_some(REFREEZE)).min();
        let timeout = soonest.and_then(|left| Timespec::try_from(left).ok());
        rustix::io::retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
        let mut ready = polled.iter().map(|fd| !fd.revents().is_empty());
        Ok(sources.map(|source| source.is_some() && ready.next() == Some(true)))
    }

    fn take_signal(&mut self, launcher: &Channel) -> io::Result<Option<Status>> {
        let Some(signal) = self.signals.read_signal()? else { return Ok(None) };
        let is_from_outside = signal.ssi_pid == 0 && signal.ssi_code == libc::SI_USER;
        if is_from_outside {
            self.forward(signal.ssi_signo.cast_signed());
        }
        while let Ok(Some((pid, change))) =
            process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            if let Some(status) = command_status(pid, change) {
                return Ok(Some(status));
            }
            if pid.as_raw_pid() == COMMAND && !self.is_frozen {
                launcher.send(&Event::Suspended, &[])?;
            }
        }
        Ok(None)
    }

    fn forward(&mut self, signal: i32) {
        let was_frozen = self.is_frozen;
        self.is_frozen = signal == libc::SIGSTOP || was_frozen && signal != libc::SIGCONT;
        if self.is_frozen != was_frozen {
            send_signal(-1, signal);
        } else if !send_signal(-addressed_group(signal), signal) {
            send_signal(COMMAND, signal);
        }
    }
}

/// The signals that keys make are for the job in the foreground of the jail's terminal.
fn addressed_group(signal: i32) -> i32 {
    let foreground = || rustix::termios::tcgetpgrp(File::open("/dev/tty").ok()?).ok();
    let is_from_a_key = matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGTSTP);
    let group = is_from_a_key.then(foreground).flatten().map(process::Pid::as_raw_pid);
    group.filter(|&group| group > COMMAND).unwrap_or(COMMAND)
}

pub(crate) fn kill_and_reap(mut on_end: impl FnMut(process::Pid, process::WaitStatus)) {
    send_signal(-1, libc::SIGKILL);
    while let Ok(Some((pid, ended))) = process::wait(WaitOptions::empty()) {
        on_end(pid, ended);
    }
}

fn send_signal(target: i32, signal: i32) -> bool {
    let signal = nix::sys::signal::Signal::try_from(signal);
    signal
        .and_then(|signal| nix::sys::signal::kill(nix::unistd::Pid::from_raw(target), signal))
        .is_ok()
}

fn command_status(pid: process::Pid, change: process::WaitStatus) -> Option<Status> {
    let status =
        change.exit_status().map(Status::Code).or(change.terminating_signal().map(Status::Signal));
    status.filter(|_| pid.as_raw_pid() == COMMAND)
}
