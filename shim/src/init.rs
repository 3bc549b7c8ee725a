//! PID 1, once the command runs: it reaps, forwards signals and ends the jail.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signalfd::SignalFd;
use nix::sys::time::TimeValLike;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, WaitOptions};

use crate::jail::Order;
use crate::{Channel, Event, Exit, Status, intercept, network};

/// How often a frozen jail is stopped again, since a timer of its own can wake a process.
const REFREEZE: Duration = Duration::from_millis(100);

pub(crate) struct Init {
    pub command: process::Pid,
    pub signals: SignalFd,
    /// The seccomp listener.
    pub intercepted: Option<OwnedFd>,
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
        kill_and_reap(|pid, ended| {
            status = status.or(self.command_status(pid, ended));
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
        // Whoever lets go of the mounts last has to wait for their teardown, so let that not be the
        // launcher.
        let mut hang_up = [PollFd::new(launcher, PollFlags::RDHUP)];
        Ok(rustix::io::retry_on_intr(|| poll(&mut hang_up, None)).map(drop)?)
    }

    /// Serves the jail until the command ends, or, with `None`, until it must be ended.
    fn watch(&mut self, launcher: &Channel) -> io::Result<Option<Status>> {
        while self.goes_on() {
            let [order, signal, call, request] = self.wait(launcher)?;
            if self.is_frozen {
                send_signal(-1, libc::SIGSTOP);
            }
            if order {
                self.obey(launcher)?;
            }
            if signal && let Some(status) = self.take_signal(launcher)? {
                return Ok(Some(status));
            }
            if call && let Some(listener) = self.intercepted.take() {
                let served =
                    intercept::serve(listener.as_fd(), &mut || self.check_orders(launcher));
                self.intercepted = served.is_ok().then_some(listener);
            }
            if request {
                self.helper.take_if(|helper| helper.serve().is_err());
            }
        }
        Ok(None)
    }

    fn obey(&mut self, launcher: &Channel) -> io::Result<()> {
        match launcher.receive()?.0 {
            Order::Signal(signal) => self.forward(signal),
            Order::End => self.is_ordered_to_end = true,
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

    /// Which of the launcher, the signals, the intercepted calls and the network's helper need attention.
    fn wait(&self, launcher: &Channel) -> io::Result<[bool; 4]> {
        let sources = [
            Some(launcher.as_fd()),
            Some(self.signals.as_fd()),
            self.intercepted.as_ref().map(AsFd::as_fd),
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
            if let Some(status) = self.command_status(pid, change) {
                return Ok(Some(status));
            }
            if pid == self.command && !self.is_frozen {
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
        } else if !send_signal(-self.addressed_group(signal), signal) {
            send_signal(self.command.as_raw_pid(), signal);
        }
    }

    /// The signals that keys make are for the job in the foreground of the jail's terminal.
    fn addressed_group(&self, signal: i32) -> i32 {
        let foreground = || rustix::termios::tcgetpgrp(File::open("/dev/tty").ok()?).ok();
        let is_from_a_key = matches!(signal, libc::SIGINT | libc::SIGQUIT | libc::SIGTSTP);
        let group = is_from_a_key.then(foreground).flatten().filter(|group| !group.is_init());
        group.unwrap_or(self.command).as_raw_pid()
    }

    fn command_status(&self, pid: process::Pid, change: process::WaitStatus) -> Option<Status> {
        let status = change
            .exit_status()
            .map(Status::Code)
            .or(change.terminating_signal().map(Status::Signal));
        status.filter(|_| pid == self.command)
    }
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
