//! What is done for one row.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use subjail_agents::codex::{Schema, Task};
use subjail_base::{ErrorKind, Report, Result};
use subjail_launcher::Request;

use super::command;
use super::table::{Row, Table};
use super::template::{self, Template};
use crate::Launcher;
use crate::fanout::capture::{self, last_lines};
use crate::fanout::tasks::run_task;
use crate::fanout::{Halt, explain};

pub(crate) struct Job {
    pub work: Work,
    /// The jail of every row, the output schema and, for an instruction, the agent.
    pub task: Task,
}

pub(crate) enum Work {
    Instruction(String),
    Command(Vec<String>),
}

/// A job whose placeholders are bound to a table's columns.
pub(super) struct Prepared {
    action: Action,
    task: Task,
    /// Everything that decides a row's result, but for its cells and its jail.
    pub fingerprint: String,
    pub max_threads: Option<NonZeroUsize>,
}

enum Action {
    Instruction(Template),
    Command(Vec<Template>, Launcher),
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
        match &self.work {
            Work::Instruction(text) => std::slice::from_ref(text),
            Work::Command(words) => words,
        }
    }

    pub(super) fn placeholders(&self) -> Vec<String> {
        self.texts().iter().flat_map(|text| template::names(text)).collect()
    }

    pub(super) fn prepare(self, launcher: &Launcher, table: &Table) -> Result<Prepared> {
        let schema = self.task.output_schema.as_ref().map(Schema::as_json);
        let fingerprint = json!([self.texts(), schema, self.task.agent.identity()]).to_string();
        let Self { work, mut task } = self;
        let (action, max_threads) = match work {
            Work::Instruction(text) => {
                let template = Template::bind(&text, table, false)?;
                task.prompt = text;
                (Action::Instruction(template), task.check(launcher)?.max_threads)
            }
            Work::Command(words) => {
                let bound = command::bind(&words, table)?;
                task.request.command = words.into_iter().map(Into::into).collect();
                launcher.preview(&task.request)?;
                (Action::Command(bound, launcher.clone()), None)
            }
        };
        Ok(Prepared { action, task, fingerprint, max_threads })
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
        match &self.action {
            Action::Command(words, _) if cannot_start(kind) => {
                words.first().is_some_and(Template::has_cells)
            }
            _ => matches!(kind, ErrorKind::BadInput | ErrorKind::Failed),
        }
    }

    fn attempt(&self, launcher: &Launcher, row: &Row, halt: &Halt) -> Result<Ended> {
        match &self.action {
            Action::Instruction(template) => self.ask(launcher, template.fill(&row.cells), halt),
            Action::Command(words, launcher) => {
                let command = words.iter().map(|word| word.fill(&row.cells));
                self.execute(launcher, self.task.request.clone().with_command(command), halt)
            }
        }
    }

    fn ask(&self, launcher: &Launcher, prompt: String, halt: &Halt) -> Result<Ended> {
        let mut task = self.task.clone();
        task.prompt = prompt;
        let result = run_task(launcher, task, halt, &|_| ())?;
        Ok(Ended {
            result: as_json(&result.final_message),
            error: result.error,
            run: result.run,
            tokens: result.tokens.total(),
            is_postponed: result.out_of_quota,
            ..Ended::default()
        })
    }

    fn execute(&self, launcher: &Launcher, request: Request, halt: &Halt) -> Result<Ended> {
        let capture::Captured { report, stdout, stderr } = capture::run(launcher, request, halt)?;
        let printed = if stdout.is_cut { String::new() } else { stdout.text() };
        let failure = report.failure().map(|failure| match last_lines(&stderr.text()) {
            "" => format!("the command {failure}"),
            complaint => format!("the command {failure}: {complaint}"),
        });
        let too_long = || "the command printed more than 1 MiB; `subjail logs` has it".to_owned();
        let misfit = || self.task.output_schema.as_ref()?.check(&printed).err();
        Ok(Ended {
            error: failure.or(stdout.is_cut.then(too_long)).or_else(misfit),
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
