use std::fmt::Display;

use serde::{Deserialize, Serialize};
use subjail_policy::Refusal;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, and what to do about it.
///
/// The text may quote a child. Escape it before it reaches a terminal.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    /// One line that names the cause.
    pub message: String,
    /// A line for each next step.
    pub hints: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A flag, file or name that cannot be used as given.
    BadInput,
    /// A request above a ceiling.
    Refused,
    /// This host cannot keep one of the jail's promises.
    Unsupported,
    CommandNotFound,
    CommandNotExecutable,
    /// Nothing was written, because of a conflict, a sensitive change or a failed check.
    HeldBack,
    /// The system failed an operation.
    Failed,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), hints: Vec::new() }
    }

    pub(crate) fn bad_input(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadInput, message).hint(hint)
    }

    pub(crate) fn refused(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message).hint(hint)
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::refused(refusal.to_string(), refusal.hint())
    }
}

/// Turns a failure of the system or a library into "cannot ACTION: CAUSE".
pub(crate) trait Context<T>: Sized {
    fn cannot_with(self, action: impl FnOnce() -> String) -> Result<T>;

    fn cannot(self, action: &str) -> Result<T> {
        self.cannot_with(|| action.to_owned())
    }
}

impl<T, E: Display> Context<T> for std::result::Result<T, E> {
    fn cannot_with(self, action: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| Error::new(ErrorKind::Failed, format!("cannot {}: {cause}", action())))
    }
}
