//! What a file in `live/` holds: enough to list a run, and to store it without its launcher.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};
use subjail_base::report::{Outcome, State, Usage};
use subjail_base::{Error, Report};
use subjail_changes::Staging;
use subjail_policy::Limit;

use super::Store;

/// Blanks after the record, so that its [`Ending`] can be written on a full disk.
const ENDING_BYTES: usize = 768;

#[derive(Serialize, Deserialize)]
pub(super) struct Record<'a> {
    pub report: Cow<'a, Report>,
    pub staging: Cow<'a, Staging>,
    pub ancestors: Cow<'a, [String]>,
    /// The run that this one is to retire.
    #[serde(default)]
    pub replaces: Option<String>,
}

/// How a run ended whose changes could not be stored at the time.
#[derive(Serialize, Deserialize)]
struct Ending {
    outcome: Option<Outcome>,
    exit_code: Option<i32>,
    signal: Option<i32>,
    limit: Option<Limit>,
    usage: Usage,
}

impl Record<'_> {
    pub fn write(&self, file: &File) -> io::Result<()> {
        let mut text = serde_json::to_vec(self)?;
        text.resize((text.len() + ENDING_BYTES).max(file.metadata()?.len() as usize), b' ');
        file.write_all_at(&text, 0)
    }

    pub fn write_ending(file: &File, report: &Report) -> io::Result<()> {
        let &Report { outcome, exit_code, signal, limit, usage, .. } = report;
        let text = serde_json::to_vec(&Ending { outcome, exit_code, signal, limit, usage })?;
        let offset = file.metadata()?.len().checked_sub(ENDING_BYTES as u64);
        file.write_all_at(&text, offset.ok_or(io::ErrorKind::UnexpectedEof)?)
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut values = serde_json::Deserializer::from_slice(text);
        let mut record = Self::deserialize(&mut values).ok()?;
        if let Ok(Ending { outcome, exit_code, signal, limit, usage }) =
            Ending::deserialize(&mut values)
        {
            let report = record.report.into_owned();
            record.report =
                Cow::Owned(Report { outcome, exit_code, signal, limit, usage, ..report });
        }
        Some(record)
    }

    /// Makes the report tell of a run that has ended, but that `error` keeps out of the history.
    pub fn mark_unstored(&mut self, error: &Error) {
        let report = self.report.to_mut();
        let command = match (report.outcome, report.failure()) {
            (None, _) => "its launcher ended".into(),
            (_, failure) => format!("the command {}", failure.as_deref().unwrap_or("succeeded")),
        };
        report.error = Some(format!(
            "{command}, but subjail {}; nothing is lost, and each command tries again",
            error.message
        ));
        (report.outcome, report.work.state) = (Some(Outcome::Error), State::Pending);
    }
}

impl Store {
    /// `None` if the run has ended meanwhile, or has not got as far as its start.
    pub(super) fn read_record(&self, id: &str) -> Option<Record<'static>> {
        // A queued run's record is written anew at its start, and a reader may catch that half done.
        let readings = std::iter::repeat_with(|| fs::read(self.live_file(id)).unwrap_or_default());
        readings.take(3).take_while(|text| !text.is_empty()).find_map(|text| Record::parse(&text))
    }
}
