//! The parent of one further command, and the leader of its session.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{self, Pid, WaitOptions};

use crate::error::During;
use crate::messages::{Event, Exit, Invocation, Order, Status};
use crate::streams::{self, Sources, Terminal};
use crate::{Channel, SetupError, Stage, command, signals};

pub(super) fn main(socket: OwnedFd, (): ()) {
    let launcher = Channel::from(socket);
    let _ = match start(&launcher) {
        Ok((command, terminal)) => serve(&launcher, command, terminal),
        Err(error) => launcher.send(&Err::<(), _>(error), &[]),
    };
}

fn start(launcher: &Channel) -> Result<(Pid, Option<Terminal>), SetupError> {
    let (invocation, passed): (Invocation, _) =
        launcher.receive().during(Stage::Process, "receive the command")?;
    // A launcher that has given up waiting has told its caller that the command did not run.
    if poll(&mut [PollFd::new(launcher, PollFlags::RDHUP)], Some(&Default::default())) == Ok(1) {
        return Err(io::ErrorKind::BrokenPipe).during(Stage::Process, "hear from the launcher");
    }
    process::setsid().during(Stage::Process, "start a session")?;
    let terminal = streams::open_terminal(&invocation.streams, &passed)
        .during(Stage::Process, "open a terminal")?;
    let sources = Sources { passed: &passed, slave: terminal.as_ref().map(|it| &it.slave) };
    Ok((command::start_further(&invocation, sources)?, terminal))
}

fn serve(launcher: &Channel, command: Pid, terminal: Option<Terminal>) -> io::Result<()> {
    let (master, slave) = terminal.map(|terminal| (terminal.master, terminal.slave)).unzip();
    let confirmed =
        launcher.send(&Ok::<_, SetupError>(()), master.as_ref().map(AsFd::as_fd).as_slice());
    drop(master);
    let status = confirmed.and_then(|()| watch(launcher, command)).unwrap_or_else(|_| {
        kill_session();
        let _ = process::waitpid(Some(command), WaitOptions::empty());
        Status::Signal(libc::SIGKILL)
    });
    // When this process exits, the terminal's foreground group gets `SIGHUP`. That must not be the
    // command's group, which may hold a server that it left running.
    let _ = slave.map(|slave| rustix::termios::tcsetpgrp(slave, process::getpid()));
    launcher.send(&Event::Exited(Exit::of_children(status)?), &[])
}

/// An error means that the launcher has gone, or wants the command ended.
fn watch(launcher: &Channel, command: Pid) -> io::Result<Status> {
    let changes = SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), SfdFlags::SFD_CLOEXEC)?;
    loop {
        let mut ready =
            [PollFd::new(launcher, PollFlags::IN), PollFd::new(&changes, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut ready, None))?;
        let [has_order, has_change] = ready.map(|source| !source.revents().is_empty());
        if has_change {
            changes.read_signal()?;
            let options = WaitOptions::NOHANG | WaitOptions::UNTRACED;
            while let Some((_, change)) = process::waitpid(Some(command), options)? {
                match Status::of(change) {
                    Some(status) => return Ok(status),
                    None => launcher.send(&Event::Suspended, &[])?,
                }
            }
        }
        if has_order {
            let Order::Signal(signal) = launcher.receive()?.0 else {
                return Err(io::ErrorKind::Interrupted.into());
            };
            signals::send_to_command(command, signal);
        }
    }
}

/// A shell puts each job in a process group of its own, and no call signals a whole session.
fn kill_session() {
    let own = unistd::getpid();
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|it| it.file_name().to_str()?.parse().ok());
    for pid in pids.map(unistd::Pid::from_raw) {
        if pid != own && unistd::getsid(Some(pid)) == Ok(own) {
            // By group, so that a process that is being forked meanwhile is not missed.
            let group = unistd::getpgid(Some(pid)).ok().filter(|&group| group != own);
            signals::send(group.map_or(pid.as_raw(), |group| -group.as_raw()), libc::SIGKILL);
        }
    }
}
