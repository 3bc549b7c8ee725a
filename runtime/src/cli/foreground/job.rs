//! Job control for a running command: forwarding signals, and suspending with it.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal::{
    self, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGWINCH,
};
use nix::sys::signal::{SigSet, kill};
use nix::unistd::Pid;
use subjail_base::threads::spawn;
use subjail_launcher::Control;

use super::keyboard::{KeyBatch, Keyboard};

/// How long a command may take to obey `SIGTERM`, `SIGHUP` or Ctrl-Z.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Job {
    control: Control,
    pub keyboard: Option<Keyboard>,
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

impl Job {
    pub fn new(control: Control, keyboard: Option<Keyboard>) -> Self {
        Self { control, keyboard, state: State::Running }
    }

    /// `None` once the terminal is gone.
    pub fn read_keys(&mut self) -> Option<KeyBatch> {
        let batch = self.keyboard.as_mut()?.read_keys()?;
        if batch.has_suspend_key {
            self.ask_to_stop(StopSource::Key);
        } else if !batch.keys.is_empty() {
            self.wake();
        }
        Some(batch)
    }

    fn send(&self, signal: Signal) {
        self.control.signal(signal as i32);
    }

    pub fn forward(&mut self, signal: Signal) {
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

    pub fn on_command_stopped(&mut self, queried_terminal: bool) {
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
pub(super) fn let_through(signal: Signal) {
    let _ = SigSet::from(signal).thread_unblock();
    let _ = SigSet::from(signal).thread_block();
}
