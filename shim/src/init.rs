//! PID 1, once the command runs: it reaps, forwards signals and ends the jail.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::signalfd::SignalFd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, WaitOptions};

use crate::command::Confinement;
use crate::exec::spawner;
use crate::messages::Order;
use crate::{Channel, Event, Exit, Status, intercept, network, signals};

/// How often a frozen jail is stopped again, since a timer of its own can wake a process.
const REFREEZE: Duration = Duration::from_millis(100);

pub(crate) struct Init {
    /// An open jail has none, and lasts until it is ended.
    pub command: Option<process::Pid>,
    pub confinement: Confinement,
    pub signals: SignalFd,
    /// The seccomp listeners of the command and of each spawner.
    pub intercepted: Vec<OwnedFd>,
    pub helper: Option<network::Helper>,
    pub deadline: Option<Instant>,
    /// Whether every process is stopped, because the launcher is.
    pub is_frozen: bool,
    pub is_ordered_to_end: bool,
}

impl Init {
    pub fn serve(mut self, launcher: &Channel) -> io::Result<()> {
        let mut status = self.watch(launcher)?;
        let timed_out = status.is_none() && self.time_left() == Some(Duration::ZERO);
        let mut last_processes = u64::from(status.is_some());
        signals::kill_and_reap(|pid, ended| {
            status = status.or(self.command_status(pid, ended));
            last_processes += 1;
        });
        let exit = Exit::of_children(status.unwrap_or(Status::Signal(libc::SIGKILL)))?;
        let exit = Exit { timed_out, last_processes, ..exit };
        launcher.send(&Event::Exited(exit), &[])?;
        // Whoever lets go of the mounts last has to wait for their teardown, so let that not be the
        // launcher.
        let mut hang_up = [PollFd::new(launcher, PollFlags::RDHUP)];
        Ok(rustix::io::retry_on_intr(|| poll(&mut hang_up, None)).map(drop)?)
    }

    /// Serves the jail until the command ends, or, with `None`, until it must be ended.
    fn watch(&mut self, launcher: &Channel) -> io::Result<Option<Status>> {
        while self.goes_on() {
            let ([order, signal, request], called) = self.wait(launcher)?;
            if self.is_frozen {
                signals::send(-1, libc::SIGSTOP);
            }
            if order {
                self.obey(launcher)?;
            }
            if signal && let Some(status) = self.take_signal(launcher)? {
                return Ok(Some(status));
            }
            if let Some(listener) = called.map(|index| self.intercepted.remove(index)) {
                let served =
                    intercept::serve(listener.as_fd(), &mut || self.check_orders(launcher));
                self.intercepted.extend(served.is_ok().then_some(listener));
            }
            if request {
                self.helper.take_if(|helper| helper.serve().is_err());
            }
        }
        Ok(None)
    }

    fn obey(&mut self, launcher: &Channel) -> io::Result<()> {
        let (order, sockets) = launcher.receive()?;
        match order {
            Order::Signal(signal) => self.forward(signal),
            Order::End => self.is_ordered_to_end = true,
            // On a failure the socket closes, which the launcher sees.
            Order::StartSpawner => {
                for socket in sockets {
                    let confined =
                        self.confinement.start_spawner(socket.as_fd(), spawner::main, false);
                    self.intercepted.extend(confined.ok().and_then(|it| it.intercepted));
                }
            }
        }
        Ok(())
    }

    /// Obeys an order, if one waits, in the middle of slow work. Returns whether the jail goes on.
    fn check_orders(&mut self, launcher: &Channel) -> bool {
        let waiting = poll(&mut [PollFd::new(launcher, PollFlags::IN)], Some(&Timespec::default()));
        (waiting != Ok(1) || self.obey(launcher).is_ok()) && self.goes_on()
    }

    fn goes_on(&self) -> bool {
        !self.is_ordered_to_end && self.time_left() != Some(Duration::ZERO)
    }

    fn time_left(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }

    /// Which of the launcher, the signals and the network's helper need attention, and the first
    /// seccomp listener that does.
    fn wait(&self, launcher: &Channel) -> io::Result<([bool; 3], Option<usize>)> {
        let sources = [
            Some(launcher.as_fd()),
            Some(self.signals.as_fd()),
            self.helper.as_ref().map(network::Helper::descriptor),
        ];
        let mut polled: Vec<_> =
            sources.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        polled.extend(self.intercepted.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
        let soonest = self.time_left().into_iter().chain(self.is_frozen.then_some(REFREEZE)).min();
        let timeout = soonest.and_then(|left| Timespec::try_from(left).ok());
        rustix::io::retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
        let mut ready = polled.iter().map(|fd| !fd.revents().is_empty());
        let fixed = sources.map(|source| source.is_some() && ready.next() == Some(true));
        Ok((fixed, ready.position(|is_ready| is_ready)))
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
            if let Some(status) = self.command_status(pid, change) {
                return Ok(Some(status));
            }
            if Some(pid) == self.command && !self.is_frozen {
                launcher.send(&Event::Suspended, &[])?;
            }
        }
        Ok(None)
    }

    fn forward(&mut self, signal: i32) {
        let was_frozen = self.is_frozen;
        self.is_frozen = signal == libc::SIGSTOP || was_frozen && signal != libc::SIGCONT;
        if self.is_frozen != was_frozen {
            signals::send(-1, signal);
        } else if let Some(command) = self.command {
            signals::send_to_command(command, signal);
        }
    }

    fn command_status(&self, pid: process::Pid, change: process::WaitStatus) -> Option<Status> {
        Status::of(change).filter(|_| Some(pid) == self.command)
    }
}
