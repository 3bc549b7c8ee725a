//! Serves one jail from its command's start until its run is stored.

use std::ffi::OsString;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use nix::libc::{SIGCONT, SIGINT, SIGQUIT, SIGSTOP};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use subjail_base::{Error, Report, Result};
use subjail_changes::Staging;
use subjail_policy::Limit;
use subjail_shim::exec::Spawner;
use subjail_shim::{Event, Exit, Jail};

use super::exec::{Entrance, Starter};
use super::inbox::{Ending, Inbox, Message};
use super::outcome;
use super::streams::Relays;
use super::tree::Slot;
use super::watchdog::{self, DiskMonitor, Folders, Probes, Watchdog};
use crate::admission::Watch;
use crate::caller::Caller;
use crate::store::LiveRun;
use crate::{Control, Progress, Running, Span, delegation};

/// How long PID 1 has to end its jail before it is killed, and a reader to take an ended run's output.
const GRACE: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);

/// Everything that belongs to a run while it goes.
pub(crate) struct RunResources {
    pub jail: Arc<Jail>,
    /// Whether the jail's mounts outlast it, so that PID 1 need not stay to tear them down.
    pub are_mounts_kept: bool,
    pub probes: Arc<Probes>,
    pub caller: Caller,
    pub server: delegation::Server,
    pub network: subjail_net::Service,
    pub relays: Relays,
    pub slot: Slot,
    pub orders: Inbox,
    pub run: LiveRun,
    pub staging: Staging,
    /// Folders outside the run's own that the jail writes to.
    pub kept: Vec<PathBuf>,
    pub held: Option<Box<dyn Send>>,
    pub report: Report,
    pub started_at: Instant,
    /// The command's variables, which further commands get too.
    pub environment: Vec<(OsString, OsString)>,
    /// For an open jail, its spawner and how long it may be idle.
    pub open: Option<(Spawner, Duration)>,
}

struct Supervisor {
    resources: RunResources,
    watchdog: Watchdog,
    entrance: Entrance,
    /// It starts at the first check, so that a short run pays nothing for it.
    new_secrets: Option<Option<Watch>>,
    next_check: Instant,
    /// The first reason to end a run is the one that it is reported with.
    ending: Option<Ending>,
    has_ordered_end: bool,
    is_frozen: bool,
    is_interrupted: bool,
    /// Whether the caller knows that the command is stopped. It hears no more until it sends a
    /// signal, so that a child cannot forge the answer to `SIGSTOP`.
    has_told_of_stop: bool,
    /// How many stops the caller has yet to be told of.
    untold_stops: usize,
}

/// What interrupts the watch.
enum News {
    Stopped,
    /// `None` if PID 1 did not say how.
    Over(Option<Exit>),
}

/// What needs the supervisor.
struct Ready {
    event: bool,
    message: bool,
    request: bool,
    entrance: bool,
    packet: bool,
    output: bool,
}

impl RunResources {
    /// The jail is served, and its limits are kept, only while a thread waits for its progress.
    pub fn into_running(mut self, terminal: Option<OwnedFd>) -> Running {
        let node = self.slot.node();
        let _ = node.jail.set(Arc::downgrade(&self.jail));
        let (id, inbox) = (self.report.id.clone(), node.inbox.clone());
        let mut supervisor = Some(Supervisor {
            watchdog: self.watchdog(),
            entrance: self.entrance(),
            new_secrets: None,
            next_check: Instant::now() + watchdog::SHORTEST_TICK,
            ending: None,
            has_ordered_end: false,
            is_frozen: false,
            is_interrupted: false,
            has_told_of_stop: false,
            untold_stops: 0,
            resources: self,
        });
        let progress = move || {
            let mut going = supervisor.take().ok_or_else(Running::no_more_news)?;
            match going.watch() {
                News::Over(exit) => going.conclude(exit),
                News::Stopped => Ok(supervisor.insert(going).suspension()),
            }
        };
        let control = Control(Arc::new(move |order| inbox.send(order.into())));
        Running::new(id, control, terminal, progress)
    }

    fn entrance(&mut self) -> Entrance {
        let (spawner, idle_limit) = self.open.take().unzip();
        let (store, id) = (self.run.store(), self.run.id());
        let starter = Starter {
            jail: Arc::downgrade(&self.jail),
            probes: self.probes.clone(),
            spawner: spawner.into(),
            environment: std::mem::take(&mut self.environment),
            report: self.report.clone(),
            meter: self.relays.meter.clone(),
            log: store.log_path(id),
            ending: Arc::default(),
        };
        let mut entrance = Entrance::new(starter, store.entrance(id), idle_limit);
        if let Some(Err(error)) = idle_limit.map(|_| entrance.open()) {
            self.slot.fail(error);
        }
        entrance
    }

