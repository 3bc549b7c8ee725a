//! One running jail: its streams, signals, limits and outcome.

mod cgroup;
mod denials;
mod inbox;
mod input;
mod outcome;
mod relay;
mod screen;
mod streams;
mod tree;
mod watchdog;

pub(crate) use denials::flag as path_flag;
pub(crate) use streams::Streams;
pub(crate) use tree::Node;
pub(crate) use watchdog::Instruments;

use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::libc::{SIGCONT, SIGSTOP};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use subjail_policy::Limit;
use subjail_shim::{Event, Exit, Jail};

use crate::changes::Staging;
use crate::error::Context;
use crate::launcher::Local;
use crate::store::LiveRun;
use crate::{Control, Progress, Report, Result, Running, delegation, net};
use inbox::{Ending, Inbox, Message};
use streams::Relays;
use tree::Seat;
use watchdog::{Disk, Folders, Watchdog};

/// How long PID 1 has to end its jail before it is killed, and a reader to take an ended run's output.
const GRACE: Duration = Duration::from_secs(1);

/// Nothing that these mutexes guard is left half-changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().spawn(work).cannot("start a thread")
}

/// Whether `terminal` is this process's own, and another job has it now.
pub(crate) fn is_in_background(terminal: impl AsFd) -> bool {
    rustix::termios::tcgetpgrp(terminal).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// Everything that belongs to a run while it goes.
pub(crate) struct Supervisor {
    pub jail: Arc<Jail>,
    pub instruments: Arc<Instruments>,
    pub caller: Local,
    pub server: delegation::Server,
    pub network: net::Service,
    pub relays: Relays,
    pub seat: Seat,
    pub orders: Inbox,
    pub run: LiveRun,
    pub staging: Staging,
    /// Folders outside the run's own that the jail writes to.
    pub kept: Vec<PathBuf>,
    pub held: Option<Box<dyn Send>>,
    pub is_throwaway: bool,
    pub report: Report,
    pub started_at: Instant,
}

/// What a supervisor learns on the way.
struct Course {
    watchdog: Watchdog,
    /// The first reason to end a run is the one that it is reported with.
    ending: Option<Ending>,
    is_frozen: bool,
    /// Whether the caller knows that the command is stopped. It hears no more until it sends a
    /// signal, so that a child cannot forge the answer to `SIGSTOP`.
    has_told_of_stop: bool,
    news: mpsc::Sender<Result<Progress>>,
}

impl Supervisor {
    pub fn spawn(self, terminal: Option<OwnedFd>) -> Result<Running> {
        let (news, progress) = mpsc::channel();
        let node = self.seat.node();
        let _ = node.jail.set(Arc::downgrade(&self.jail));
        let (id, inbox) = (self.report.id.clone(), node.inbox.clone());
        spawn(move || self.supervise(news))?;
        let control = Control(Arc::new(move |order| inbox.send(order.into())));
        Ok(Running { id, control, progress, terminal })
    }

    fn supervise(mut self, news: mpsc::Sender<Result<Progress>>) {
        let node = self.seat.node();
        let mut course = Course {
            watchdog: self.watchdog(),
            ending: None,
            is_frozen: false,
            has_told_of_stop: false,
            news,
        };
        self.run.tidy_scratch(&self.staging);
        let exit = self.watch(&mut course);
        if exit.is_none() {
            self.jail.kill();
        }
        self.report.usage.wall_ms = self.started_at.elapsed().as_millis() as u64;
        self.server.close(|| node.close());
        self.relays.stop();
        if exit.is_some_and(|exit| exit.timed_out) {
            course.ending.get_or_insert(Ending::Limit(Limit::Timeout));
        }
        self.drain(&mut course);
        course.watchdog.conclude(exit);
        self.obey_all(&mut course);

        self.report.queried_terminal = lock(&self.relays.meter.screen).has_asked;
        let Course { watchdog, ending, news, .. } = course;
        let Self {
            jail, instruments, server, network, seat, run, staging, held, mut report, ..
        } = self;
        // This books the last denials and tokens.
        drop(network);
        outcome::conclude(&mut report, &node, watchdog, exit, ending);
        net::add_ports(&mut report.denials, &report.command);
        if report.exit_code.is_some_and(|code| code != 0) {
            let named = denials::of_named_paths(&report, &self.caller, &instruments.jail);
            report.denials.extend(named);
        }
        // The jail goes last, so that unmounting falls to PID 1 and nobody waits for it.
        drop((instruments, server));
        drop(jail);
        let stored = if self.is_throwaway {
            run.erase();
            Ok(())
        } else {
            run.finish(&mut report, staging)
        };
        drop((held, seat));
        let _ = news.send(stored.map(|()| Progress::Ended(Box::new(report))));
    }

    fn watchdog(&mut self) -> Watchdog {
        let folders = Folders::of(&self.run, &self.staging, std::mem::take(&mut self.kept));
        if let Some(parent) = &self.instruments.jail.node.parent {
            parent.bill(folders.copies.iter().map(PathBuf::as_path));
        }
        let disk = Disk::new(self.instruments.clone(), folders, self.relays.meter.clone());
        Watchdog::new(self.instruments.clone(), disk)
    }

    /// Serves the jail until its command has ended. `None` if PID 1 did not say how.
    fn watch(&mut self, course: &mut Course) -> Option<Exit> {
        let mut next_check = Instant::now() + watchdog::SHORTEST_TICK;
        loop {
            let was_ending = course.ending.is_some();
            let [event, message, request, packet] = self.wait(next_check);
            if message {
                self.obey_all(course);
            }
            if event {
                match self.jail.next_event().ok()? {
                    Event::Exited(exit) => return Some(exit),
                    Event::Suspended if course.is_frozen || course.has_told_of_stop => {}
                    Event::Suspended => {
                        course.has_told_of_stop = true;
                        self.tell_of_stop(course);
                    }
                }
            }
            if request {
                self.server.accept();
            }
            if packet && let Err(error) = self.network.wake() {
                course.ending.get_or_insert(Ending::Failed(error.message));
            }
            if Instant::now() >= next_check {
                if was_ending {
                    return None;
                }
                next_check = Instant::now() + course.watchdog.tick();
                course.ending = course.ending.take().or_else(|| self.reason_to_end());
            }
            if course.ending.is_some() && !was_ending {
                self.jail.end();
                next_check = Instant::now() + GRACE;
            }
        }
    }

    /// Whether there is an event, a message, a nested request, or a first packet.
    fn wait(&self, until: Instant) -> [bool; 4] {
        let mut sources = vec![self.jail.as_fd(), self.orders.as_fd(), self.server.as_fd()];
        sources.extend(self.network.dormant());
        let mut polled: Vec<_> =
            sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
        let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
        let _ = poll(&mut polled, timeout.as_ref());
        let is_ready = |source: &PollFd| !source.revents().is_empty();
        [
            is_ready(&polled[0]),
            is_ready(&polled[1]),
            is_ready(&polled[2]),
            polled[3..].iter().any(is_ready),
        ]
    }

    fn obey_all(&mut self, course: &mut Course) {
        self.orders.take_all().into_iter().for_each(|message| self.obey(message, course));
    }

    fn obey(&mut self, message: Message, course: &mut Course) {
        course.has_told_of_stop &= !matches!(message, Message::Signal(_));
        match message {
            // A launcher that is suspended watches no jail, so the whole tree stops with it.
            Message::Signal(SIGSTOP) => {
                self.set_frozen(true, course);
                self.tell_of_stop(course);
            }
            Message::Signal(SIGCONT) if course.is_frozen => self.set_frozen(false, course),
            Message::Signal(signal) => self.jail.signal(signal),
            Message::Log(text) => {
                self.relays.meter.to_files.fetch_add(text.len() as u64, Ordering::Relaxed);
                drop(self.run.open_log().map(|mut log| log.write_all(text.as_bytes())))
            }
            Message::End(why) => drop(course.ending.get_or_insert(why)),
            Message::Drained => self.relays.outputs = self.relays.outputs.saturating_sub(1),
        }
    }

    fn set_frozen(&self, is_frozen: bool, course: &mut Course) {
        course.is_frozen = is_frozen;
        lock(&self.relays.meter.screen).is_frozen = is_frozen;
        self.seat.node().signal_all(if is_frozen { SIGSTOP } else { SIGCONT });
    }

    fn tell_of_stop(&self, course: &Course) {
        let queried_terminal = lock(&self.relays.meter.screen).has_asked;
        let _ = course.news.send(Ok(Progress::Suspended { queried_terminal }));
    }

    fn reason_to_end(&self) -> Option<Ending> {
        let timeout = self.report.policy.limits.timeout_ms.map(Duration::from_millis);
        if timeout.is_some_and(|most| self.started_at.elapsed() > most) {
            return Some(Ending::Limit(Limit::Timeout));
        }
        self.run.is_asked_to_stop().then_some(Ending::Cancelled)
    }

    /// Waits for the last output to be read. A run that was ended does not wait long.
    fn drain(&mut self, course: &mut Course) {
        self.obey_all(course);
        while self.relays.outputs > 0 {
            match self.orders.messages.recv_timeout(GRACE) {
                Ok(message) => self.obey(message, course),
                Err(_) if course.ending.is_some() || self.run.is_asked_to_stop() => break,
                Err(_) => {}
            }
        }
    }
}
