//! A run on this process's own streams: signals, keys and suspension behave as they do unjailed.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::termios::{self, OptionalActions, Termios};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::error::Context;
use crate::supervise::{lock, spawn};
use crate::{Control, Launcher, Report, Request, Result, Stdio};

/// How long a command may take to obey `SIGTERM` or `SIGHUP`.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Attached {
    control: Control,
    terminal: Option<Arc<OwnedFd>>,
}

pub(super) fn run(launcher: &Launcher, request: Request) -> Result<Report> {
    let attached = Arc::new(Mutex::new(None));
    let signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH])
        .cannot("handle signals")?;
    let shared = attached.clone();
    spawn(move || forward_signals(signals, &shared))?;

    let mut running = launcher.start(request, Stdio::inherit())?;
    let terminal = running.take_terminal().map(Arc::new);
    *lock(&attached) = Some(Attached { control: running.control(), terminal: terminal.clone() });
    let saved = terminal.and_then(take_keyboard);
    let report = running.wait();
    *lock(&attached) = None;
    if let Some(saved) = saved {
        let _ = termios::tcsetattr(std::io::stdin(), OptionalActions::Drain, &saved);
    }
    report
}

fn take_keyboard(master: Arc<OwnedFd>) -> Option<Termios> {
    let saved = termios::tcgetattr(std::io::stdin()).ok()?;
    let mut raw = saved.clone();
    raw.make_raw();
    termios::tcsetattr(std::io::stdin(), OptionalActions::Now, &raw).ok()?;
    let mut master = File::from(master.try_clone().ok()?);
    let _ = spawn(move || {
        let mut keys = [0; 4096];
        while let Ok(length @ 1..) = std::io::stdin().read(&mut keys) {
            let _ = master.write_all(&keys[..length]);
        }
    });
    Some(saved)
}

fn forward_signals(mut signals: Signals, attached: &Mutex<Option<Attached>>) {
    for signal in &mut signals {
        // The command may be running a moment before its launch returns.
        let now = || lock(attached).clone();
        let Some(Attached { control, terminal }) = now().or_else(|| {
            std::thread::sleep(Duration::from_millis(200));
            now()
        }) else {
            let _ = signal_hook::low_level::emulate_default_handler(signal);
            continue;
        };
        match (signal, terminal) {
            (SIGWINCH, Some(master)) => drop(
                termios::tcgetwinsize(std::io::stdout())
                    .map(|size| termios::tcsetwinsize(master, size)),
            ),
            _ => control.signal(signal),
        }
        if matches!(signal, SIGTERM | SIGHUP) {
            let _ = spawn(move || {
                std::thread::sleep(GRACE);
                control.stop();
            });
        }
    }
}