    fn watchdog(&mut self) -> Watchdog {
        let folders = Folders::of(&self.run, &self.staging, std::mem::take(&mut self.kept));
        if let Some(parent) = &self.probes.node.parent {
            parent.charge_folders(folders.copies.iter().map(PathBuf::as_path));
        }
        let disk = DiskMonitor::new(self.probes.clone(), folders, self.relays.meter.clone());
        Watchdog::new(self.probes.clone(), disk)
    }

    fn wait(&self, entrance: &Entrance, until: Instant) -> Ready {
        let mut sources = vec![self.jail.as_fd(), self.orders.as_fd(), self.server.as_fd()];
        sources.extend(entrance.descriptor());
        let first_packet = sources.len();
        sources.extend(self.network.dormant());
        let first_output = sources.len();
        sources.extend(self.relays.dormant());
        let mut polled: Vec<_> =
            sources.iter().map(|source| PollFd::new(source, PollFlags::IN)).collect();
        let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
        let _ = poll(&mut polled, timeout.as_ref());
        let is_ready = |source: &PollFd| !source.revents().is_empty();
        Ready {
            event: is_ready(&polled[0]),
            message: is_ready(&polled[1]),
            request: is_ready(&polled[2]),
            entrance: polled[3..first_packet].iter().any(is_ready),
            packet: polled[first_packet..first_output].iter().any(is_ready),
            output: polled[first_output..].iter().any(is_ready),
        }
    }
}

impl Supervisor {
    fn watch(&mut self) -> News {
        while self.untold_stops == 0 {
            let ready = self.resources.wait(&self.entrance, self.next_check);
            if ready.message {
                self.obey_all();
            }
            if ready.event {
                match self.resources.jail.next_event() {
                    Ok(Event::Exited(exit)) => return News::Over(Some(exit)),
                    Ok(Event::Suspended) if self.is_frozen || self.has_told_of_stop => {}
                    Ok(Event::Suspended) => {
                        self.has_told_of_stop = true;
                        self.untold_stops += 1;
                    }
                    Err(_) => return News::Over(None),
                }
            }
            if ready.request {
                self.resources.server.accept();
            }
            if ready.entrance {
                self.entrance.accept();
                self.check_soon();
            }
            if ready.packet {
                let woken = self.resources.network.wake();
                self.end_if_failed(woken);
            }
            if ready.output {
                self.wake_relays(false);
            }
            if Instant::now() >= self.next_check {
                if self.has_ordered_end {
                    return News::Over(None);
                }
                self.check();
            }
            if self.ending.is_some() && !std::mem::replace(&mut self.has_ordered_end, true) {
                self.entrance.announce(self.ending.as_ref());
                self.resources.jail.end();
                self.next_check = Instant::now() + GRACE;
            }
        }
        self.untold_stops -= 1;
        News::Stopped
    }

    fn check(&mut self) {
        if self.new_secrets.is_none() {
            let RunResources { caller, probes, jail, .. } = &self.resources;
            let inbox = probes.node.inbox.clone();
            let fail = move |error: Error| inbox.send(Message::End(Ending::Failed(error.message)));
            let started = Watch::start(caller, (&probes.jail, jail), fail);
            let kept = started.map(|watch| self.new_secrets = Some(watch));
            self.end_if_failed(kept);
        }
        if let Err(error) = self.entrance.open() {
            log::debug!("`exec` cannot enter this jail: {error}");
        }
        let tick = self.watchdog.tick();
        self.next_check = Instant::now() + self.time_to_rest().unwrap_or(tick);
        self.ending = self.ending.take().or_else(|| self.reason_to_end());
        if let (None, true, Some(limit)) =
            (&self.ending, self.entrance.has_idled_out(), self.entrance.idle_limit)
        {
            self.resources
                .report
                .notices
                .push(format!("the jail closed after {} without a command", Span(limit)));
            self.ending = Some(Ending::Concluded { failure: None });
        }
    }

    /// An open jail in which nothing runs needs no check until a time is up, or someone comes in.
    fn time_to_rest(&self) -> Option<Duration> {
        let RunResources { report, started_at, .. } = &self.resources;
        let timeout = report.policy.limits.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let left = self.entrance.time_at_rest()?.min(timeout.saturating_sub(started_at.elapsed()));
        Some(left.clamp(watchdog::SHORTEST_TICK, LONGEST_REST))
    }

    /// Wakes a jail that is at rest.
    fn check_soon(&mut self) {
        if !self.has_ordered_end {
            self.next_check = self.next_check.min(Instant::now() + watchdog::SHORTEST_TICK);
        }
    }

