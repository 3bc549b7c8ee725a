//! Why a jail could not be built.

use std::io;

use serde::{Deserialize, Serialize};

/// The step of a launch that failed. The command has not run.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct SetupError {
    pub stage: Stage,
    pub action: String,
    pub cause: String,
    pub errno: Option<i32>,
}

/// Tells apart the failures that have different fixes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    Namespaces,
    Mounts,
    Overlay,
    Proc,
    Network,
    Landlock,
    Seccomp,
    Process,
    Exec,
}

impl SetupError {
    pub(crate) fn new(
        stage: Stage,
        action: impl Into<String>,
        cause: impl Into<io::Error>,
    ) -> Self {
        let cause = cause.into();
        Self { stage, action: action.into(), cause: cause.to_string(), errno: cause.raw_os_error() }
    }
}

pub(crate) trait During<T> {
    fn during(self, stage: Stage, action: &str) -> Result<T, SetupError>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, stage: Stage, action: &str) -> Result<T, SetupError> {
        self.map_err(|cause| SetupError::new(stage, action, cause))
    }
}
