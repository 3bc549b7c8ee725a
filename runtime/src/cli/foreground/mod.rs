//! A run on this process's own streams: signals, keys and suspension behave as they do unjailed.

mod keyboard;
mod terminal;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP};
use nix::sys::signal::Signal::{SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGWINCH};
use nix::sys::signal::{SigSet, kill, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use rustix::event::{PollFd, PollFlags, poll};
use subjail_base::error::Context;
use subjail_base::threads::{lock, spawn};
use subjail_base::{Report, Result};
use subjail_launcher::{Control, Progress, Request, Stdio};

use crate::Launcher;
use keyboard::Keyboard;

const FORWARDED: [Signal; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH];
/// How long a command may take to obey `SIGTERM`, `SIGHUP` or Ctrl-Z.
const GRACE: Duration = Duration::from_secs(5);
/// A nested command may be running for this long before its launch returns.
const LAUNCH_LAG: Duration = Duration::from_millis(200);

/// `None` before the command starts and after it has ended.
type Shared = Mutex<Option<Job>>;

struct Job {
    control: Control,
    keyboard: Option<Keyboard>,
    state: State,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    /// The user has asked for suspension, and the command has yet to stop.
    Asked {
        at: Instant,
        by: StopSource,
    },
    /// The command stopped unasked, which is no reason to stop its watchdog.
    Stopped,
    /// The launcher has yet to confirm that every process is stopped.
    Freezing(StopSource),
}

#[derive(Clone, Copy, PartialEq)]
enum StopSource {
    Signal,
    /// Ctrl-Z on a raw terminal, of which the rest of this process group knows nothing.
    Key,
}

pub(super) fn run(launcher: &Launcher, request: Request) -> Result<Report> {
    let job = Arc::new(Shared::default());
    let report = supervise(launcher, request, &job);
    if let Some(Job { keyboard: Some(mut keyboard), .. }) = lock(&job).take() {
        keyboard.release(report.as_ref().map_or(true, |report| report.queried_terminal));
    }
    let _ = FORWARDED.into_iter().collect::<SigSet>().thread_unblock();
    report
}

fn supervise(launcher: &Launcher, request: Request, job: &Arc<Shared>) -> Result<Report> {
    // A nested launch can wait for its turn, and must hear signals meanwhile.
    if launcher.is_nested() {
        block_signals();
        listen_for_signals(job)?;
    }
    let mut running = launcher.start_attended(request, Stdio::inherit(), &block_signals)?;
    let terminal = running.take_terminal();
    if terminal.is_some() {
        // A terminal can block this thread, and the limits must be enforced meanwhile.
        running = running.in_background()?;
    }
    let keyboard = terminal.map(Keyboard::new).transpose().cannot("read the keyboard")?;
    let pump = keyboard.as_ref().map(Keyboard::pump);
    *lock(job) = Some(Job { control: running.control(), keyboard, state: State::Running });
    if let Some(pump) = pump {
        let shared = job.clone();
        spawn(move || forward_keys(&pump, &shared))?;
    }
    if !launcher.is_nested() {
        listen_for_signals(job)?;
    }
    loop {
        match running.progress()? {
            Progress::Ended(report) => return Ok(*report),
            Progress::Suspended { queried_terminal } => {
                lock(job).iter_mut().for_each(|job| job.on_command_stopped(queried_terminal))
            }
        }
    }
}

fn block_signals() {
    // The last two would stop this process, and so the watchdog, while the jail ran on.
    let _ = FORWARDED.into_iter().chain([SIGTTIN, SIGTTOU]).collect::<SigSet>().thread_block();
}

fn listen_for_signals(job: &Arc<Shared>) -> Result<()> {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let signals =
        SignalFd::with_flags(&FORWARDED.into_iter().collect(), flags).cannot("handle signals")?;
    let shared = job.clone();
    spawn(move || forward_signals(&signals, &shared)).map(drop)
}

fn forward_signals(signals: &SignalFd, job: &Shared) {
    while rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(signals, PollFlags::IN)], None))
        .is_ok()
    {
        if lock(job).is_none() {
            std::thread::sleep(LAUNCH_LAG);
        }
        // Read under the lock, so as not to take the signal by which this process suspends itself.
        let mut job = lock(job);
        let received = signals.read_signal().ok().flatten();
        let signal =
            received.and_then(|signal| Signal::try_from(signal.ssi_signo.cast_signed()).ok());
        match (signal.filter(|&signal| !is_ignored(signal)), &mut *job) {
            (Some(signal), Some(job)) => job.forward(signal),
            (Some(signal), None) => drop(raise(signal).map(|()| let_through(signal))),
            (None, _) => {}
        }
    }
}

fn forward_keys(pump: &keyboard::KeyPump, job: &Shared) {
    loop {
        let mut held = lock(job);
        let Some(job) = &mut *held else { return };
        let Some(batch) = job.keyboard.as_mut().and_then(Keyboard::read_keys) else { return };
        if batch.has_suspend_key {
            job.ask_to_stop(StopSource::Key);
        } else if !batch.keys.is_empty() {
            job.wake();
        }
        drop(held);
        pump.pass_on_and_wait(&batch);
    }
}

impl Job {
    fn send(&self, signal: Signal) {
        self.control.signal(signal as i32);
    }

    fn forward(&mut self, signal: Signal) {
        match (signal, &self.keyboard) {
            (SIGWINCH, Some(keyboard)) => return keyboard.copy_size(),
            _ => self.send(signal),
        }
        match signal {
            SIGTSTP => self.ask_to_stop(StopSource::Signal),
            SIGINT | SIGQUIT => self.wake(),
            SIGTERM | SIGHUP => {
                self.wake();
                let control = self.control.clone();
                let _ = spawn(move || {
                    std::thread::sleep(GRACE);
                    control.stop();
                });
            }
            _ => {}
        }
    }

    /// Nobody else can continue a command that has stopped itself.
    fn wake(&mut self) {
        if self.state == State::Stopped {
            self.state = State::Running;
            self.send(SIGCONT);
        }
    }

    fn ask_to_stop(&mut self, by: StopSource) {
        match self.state {
            State::Stopped => self.freeze(by),
            State::Freezing(_) => {}
            _ => self.state = State::Asked { at: Instant::now(), by },
        }
    }

    fn on_command_stopped(&mut self, queried_terminal: bool) {
        match self.state {
            State::Asked { at, by } if at.elapsed() < GRACE => self.freeze(by),
            State::Freezing(by) => self.suspend(by, queried_terminal),
            _ => self.state = State::Stopped,
        }
    }

    fn freeze(&mut self, by: StopSource) {
        self.state = State::Freezing(by);
        self.send(SIGSTOP);
    }

    /// Returns after `fg` or `bg`, or at once if no shell is there to give either.
    fn suspend(&mut self, by: StopSource, queried_terminal: bool) {
        self.keyboard.iter_mut().for_each(|keyboard| keyboard.release(queried_terminal));
        let _ = kill(if by == StopSource::Key { Pid::from_raw(0) } else { Pid::this() }, SIGTSTP);
        let_through(SIGTSTP);
        self.keyboard.iter_mut().for_each(Keyboard::resume);
        self.state = State::Running;
        self.send(SIGCONT);
    }
}

/// Lets a pending signal have its usual effect on this process.
fn let_through(signal: Signal) {
    let _ = SigSet::from(signal).thread_unblock();
    let _ = SigSet::from(signal).thread_block();
}

/// As `nohup` has `SIGHUP`. A blocked signal arrives all the same.
fn is_ignored(signal: Signal) -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign >> (signal as i32 - 1) & 1 == 1)
}
