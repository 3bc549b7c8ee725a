//! A run that has started, as its caller holds it.

use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};

use serde::{Deserialize, Serialize};
use subjail_base::{Error, ErrorKind, Report, Result};

/// A run that has started. Its limits hold whether or not anyone waits, and dropping it stops it.
pub struct Running {
    id: String,
    control: Control,
    progress: Box<Source>,
    terminal: Option<OwnedFd>,
}

/// Blocks for a run's next news.
type Source = dyn FnMut() -> Result<Progress> + Send;

/// News from a run.
#[derive(Debug, Serialize, Deserialize)]
pub enum Progress {
    /// The command was stopped by a signal, as after Ctrl-Z.
    Suspended {
        /// As in [`Report::queried_terminal`], so far.
        queried_terminal: bool,
    },
    /// No process is left, and the changes are stored.
    Ended(Box<Report>),
}

impl Running {
    pub fn new(
        id: String,
        control: Control,
        terminal: Option<OwnedFd>,
        progress: impl FnMut() -> Result<Progress> + Send + 'static,
    ) -> Self {
        Self { id, control, progress: Box::new(progress), terminal }
    }

    /// Has a thread of its own follow the run, so that it goes on while nobody waits.
    pub fn in_background(mut self) -> Result<Self> {
        let (news, heard) = mpsc::channel();
        let hear = move || heard.recv().map_err(|_| Self::no_more_news())?;
        let mut source = std::mem::replace(&mut self.progress, Box::new(hear));
        subjail_base::threads::spawn(move || {
            let mut goes_on = true;
            while goes_on {
                let progress = source();
                goes_on = matches!(progress, Ok(Progress::Suspended { .. }));
                let _ = news.send(progress);
            }
        })?;
        Ok(self)
    }

    pub fn no_more_news() -> Error {
        Error::new(ErrorKind::Failed, "the run's supervisor has no more news")
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// The master side of the jail's terminal, if a standard stream is a terminal. The launcher
    /// relays what the jail prints; the caller writes keys to it and sets its size.
    pub fn take_terminal(&mut self) -> Option<OwnedFd> {
        self.terminal.take()
    }

    /// Blocks until there is news.
    pub fn progress(&mut self) -> Result<Progress> {
        (self.progress)()
    }

    /// Blocks until the run has ended.
    pub fn wait(mut self) -> Result<Report> {
        loop {
            if let Progress::Ended(report) = self.progress()? {
                return Ok(*report);
            }
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.control.stop();
    }
}

/// Stops a run when dropped, for whoever has handed its [`Running`] to another thread.
pub struct StopOnDrop(pub Control);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Signals or stops a run from any thread. After the run's end it does nothing.
#[derive(Clone)]
pub struct Control(pub Arc<dyn Fn(Order) + Send + Sync>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Signal(i32),
    Stop,
    Conclude { failure: Option<String> },
    Log(String),
}

impl Control {
    /// Sends `signal` to the command's process group.
    pub fn signal(&self, signal: i32) {
        (self.0)(Order::Signal(signal));
    }

    /// Ends the run and its descendants now, with the outcome `cancelled`. Its changes are kept.
    pub fn stop(&self) {
        (self.0)(Order::Stop);
    }

    /// Ends a command that is a server, once its work is over: as if it had exited with 0, or with
    /// 1 and `failure` as the report's `error`.
    pub fn conclude(&self, failure: Option<String>) {
        (self.0)(Order::Conclude { failure });
    }

    /// Adds `text` to what `subjail logs` prints for the run.
    pub fn log(&self, text: String) {
        (self.0)(Order::Log(text));
    }
}
