use std::any::Any;
use std::fmt::Display;
use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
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
    /// Boxed, so that a `Result` stays small.
    facts: Option<Box<Facts>>,
}

/// What code may act on, so that none has to read the message.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Facts {
    /// A [`Cause`] under its name. It is kept as data, since errors cross a jail's socket.
    cause: Option<(String, Value)>,
    errno: Option<i32>,
}

/// One crate's list of things that go wrong, with the facts as fields. An interface gets it back
/// from [`Error::cause`], and may word it for its own users.
pub trait Cause: Display + Serialize + DeserializeOwned {
    /// Tells this type from other causes.
    const NAME: &'static str;

    fn kind(&self) -> ErrorKind;

    /// The next steps, for a user of the command line.
    fn hints(&self) -> Vec<String>;
}

impl<C: Cause> From<C> for Error {
    fn from(cause: C) -> Self {
        let data = serde_json::to_value(&cause).ok().map(|data| (C::NAME.to_owned(), data));
        let facts = Some(Box::new(Facts { cause: data, errno: None }));
        Self { kind: cause.kind(), message: cause.to_string(), hints: cause.hints(), facts }
    }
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
        Self { kind, message: message.into(), hints: Vec::new(), facts: None }
    }

    /// The typed cause, if it is a `C`.
    #[doc(hidden)]
    pub fn cause<C: Cause>(&self) -> Option<C> {
        let (name, data) = self.facts.as_ref()?.cause.as_ref()?;
        C::deserialize(data).ok().filter(|_| name == C::NAME)
    }

    /// The system's error number, if a system call failed.
    pub fn errno(&self) -> Option<i32> {
        self.facts.as_ref()?.errno
    }

    #[doc(hidden)]
    #[must_use]
    pub fn with_errno(mut self, errno: Option<i32>) -> Self {
        self.facts.get_or_insert_default().errno = errno;
        self
    }

    #[doc(hidden)]
    pub fn bad_input(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(ErrorKind::BadInput, message).hint(hint)
    }

    #[doc(hidden)]
    pub fn refused(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Self::new(ErrorKind::Refused, message).hint(hint)
    }

    #[must_use]
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }
}

impl Cause for Refusal {
    const NAME: &'static str = "refusal";

    fn kind(&self) -> ErrorKind {
        ErrorKind::Refused
    }

    fn hints(&self) -> Vec<String> {
        vec![self.hint()]
    }
}

/// Turns a failure of the system or a library into "cannot ACTION: CAUSE".
pub trait Context<T>: Sized {
    fn cannot_with(self, action: impl FnOnce() -> String) -> Result<T>;

    fn cannot(self, action: &str) -> Result<T> {
        self.cannot_with(|| action.to_owned())
    }
}

impl<T, E: Display + Any> Context<T> for std::result::Result<T, E> {
    fn cannot_with(self, action: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| {
            let message = format!("cannot {}: {cause}", action());
            Error::new(ErrorKind::Failed, message).with_errno(errno_of(&cause))
        })
    }
}

fn errno_of(cause: &dyn Any) -> Option<i32> {
    let of_io = cause.downcast_ref().and_then(io::Error::raw_os_error);
    let of_rustix = || cause.downcast_ref().copied().map(rustix::io::Errno::raw_os_error);
    of_io.or_else(of_rustix).or_else(|| cause.downcast_ref().and_then(Error::errno))
}
