//! A run on this process's own streams: signals, keys and suspension behave as they do unjailed.

mod job;
mod keyboard;
mod readers;
mod terminal;

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGTTIN, SIGTTOU};
use nix::sys::signal::Signal::{SIGUSR1, SIGUSR2, SIGWINCH};
use nix::sys::signal::{SigSet, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};
use subjail_base::error::Context;
use subjail_base::threads::{lock, spawn};
use subjail_base::{Report, Result, interrupt};
use subjail_launcher::{Progress, Request, Running, Stdio};

use crate::Launcher;
use job::{Job, let_through};
use keyboard::Keyboard;

const FORWARDED: [Signal; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH];
/// A nested command may be running for this long before its launch returns.
const LAUNCH_LAG: Duration = Duration::from_millis(200);
/// How long an interrupted launch has to remove what it has copied.
const UNWINDING: Duration = Duration::from_secs(3);

enum Phase {
    /// With the signal that interrupted it, if one has.
    Launching(Option<Signal>),
    Running(Box<Job>),
    Over,
}

type Shared = Mutex<Phase>;

impl Phase {
    fn job(&mut self) -> Option<&mut Job> {
        if let Self::Running(job) = self { Some(job) } else { None }
    }
}

pub(super) fn run(launcher: &Launcher, request: Request) -> Result<Report> {
    run_on(launcher, request, Stdio::inherit())
}

pub(super) fn run_on(launcher: &Launcher, request: Request, stdio: Stdio) -> Result<Report> {
    let phase = Arc::new(Mutex::new(Phase::Launching(None)));
    let (_stops_listener, stopped) = UnixStream::pair().cannot("create a socket")?;
    block_signals();
    let report = listen_for_signals(&phase, stopped, launcher.is_nested())
        .and_then(|()| supervise(launcher.start_attended(request, stdio)?, &phase));
    match std::mem::replace(&mut *lock(&phase), Phase::Over) {
        Phase::Running(job) => job.keyboard.into_iter().for_each(|mut keyboard| {
            keyboard.release(report.as_ref().map_or(true, |report| report.queried_terminal));
        }),
        Phase::Launching(Some(signal)) => drop(raise(signal)),
        _ => {}
    }
    let _ = FORWARDED.into_iter().collect::<SigSet>().thread_unblock();
    report
}

fn supervise(mut running: Running, phase: &Arc<Shared>) -> Result<Report> {
    let terminal = running.take_terminal();
    if terminal.is_some() {
        // A terminal can block this thread, and the limits must be enforced meanwhile.
        running = running.in_background()?;
    }
    let keyboard = terminal.map(Keyboard::new).transpose().cannot("read the keyboard")?;
    let pump = keyboard.as_ref().map(Keyboard::pump);
    let job = Job::new(running.control(), keyboard);
    {
        let mut phase = lock(phase);
        let before = std::mem::replace(&mut *phase, Phase::Running(Box::new(job)));
        // The signal came too late to call the launch off.
        if let (Phase::Launching(Some(signal)), Some(job)) = (before, phase.job()) {
            interrupt::set(false);
            job.forward(signal);
        }
    }
    if let Some(pump) = pump {
        let shared = phase.clone();
        spawn(move || forward_keys(&pump, &shared))?;
    }
    loop {
        match running.progress()? {
            Progress::Ended(report) => return Ok(*report),
            Progress::Suspended { queried_terminal } => {
                lock(phase)
                    .job()
                    .into_iter()
                    .for_each(|job| job.on_command_stopped(queried_terminal));
            }
        }
    }
}

fn block_signals() {
    // The last two would stop this process, and so the watchdog, while the jail ran on.
    let _ = FORWARDED.into_iter().chain([SIGTTIN, SIGTTOU]).collect::<SigSet>().thread_block();
}

/// Listens until the other end of `stopped` is closed.
fn listen_for_signals(phase: &Arc<Shared>, stopped: UnixStream, is_nested: bool) -> Result<()> {
    let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
    let signals =
        SignalFd::with_flags(&FORWARDED.into_iter().collect(), flags).cannot("handle signals")?;
    let phase = phase.clone();
    let listen = move || {
        let mut both = [PollFd::new(&signals, PollFlags::IN), PollFd::new(&stopped, PollFlags::IN)];
        while rustix::io::retry_on_intr(|| poll(&mut both, None)).is_ok()
            && both[1].revents().is_empty()
        {
            take_signal(&signals, &phase, is_nested);
        }
    };
    spawn(listen).map(drop)
}

fn take_signal(signals: &SignalFd, shared: &Shared, is_nested: bool) {
    // Read under the lock, so as not to take the signal by which this process suspends itself.
    let mut phase = lock(shared);
    let received = signals.read_signal().ok().flatten();
    let signal = received.and_then(|signal| Signal::try_from(signal.ssi_signo.cast_signed()).ok());
    let Some(signal) = signal.filter(|&signal| !is_ignored(signal)) else { return };
    match &mut *phase {
        Phase::Running(job) => return job.forward(signal),
        Phase::Launching(pending) => {
            // A nested launch is the parent's launcher's work, which it undoes as this process goes.
            let is_fatal = !matches!(signal, SIGTSTP | SIGWINCH);
            let unwinds = is_fatal && !is_nested;
            *pending = pending.or(is_fatal.then_some(signal));
            if unwinds {
                interrupt::set(true);
            }
            drop(phase);
            let until = Instant::now() + if unwinds { UNWINDING } else { LAUNCH_LAG };
            while Instant::now() < until && matches!(*lock(shared), Phase::Launching(_)) {
                std::thread::sleep(Duration::from_millis(5));
            }
            match lock(shared).job() {
                Some(_) if is_fatal => return,
                Some(job) => return job.forward(signal),
                None => {}
            }
        }
        Phase::Over => {}
    }
    let _ = raise(signal).map(|()| let_through(signal));
}

fn forward_keys(pump: &keyboard::KeyPump, phase: &Shared) {
    loop {
        let Some(batch) = lock(phase).job().and_then(Job::read_keys) else { return };
        pump.pass_on_and_wait(&batch);
    }
}

/// As `nohup` has `SIGHUP`. A blocked signal arrives all the same.
pub(super) fn is_ignored(signal: Signal) -> bool {
    let status = procfs::process::Process::myself().and_then(|process| process.status());
    status.is_ok_and(|status| status.sigign >> (signal as i32 - 1) & 1 == 1)
}
