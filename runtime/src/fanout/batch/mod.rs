//! One jail for each row of a table.

mod command;
mod job;
mod results;
mod shell;
mod table;
mod template;

pub(crate) use job::{CommandJob, Job};

use std::cell::RefCell;
use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use sha1::{Digest, Sha1};
use subjail_base::{Error, Result};

use self::job::Prepared;
use self::results::{Key, Results};
use self::table::{Row, Table};
use super::Halt;
use crate::Launcher;
use crate::scheduler::{self, DEFAULT_WIDTH};

/// The launcher holds some bytes for each.
const MAX_ROWS: usize = 2_000_000;

pub(crate) struct Settings {
    pub input: PathBuf,
    pub output: PathBuf,
    pub id_column: Option<String>,
    pub shard: Shard,
    pub parallel: Option<NonZeroUsize>,
    /// Further attempts for a row that fails.
    pub retries: u32,
    /// Whether the rows that failed in an earlier pass run again.
    pub retry_failed: bool,
    /// Whether rows that look like totals or units run too.
    pub as_written: bool,
}

/// Every `count`th row, from row `number`.
#[derive(Clone, Copy)]
pub(crate) struct Shard {
    number: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once('/').and_then(|(number, count)| {
            Some(Self { number: number.parse().ok()?, count: count.parse().ok()? })
        });
        let valid = parsed.filter(|shard| (1..=shard.count).contains(&shard.number));
        valid.ok_or("write `K/N` with K from 1 to N, such as `2/8`")
    }
}

/// How far a batch has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub rows: usize,
    pub completed: usize,
    pub failed: usize,
    /// Of this pass only, like `changed`.
    pub tokens: u64,
    /// Rows whose runs left changes to review.
    pub changed: usize,
}

impl Tally {
    pub fn ended(self) -> usize {
        self.completed + self.failed
    }
}

/// A table and a job that have been checked against each other. Nothing has run yet.
pub(crate) struct Batch {
    settings: Settings,
    table: Table,
    job: Prepared,
    /// For each row of the table, its key, or `None` if it belongs to another shard.
    keys: Vec<Option<Key>>,
    results: Results,
    /// What the user should know of how the files were read.
    pub notes: Vec<String>,
}

impl Batch {
    pub fn open(launcher: &Launcher, settings: Settings, job: Job) -> Result<Self> {
        let mut wanted = job.placeholders();
        wanted.extend(settings.id_column.clone());
        let table = Table::open(&settings.input, &wanted)?;
        let job = job.prepare(launcher, &table)?;
        let keys = index(&table, &job, &settings)?;
        if !settings.as_written {
            table.check_for_doubts()?;
        }
        let mut notes = Vec::from_iter(table.note());
        let results = Results::open(&settings, &table.columns, &keys, &mut notes)?;
        Ok(Self { settings, table, job, keys, results, notes })
    }

    pub fn tally(&self) -> Tally {
        self.results.tally()
    }

    /// Runs the rows that have no result yet, saves each as it ends, and then puts them in order.
    pub fn run(self, launcher: &Launcher, halt: &Halt, tell: &dyn Fn(Tally)) -> Result<Tally> {
        let Self { settings, table, job, keys, results, .. } = self;
        let width = settings.parallel.or(job.max_threads).map_or(DEFAULT_WIDTH, usize::from);
        let (results, mut fault) = (RefCell::new(results), None);

        let keyed = table.rows().zip(&keys).filter_map(|(row, key)| Some((row, (*key)?)));
        let due = keyed
            .filter(|(_, key)| !results.borrow().has(*key))
            .take_while(|_| halt.reason().is_none());
        let (launcher, its_halt) = (launcher.clone(), halt.clone());
        let run_row = move |(row, key): (Result<Row>, Key)| -> Result<_> {
            let row = row?;
            Ok(job
                .run(&launcher, &row, settings.retries, &its_halt)?
                .map(|ended| (key, row, ended)))
        };
        scheduler::for_each(width, due, run_row, |ran| {
            let save = |(key, row, ended)| results.borrow_mut().save(key, &row, &ended);
            match ran.and_then(|ran| ran.map_or(Ok(()), save)) {
                Ok(()) => tell(results.borrow().tally()),
                Err(error) => {
                    halt.close(&error.message);
                    fault.get_or_insert(error);
                }
            }
        })?;

        let mut results = results.into_inner();
        results.put_in_order(&keys)?;
        fault.map_or(Ok(results.tally()), Err)
    }
}

/// Checks every row, and gives each row of this shard the key that its result is saved under.
///
/// A key covers the job and the row's cells, so a result is never taken for that of another
/// command or of an edited row, and it holds when rows are added or moved.
fn index(table: &Table, job: &Prepared, settings: &Settings) -> Result<Vec<Option<Key>>> {
    let id_column = settings.id_column.as_deref().map(|name| table.column(name, "`--id-column`"));
    let id_column = id_column.transpose()?;
    let (mut lines_of_ids, mut repeats, mut keys) = (HashMap::new(), HashMap::new(), Vec::new());
    for (position, row) in table.rows().enumerate() {
        let row = row?;
        if position == MAX_ROWS {
            let excess = format!("the table has more than {MAX_ROWS} rows");
            return Err(table.fault(
                row.line,
                excess,
                "split the file, and run a batch for each part",
            ));
        }
        if let Some(id) = id_column.map(|column| row.cells[column].trim()) {
            let wrong = |what| table.fault(row.line, what, "give each row an id of its own");
            if id.is_empty() {
                return Err(wrong("the id is empty".into()));
            }
            if let Some(first) = lines_of_ids.insert(digest([id]), row.line) {
                return Err(wrong(format!("duplicate id `{id}`, first on line {first}")));
            }
        }
        let content = digest([&job.fingerprint].into_iter().chain(&row.cells));
        let repeat = repeats.entry(content).and_modify(|count| *count += 1).or_insert(0);
        let is_ours = position % settings.shard.count == settings.shard.number - 1;
        keys.push(is_ours.then_some(Key(content.wrapping_add(*repeat))));
    }
    if keys.is_empty() {
        let message = format!("`{}` has a header and no rows", settings.input.display());
        return Err(Error::bad_input(
            message,
            "put the column names first, then a line for each row",
        ));
    }
    Ok(keys)
}

fn digest(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> u64 {
    let mut hasher = Sha1::new();
    for part in parts {
        hasher.update((part.as_ref().len() as u64).to_le_bytes());
        hasher.update(part);
    }
    hasher.finalize().iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte))
}
