//! What is done for one row.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use subjail_agents::{Schema, Task};
use subjail_base::{ErrorKind, Report, Result};
use subjail_launcher::Request;

use super::command;
use super::table::{Row, Table};
use super::template::{self, Template};
use crate::Launcher;
use crate::fanout::capture::{self, last_lines};
use crate::fanout::{Halt, explain, task};

/// The agent in the fingerprint of a command. Saved results are found by it, so it must not change.
const NO_AGENT: &str = "\n";

/// What to do for each row. Its text has `{column}` placeholders.
pub(crate) enum Job {
    /// The placeholders are in the task's prompt.
    Agent(Box<Task>),
    Command(Box<CommandJob>),
}

pub(crate) struct CommandJob {
    pub words: Vec<String>,
    /// The jail of every row.
    pub request: Request,
    pub output_schema: Option<Schema>,
}

/// A job whose placeholders are bound to a table's columns.
pub(super) struct Prepared {
    job: Job,
    /// One for each of the job's texts.
    templates: Vec<Template>,
    /// Everything that decides a row's result, but for its cells and its jail.
    pub fingerprint: String,
    pub max_threads: Option<NonZeroUsize>,
}

/// What came of a row.
#[derive(Default)]
pub(super) struct Ended {
    /// JSON, or empty.
    pub result: String,
    pub error: Option<String>,
    pub run: Option<Report>,
    pub tokens: u64,
    pub duration: Duration,
    /// It failed for no fault of its own, and is left for the next pass.
    is_postponed: bool,
}

impl Job {
    fn texts(&self) -> &[String] {
        match self {
            Self::Agent(task) => std::slice::from_ref(&task.prompt),
            Self::Command(job) => &job.words,
        }
    }

    pub(super) fn placeholders(&self) -> Vec<String> {
        self.texts().iter().flat_map(|text| template::names(text)).collect()
    }

    pub(super) fn prepare(self, launcher: &Launcher, table: &Table) -> Result<Prepared> {
        let (templates, max_threads, schema, agent) = match &self {
            Self::Agent(task) => {
                let templates = vec![Template::bind(&task.prompt, table, false)?];
                let max_threads = task.check(launcher)?.max_threads;
                (templates, max_threads, &task.output_schema, task.agent.identity())
            }
            Self::Command(job) => {
                let templates = command::bind(&job.words, table)?;
                launcher.preview(&job.request.clone().with_command(&job.words))?;
                (templates, None, &job.output_schema, NO_AGENT.to_owned())
            }
        };
        let schema = schema.as_ref().map(Schema::as_json);
        let fingerprint = json!([self.texts(), schema, agent]).to_string();
        Ok(Prepared { job: self, templates, fingerprint, max_threads })
    }
}

impl Prepared {
    /// Runs `row` until it succeeds or its retries are used up. `None` if the batch was halted
    /// first. An error is one that every other row would meet too.
    pub fn run(
        &self,
        launcher: &Launcher,
        row: &Row,
        retries: u32,
        halt: &Halt,
    ) -> Result<Option<Ended>> {
        let (began, mut tokens, mut retries_left) = (Instant::now(), 0u64, retries);
        loop {
            let ended = match self.attempt(launcher, row, halt) {
                Err(error) if self.is_fault_of_row(error.kind) => {
                    Ended { error: Some(explain(&error)), ..Ended::default() }
                }
                // A batch has no exit status for a command that cannot start, other than a refusal.
                Err(mut error) if cannot_start(error.kind) => {
                    error.kind = ErrorKind::BadInput;
                    return Err(error);
                }
                attempt => attempt?,
            };
            tokens = tokens.saturating_add(ended.tokens);
            if ended.error.is_some() && (ended.is_postponed || halt.is_cancelled()) {
                return Ok(None);
            }
            if ended.error.is_none() || retries_left == 0 {
                return Ok(Some(Ended { tokens, duration: began.elapsed(), ..ended }));
            }
            retries_left -= 1;
        }
    }

    fn is_fault_of_row(&self, kind: ErrorKind) -> bool {
        match self.job {
            Job::Command(_) if cannot_start(kind) => {
                self.templates.first().is_some_and(Template::has_cells)
            }
            _ => matches!(kind, ErrorKind::BadInput | ErrorKind::Failed),
        }
    }

    fn attempt(&self, launcher: &Launcher, row: &Row, halt: &Halt) -> Result<Ended> {
        let texts = self.templates.iter().map(|template| template.fill(&row.cells));
        match &self.job {
            Job::Agent(task) => {
                let mut task = Task::clone(task);
                task.prompt = texts.collect();
                Self::ask(launcher, task, halt)
            }
            Job::Command(job) => job.execute(launcher, texts, halt),
        }
    }

    fn ask(launcher: &Launcher, task: Task, halt: &Halt) -> Result<Ended> {
        let result = task::run(launcher, task, None, halt, |_, _| Ok(()), |_| ())?;
        Ok(Ended {
            result: as_json(&result.final_message),
            error: result.error,
            run: result.run,
            tokens: result.tokens.total(),
            is_postponed: result.out_of_quota,
            ..Ended::default()
        })
    }
}

impl CommandJob {
    fn execute(
        &self,
        launcher: &Launcher,
        words: impl Iterator<Item = String>,
        halt: &Halt,
    ) -> Result<Ended> {
        let request = self.request.clone().with_command(words);
        let capture::Captured { report, stdout, stderr } = capture::run(launcher, request, halt)?;
        let printed = if stdout.is_cut() { String::new() } else { stdout.text() };
        let failure = report.failure().map(|failure| match last_lines(&stderr.text()) {
            "" => format!("the command {failure}"),
            complaint => format!("the command {failure}: {complaint}"),
        });
        let too_long = || "the command printed more than 1 MiB; `subjail logs` has it".to_owned();
        let misfit = || self.output_schema.as_ref()?.check(&printed).err();
        Ok(Ended {
            error: failure.or(stdout.is_cut().then(too_long)).or_else(misfit),
            result: as_json(&printed),
            tokens: report.usage.tokens.total(),
            run: Some(report),
            ..Ended::default()
        })
    }
}

fn cannot_start(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::CommandNotFound | ErrorKind::CommandNotExecutable)
}

/// `text` itself if it is JSON, and else a JSON string of it without its last line end.
fn as_json(text: &str) -> String {
    match serde_json::from_str::<IgnoredAny>(text) {
        _ if text.is_empty() => String::new(),
        Ok(_) => text.trim().to_owned(),
        Err(_) => Value::from(text.strip_suffix('\n').unwrap_or(text)).to_string(),
    }
}
