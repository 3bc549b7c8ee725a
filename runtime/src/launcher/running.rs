use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::mpsc::Receiver;

use serde::{Deserialize, Serialize};

use crate::error::Context;
use crate::{Report, Result};

/// A run that has started. Its limits hold whether or not anyone waits, and dropping it stops it.
pub struct Running {
    pub(crate) id: String,
    pub(crate) control: Control,
    pub(crate) progress: Receiver<Result<Progress>>,
    pub(crate) terminal: Option<OwnedFd>,
}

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
        self.progress.recv().cannot("hear from the run's supervisor")?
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
pub(super) struct Leash(pub Control);

impl Drop for Leash {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// Signals or stops a run from any thread. After the run's end it does nothing.
#[derive(Clone)]
pub struct Control(pub(crate) Arc<dyn Fn(Order) + Send + Sync>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Order {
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
