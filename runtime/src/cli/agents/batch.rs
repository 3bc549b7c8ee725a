//! `subjail batch`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use indicatif::{ProgressBar, ProgressStyle};
use subjail_agents::Kind;
use subjail_base::{Error, Result};

use super::flags::Shared;
use crate::Launcher;
use crate::cli::output;
use crate::fanout::batch::{Batch, CommandJob, Job, Settings, Shard, Tally};

pub(super) const ABOUT: &str =
    "Run an agent or a command for each row of a CSV file, each in a jail of its own";

const EXAMPLES: &str = "\
Examples:
  subjail batch files.csv --out audit.csv --instruction 'Audit {path} for unchecked errors'
  subjail batch files.csv --out sums.csv -- sha256sum '{path}'";

#[derive(clap::Args)]
#[command(about = ABOUT, after_help = EXAMPLES)]
pub(in crate::cli) struct Args {
    /// The table: a header, then a row for each jail
    #[arg(value_name = "FILE.csv")]
    input: PathBuf,
    /// Where the results go. The same command goes on from the rows that it holds
    #[arg(short, long, value_name = "FILE.csv")]
    out: PathBuf,
    /// A task for an agent, with {column} placeholders
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    instruction: Option<String>,
    /// A command with {column} placeholders, in place of an instruction
    #[arg(last = true)]
    command: Vec<String>,
    /// How many rows run at once [default: 6]
    #[arg(short, long, value_name = "N")]
    parallel: Option<NonZeroUsize>,
    /// A column whose values must be present and differ
    #[arg(long, value_name = "NAME")]
    id_column: Option<String>,
    /// Also run rows that look like totals, units or the work of a stray quote
    #[arg(long)]
    as_written: bool,
    /// Further attempts for a row that fails
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Also run the rows again that the output lists as failed
    #[arg(long)]
    retry_failed: bool,
    /// Run only every Nth row, from row K
    #[arg(long, value_name = "K/N", default_value = "1/1")]
    shard: Shard,
    /// The agent: codex or claude [default: codex]
    #[arg(long, value_name = "AGENT", help_heading = "Agent")]
    with: Option<Kind>,
    /// The role: default, worker, explorer, or one from a role file
    #[arg(long, value_name = "NAME", help_heading = "Agent")]
    agent: Option<String>,
    #[command(flatten)]
    shared: Shared,
}

pub(super) fn run(args: Args) -> Result<u8> {
    let job = args.job()?;
    let Args { input, out, parallel, id_column, retries, retry_failed, shard, as_written, .. } =
        args;
    let settings = Settings {
        input,
        output: out.clone(),
        id_column,
        shard,
        parallel,
        retries,
        retry_failed,
        as_written,
    };
    let launcher = Launcher::new()?;
    let batch = Batch::open(&launcher, settings, job)?;
    batch.notes.iter().for_each(|note| output::note(&format!("note: {note}")));
    let before = batch.tally();
    if before.ended() > 0 {
        output::note(&format!(
            "{} of {} rows are already in `{}`",
            before.ended(),
            before.rows,
            out.display()
        ));
    }

    let halt = super::halt_on_signals()?;
    let bar = progress_bar(before);
    let tally = batch.run(&launcher, &halt, &|tally| show(&bar, tally));
    bar.finish_and_clear();
    let tally = tally?;
    output::note(&format!("{}; the results are in `{}`", counts(tally), out.display()));
    if tally.changed > 0 {
        output::note(&format!(
            "{} rows left changes: see `subjail list`, then `diff` and `apply` their runs",
            tally.changed
        ));
    }
    if let (left @ 1.., Some(reason)) = (tally.rows - tally.ended(), halt.reason()) {
        output::note(&format!(
            "{left} rows are left, because {reason}: the same command goes on with them"
        ));
    } else if tally.failed > 0 {
        output::note("`last_error` says why a row failed; add `--retry-failed` to run those again");
    }
    Ok(u8::from(tally.completed < tally.rows))
}

impl Args {
    fn job(&self) -> Result<Job> {
        let choose = "give either `--instruction TEXT` or `-- COMMAND...`";
        let agent_flag = self
            .agent
            .as_ref()
            .map(|_| "--agent")
            .or(self.with.map(|_| "--with"))
            .or(self.shared.agent_flag());
        match (&self.instruction, &self.command[..], agent_flag) {
            (Some(text), [], _) => {
                let mut task = self.shared.task()?;
                task.prompt.clone_from(text);
                task.agent.kind = self.with;
                task.agent.role.clone_from(&self.agent);
                Ok(Job::Agent(Box::new(task)))
            }
            (Some(_), _, _) => {
                Err(Error::bad_input("there is an instruction and a command", choose))
            }
            (None, [], _) => Err(Error::bad_input("there is nothing to do for each row", choose)),
            (None, _, Some(flag)) => {
                let message = format!("`{flag}` means nothing to a command");
                Err(Error::bad_input(message, "drop it, or use `--instruction`"))
            }
            (None, words, None) => Ok(Job::Command(Box::new(CommandJob {
                words: words.to_vec(),
                request: self.shared.request()?,
                output_schema: self.shared.output_schema()?,
            }))),
        }
    }
}

/// It is drawn only on a terminal.
fn progress_bar(tally: Tally) -> ProgressBar {
    let bar = ProgressBar::new(tally.rows as u64);
    let style = ProgressStyle::with_template("{bar:24} {pos}/{len}  {msg}  {eta} left");
    bar.set_style(style.unwrap_or(bar.style()));
    show(&bar, tally);
    bar.reset_eta();
    bar.tick();
    bar
}

fn show(bar: &ProgressBar, tally: Tally) {
    bar.set_position(tally.ended() as u64);
    bar.set_message(counts(tally));
}

fn counts(tally: Tally) -> String {
    let tokens =
        if tally.tokens > 0 { format!(", {} tokens", tally.tokens) } else { String::new() };
    format!("{} completed, {} failed{tokens}", tally.completed, tally.failed)
}
