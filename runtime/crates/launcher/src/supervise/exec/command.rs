//! Serves one command that `exec` started. Its jail, and so its limits, are the supervisor's.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::libc::{SIGCONT, SIGINT, SIGKILL, SIGQUIT, SIGSTOP};
use rustix::event::{PollFd, PollFlags, poll};
use subjail_base::threads::lock;
use subjail_base::{Report, Result};
use subjail_shim::exec::Monitor;
use subjail_shim::{Event, Exit, Status};

use crate::supervise::inbox::{Ending, Inbox, Message, Sender};
use crate::supervise::outcome;
use crate::supervise::streams::Relays;
use crate::supervise::tree::Node;
use crate::{Control, Progress, Running};

/// How long an ended command waits for its last output to be read, or for its jail's verdict.
const GRACE: Duration = Duration::from_secs(1);

/// Why the jail ended, for the commands that ended with it.
#[derive(Default)]
pub(in crate::supervise) struct JailEnding {
    ending: Mutex<Option<Ending>>,
    announced: Condvar,
}

impl JailEnding {
    /// The first call decides.
    pub fn announce(&self, ending: Option<&Ending>) {
        // To a command that is cut short, the jail's own success is no success.
        let ending = ending.filter(|ending| !matches!(ending, Ending::Concluded { .. }));
        lock(&self.ending).get_or_insert(ending.cloned().unwrap_or(Ending::Cancelled));
        self.announced.notify_all();
    }

    fn within(&self, time: Duration) -> Option<Ending> {
        let waited = self.announced.wait_timeout_while(lock(&self.ending), time, |it| it.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.clone()
    }
}

pub(super) struct Command {
    monitor: Monitor,
    relays: Relays,
    inbox: Inbox,
    node: Arc<Node>,
    jail_ending: Arc<JailEnding>,
    started_at: Instant,
    /// Why this command alone was ended.
    ending: Option<Ending>,
    is_interrupted: bool,
    /// As in the supervisor: after one stop, the caller hears of none until it sends a signal.
    has_told_of_stop: bool,
    untold_stops: usize,
}

impl Command {
    pub fn new(
        monitor: Monitor,
        relays: Relays,
        inbox: Inbox,
        node: &Arc<Node>,
        jail_ending: &Arc<JailEnding>,
        started_at: Instant,
    ) -> Self {
        node.inbox.send(Message::CommandStarted);
        Self {
            monitor,
            relays,
            inbox,
            node: node.clone(),
            jail_ending: jail_ending.clone(),
            started_at,
            ending: None,
            is_interrupted: false,
            has_told_of_stop: false,
            untold_stops: 0,
        }
    }

    /// `report` is the jail's, and gets this command's outcome. `sender` leads to `inbox`.
    pub fn into_running(
        self,
        report: Report,
        sender: Sender,
        terminal: Option<OwnedFd>,
    ) -> Running {
        let id = report.id.clone();
        let mut command = Some(self);
        let progress = move || -> Result<_> {
            let mut going = command.take().ok_or_else(Running::no_more_news)?;
            Ok(match going.watch() {
                Some(exit) => Progress::Ended(Box::new(going.conclude(exit, report.clone()))),
                None => {
                    let queried_terminal = going.relays.has_queried_terminal();
                    command = Some(going);
                    Progress::Suspended { queried_terminal }
                }
            })
        };
        let control = Control(Arc::new(move |order| sender.send(order.into())));
        Running::new(id, control, terminal, progress)
    }

    /// `None` when the command is suspended. Otherwise its exit, if its monitor lived to tell.
    fn watch(&mut self) -> Option<Option<Exit>> {
        while self.untold_stops == 0 {
            if self.ending.is_some() {
                return Some(self.monitor.end(GRACE));
            }
            let sources = [self.monitor.as_fd(), self.inbox.as_fd()].into_iter();
            let sources: Vec<_> = sources.chain(self.relays.dormant()).collect();
            let mut polled: Vec<_> =
                sources.iter().map(|it| PollFd::new(it, PollFlags::IN)).collect();
            let _ = poll(&mut polled, None);
            let has_event = !polled[0].revents().is_empty();
            self.inbox.take_all().into_iter().for_each(|message| self.obey(message));
            self.wake_relays(false);
            match has_event.then(|| self.monitor.next_event()) {
                Some(Ok(Event::Exited(exit))) => return Some(Some(exit)),
                Some(Ok(Event::Suspended)) => {
                    self.untold_stops += usize::from(!self.has_told_of_stop);
                    self.has_told_of_stop = true;
                }
                Some(Err(_)) => return Some(None),
                None => {}
            }
        }
        self.untold_stops -= 1;
        None
    }

    fn obey(&mut self, message: Message) {
        match message {
            Message::Signal(signal) => {
                if matches!(signal, SIGSTOP | SIGCONT) {
                    self.relays.set_suspended(signal == SIGSTOP);
                }
                self.monitor.signal(signal);
                self.is_interrupted |= matches!(signal, SIGINT | SIGQUIT);
                // A caller that is about to suspend itself waits for this to be confirmed.
                self.has_told_of_stop = signal == SIGSTOP;
                self.untold_stops += usize::from(signal == SIGSTOP);
            }
            Message::End(why) => drop(self.ending.get_or_insert(why)),
            Message::Drained => self.relays.outputs = self.relays.outputs.saturating_sub(1),
            Message::Log(_) | Message::CommandStarted | Message::CommandEnded => {}
        }
    }

    fn wake_relays(&mut self, is_last_time: bool) {
        if let Err(error) = self.relays.wake(&self.node, is_last_time) {
            self.ending.get_or_insert(Ending::Failed(error.message));
        }
    }

    fn conclude(mut self, exit: Option<Exit>, mut report: Report) -> Report {
        report.usage.wall_ms = self.started_at.elapsed().as_millis() as u64;
        self.wake_relays(true);
        self.relays.stop();
        self.is_interrupted = false;
        while self.relays.outputs > 0 {
            match self.inbox.take_within(GRACE) {
                Some(message) => self.obey(message),
                None if self.ending.is_some() || self.is_interrupted => break,
                None => {}
            }
        }
        let jail_ending = match exit.map(|exit| exit.status) {
            None if self.ending.is_none() => self.jail_ending.within(GRACE),
            None | Some(Status::Signal(SIGKILL)) => self.jail_ending.within(Duration::ZERO),
            Some(_) => None,
        };
        outcome::record(&mut report, exit, jail_ending.or(self.ending.take()));
        if let Some(exit) = exit {
            report.usage.cpu_ms = exit.cpu_time.as_millis() as u64;
            report.usage.peak_memory_bytes = exit.max_resident_bytes;
        }
        report.queried_terminal = self.relays.has_queried_terminal();
        report.denials = self.node.denials_since(self.started_at);
        subjail_net::add_ports(&mut report.denials, &report.command);
        report
    }
}

impl Drop for Command {
    fn drop(&mut self) {
        self.node.inbox.send(Message::CommandEnded);
    }
}
