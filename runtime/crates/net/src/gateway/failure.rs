//! An error of the gateway's own.

use std::fmt::Display;

use hyper::StatusCode;

pub(super) struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: format!("subjail's model gateway: {message}") }
    }

    /// Ends the agent's turn at once, where it would try again after most other failures.
    pub fn refused(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn of_provider(message: impl Display) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, message)
    }
}
