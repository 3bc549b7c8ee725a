//! One running jail: its streams, signals, limits and outcome.

mod inbox;
mod streams;
mod tree;
mod watchdog;

pub(crate) use streams::Streams;
pub(crate) use tree::Node;

use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use subjail_policy::Limit;
use subjail_shim::{Event, Exit, Jail, Status};

use crate::changes::Staging;
use crate::error::Context;
use crate::store::LiveRun;
use crate::{Control, Outcome, Progress, Report, Result, Running, delegation, net};
use inbox::{Ending, Inbox, Message};
use streams::Relays;
use tree::Seat;
use watchdog::Sample;

/// How long PID 1 has to end its jail before it is killed, and a reader to take an ended run's output.
const GRACE: Duration = Duration::from_secs(1);

/// Nothing that these mutexes guard is left half-changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    std::thread::Builder::new().spawn(work).cannot("start a thread")
}

/// Everything that belongs to a run while it goes.
pub(crate) struct Supervisor {
    pub jail: Jail,
    pub proc: OwnedFd,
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

impl Supervisor {
    pub fn spawn(self, terminal: Option<OwnedFd>) -> Result<Running> {
        let (news, progress) = mpsc::channel();
        let (id, inbox) = (self.report.id.clone(), self.seat.node().inbox.clone());
        spawn(move || self.supervise(&news))?;
        let control = Control(Arc::new(move |order| inbox.send(order.into())));
        Ok(Running { id, control, progress, terminal })
    }

    fn supervise(mut self, news: &mpsc::Sender<Result<Progress>>) {
        let mut ending = None;
        let exit = self.watch(&mut ending, news);
        if exit.is_none() {
            self.jail.kill();
        }
        let node = self.seat.node();
        self.report.usage.wall_ms = self.started_at.elapsed().as_millis() as u64;
        self.server.close(|| node.close());
        self.relays.stop_input();
        if exit.is_some_and(|exit| exit.timed_out) {
            ending.get_or_insert(Ending::Limit(Limit::Timeout));
        }
        self.drain(&mut ending);
        if let Some(exit) = exit {
            node.record(Sample { cpu_time: exit.cpu_time, ..Sample::default() });
        }
        conclude(&mut self.report, &node, exit, ending);

        let Self { jail, proc, server, network, seat, run, staging, held, mut report, .. } = self;
        // The jail goes last, so that unmounting falls to PID 1 and nobody waits for it.
        drop((proc, server, network));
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

    /// Serves the jail until its command has ended. `None` if PID 1 did not say how.
    fn watch(
        &mut self,
        ending: &mut Option<Ending>,
        news: &mpsc::Sender<Result<Progress>>,
    ) -> Option<Exit> {
        let mut next_check = Instant::now() + watchdog::PERIOD;
        loop {
            let was_ending = ending.is_some();
            let [event, message, request, packet] = self.wait(next_check);
            if message {
                self.orders.take_all().into_iter().for_each(|message| self.obey(message, ending));
            }
            if event {
                match self.jail.next_event().ok()? {
                    Event::Exited(exit) => return Some(exit),
                    Event::Suspended => drop(news.send(Ok(Progress::Suspended))),
                }
            }
            if request {
                self.server.accept();
            }
            if packet && let Err(error) = self.network.wake() {
                ending.get_or_insert(Ending::Failed(error.message));
            }
            if Instant::now() >= next_check {
                if was_ending {
                    return None;
                }
                *ending = ending.take().or_else(|| self.check());
                next_check = Instant::now() + watchdog::PERIOD;
            }
            if ending.is_some() && !was_ending {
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

    /// The first reason to end a run is the one that it is reported with.
    fn obey(&mut self, message: Message, ending: &mut Option<Ending>) {
        match message {
            Message::Signal(signal) => self.jail.signal(signal),
            Message::Log(text) => {
                drop(self.run.open_log().map(|mut log| log.write_all(text.as_bytes())))
            }
            Message::End(why) => drop(ending.get_or_insert(why)),
            Message::Drained => self.relays.outputs = self.relays.outputs.saturating_sub(1),
        }
    }

    fn check(&mut self) -> Option<Ending> {
        let node = self.seat.node();
        node.record(watchdog::sample(&self.proc));
        let total = node.total();
        let peak = &mut self.report.usage.peak_memory_bytes;
        *peak = total.memory_bytes.max(*peak);
        let is_overdue = node
            .limits
            .timeout_ms
            .is_some_and(|most| self.started_at.elapsed() > Duration::from_millis(most));
        let excess = total.first_excess(node.limits).or(is_overdue.then_some(Limit::Timeout));
        excess
            .map(Ending::Limit)
            .or_else(|| self.run.is_asked_to_stop().then_some(Ending::Cancelled))
    }

    /// Waits for the last output to be read. A run that was ended does not wait long.
    fn drain(&mut self, ending: &mut Option<Ending>) {
        self.orders.take_all().into_iter().for_each(|message| self.obey(message, ending));
        while self.relays.outputs > 0 {
            match self.orders.messages.recv_timeout(GRACE) {
                Ok(message) => self.obey(message, ending),
                Err(_) if ending.is_some() || self.run.is_asked_to_stop() => break,
                Err(_) => {}
            }
        }
    }
}

fn conclude(report: &mut Report, node: &Node, exit: Option<Exit>, ending: Option<Ending>) {
    (report.usage.tokens, report.usage.model_requests, report.denials) = node.ledger();
    report.usage.cpu_ms = node.total().cpu_time.as_millis() as u64;
    report.usage.peak_memory_bytes =
        report.usage.peak_memory_bytes.max(exit.map_or(0, |exit| exit.max_resident_bytes));
    let killed = Status::Signal(rustix::process::Signal::KILL.as_raw());
    let mut status = exit.map_or(killed, |exit| exit.status);
    report.outcome = Some(match ending {
        None if matches!(status, Status::Code(_)) => Outcome::Exited,
        None => Outcome::Signaled,
        Some(Ending::Cancelled) => {
            status = killed;
            Outcome::Cancelled
        }
        Some(Ending::Concluded { failure }) => {
            status = Status::Code(failure.is_some().into());
            report.error = failure;
            Outcome::Exited
        }
        Some(Ending::Failed(cause)) => {
            report.error = Some(cause);
            Outcome::Error
        }
        Some(Ending::Limit(limit)) => {
            status = killed;
            report.limit = Some(limit);
            outcome_of(limit)
        }
    });
    match status {
        Status::Code(code) => report.exit_code = Some(code),
        Status::Signal(signal) => report.signal = Some(signal),
    }
}

fn outcome_of(limit: Limit) -> Outcome {
    match limit {
        Limit::Timeout => Outcome::Timeout,
        Limit::Memory => Outcome::Memory,
        Limit::Disk => Outcome::Disk,
        Limit::CpuTime => Outcome::CpuTime,
        Limit::MaxOutput => Outcome::Output,
        Limit::MaxTokens | Limit::MaxTurns => Outcome::Budget,
        Limit::Processes | Limit::MaxDepth | Limit::MaxChildren => Outcome::Signaled,
    }
}
