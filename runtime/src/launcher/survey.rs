//! What a launch learns of the host before it makes anything.

use std::ffi::OsString;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::admission::{self, Admitted};
use crate::caller::Local;
use crate::plan::Toolchains;
use crate::threads::lock;
use crate::{Request, Result};

const FRESH: Duration = Duration::from_millis(100);

pub(super) struct Survey {
    pub admitted: Admitted,
    pub toolchains: Arc<Toolchains>,
    program: Option<OsString>,
    taken_at: Instant,
}

impl Survey {
    pub fn take(local: &Local, request: &Request) -> Result<Arc<Self>> {
        let taken_at = Instant::now();
        let admitted = admission::admit(local, request)?;
        let toolchains = Toolchains::of(local, request, &admitted);
        let program = request.command.first().cloned();
        Ok(Arc::new(Self { admitted, toolchains, program, taken_at }))
    }
}

/// Launches that were asked for together, and differ only in their commands. Those that start
/// within [`FRESH`] share a survey, and so see what they would had they started at once.
#[derive(Default)]
pub(crate) struct Series(Mutex<Option<Arc<Survey>>>);

impl Series {
    pub(super) fn survey(&self, local: &Local, request: &Request) -> Result<Arc<Survey>> {
        let serves = |survey: &Arc<Survey>| {
            survey.taken_at.elapsed() < FRESH && survey.program.as_ref() == request.command.first()
        };
        if let Some(survey) = lock(&self.0).clone().filter(serves) {
            return Ok(survey);
        }
        let survey = Survey::take(local, request)?;
        Ok(lock(&self.0).insert(survey).clone())
    }
}