    fn conclude(mut self, exit: Option<Exit>) -> Result<Progress> {
        let node = self.resources.slot.node();
        self.new_secrets = None;
        if exit.is_none() {
            self.resources.jail.kill();
        }
        self.resources.report.usage.wall_ms =
            self.resources.started_at.elapsed().as_millis() as u64;
        self.resources.server.close(|| node.close());
        self.resources.relays.stop();
        if exit.is_some_and(|exit| exit.timed_out) {
            self.ending.get_or_insert(Ending::Limit(Limit::Timeout));
        }
        self.drain();
        self.watchdog.conclude(exit);
        self.obey_all();

        let Self { mut resources, watchdog, entrance, ending, .. } = self;
        entrance.close(ending.as_ref());
        let report = &mut resources.report;
        report.queried_terminal = resources.relays.has_queried_terminal();
        // This books the last denials and tokens.
        drop(resources.network);
        outcome::conclude(report, &node, watchdog, exit, ending);
        // That was the last look at the cgroup, which goes with PID 1.
        if resources.are_mounts_kept {
            resources.jail.hang_up();
        }
        subjail_net::add_ports(&mut report.denials, &report.command);
        let stored = if resources.staging.is_throwaway {
            resources.run.erase();
            Ok(())
        } else {
            resources.run.finish(report, resources.staging)
        };
        // The jail goes after all that refers to its mounts, so that unmounting falls to PID 1.
        drop((resources.probes, resources.server));
        drop((resources.jail, resources.held, resources.slot));
        stored.map(|()| Progress::Ended(Box::new(resources.report)))
    }

    fn suspension(&self) -> Progress {
        Progress::Suspended { queried_terminal: self.resources.relays.has_queried_terminal() }
    }

    fn end_if_failed(&mut self, step: Result<()>) {
        if let Err(error) = step {
            self.ending.get_or_insert(Ending::Failed(error.message));
        }
    }

    fn wake_relays(&mut self, is_last_time: bool) {
        let RunResources { relays, probes, .. } = &mut self.resources;
        let woken = relays.wake(&probes.node, is_last_time);
        self.end_if_failed(woken);
    }

    fn obey_all(&mut self) {
        self.resources.orders.take_all().into_iter().for_each(|message| self.obey(message));
    }

    fn obey(&mut self, message: Message) {
        self.has_told_of_stop &= !matches!(message, Message::Signal(_));
        self.is_interrupted |= matches!(message, Message::Signal(SIGINT | SIGQUIT));
        let RunResources { jail, relays, run, .. } = &mut self.resources;
        match message {
            // A launcher that is suspended watches no jail, so the whole tree stops with it.
            Message::Signal(SIGSTOP) => {
                self.set_frozen(true);
                self.untold_stops += 1;
            }
            Message::Signal(SIGCONT) if self.is_frozen => self.set_frozen(false),
            Message::Signal(signal) => jail.signal(signal),
            Message::Log(text) => {
                relays.meter.to_files.fetch_add(text.len() as u64, Ordering::Relaxed);
                drop(run.open_log().map(|mut log| log.write_all(text.as_bytes())))
            }
            Message::End(why) => drop(self.ending.get_or_insert(why)),
            Message::Drained => relays.outputs = relays.outputs.saturating_sub(1),
            Message::CommandStarted => {
                self.entrance.count_commands(1);
                self.check_soon();
            }
            Message::CommandEnded => self.entrance.count_commands(-1),
        }
    }

    fn set_frozen(&mut self, is_frozen: bool) {
        self.is_frozen = is_frozen;
        let RunResources { slot, relays, .. } = &self.resources;
        // The terminal can block, so it is dealt with only while the jail is stopped.
        if is_frozen {
            slot.node().signal_all(SIGSTOP);
            relays.set_suspended(true);
        } else {
            relays.set_suspended(false);
            slot.node().signal_all(SIGCONT);
        }
    }

    fn reason_to_end(&self) -> Option<Ending> {
        let RunResources { report, started_at, run, .. } = &self.resources;
        let timeout = report.policy.limits.timeout_ms.map(Duration::from_millis);
        if timeout.is_some_and(|most| started_at.elapsed() > most) {
            return Some(Ending::Limit(Limit::Timeout));
        }
        run.is_asked_to_stop().then_some(Ending::Cancelled)
    }

    fn drains_by(&mut self, time: Instant) -> bool {
        self.wake_relays(true);
        while self.resources.relays.outputs > 0 {
            let left = time.saturating_duration_since(Instant::now());
            let Some(message) = self.resources.orders.take_within(left) else { return false };
            self.obey(message);
        }
        true
    }

    /// Waits for the last output to be read. A run that was ended or interrupted does not wait long.
    fn drain(&mut self) {
        self.is_interrupted = false;
        self.obey_all();
        while !self.drains_by(Instant::now() + GRACE) {
            if self.is_interrupted {
                self.ending.get_or_insert(Ending::Cancelled);
            }
            if self.ending.is_some() || self.resources.run.is_asked_to_stop() {
                break;
            }
        }
    }
}
