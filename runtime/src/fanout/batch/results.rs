//! The output table, which is also the batch's only memory.
//!
//! Rows are appended as they end, so a kill loses none, and are put in the input's order last.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use csv::ByteRecord;
use subjail_base::error::Context;
use subjail_base::text::inert;
use subjail_base::{Error, Result};

use super::job::Ended;
use super::table::Row;
use super::{Settings, Tally};

const ADDED: [&str; 7] =
    ["status", "result_json", "last_error", "run_id", "tokens", "duration_ms", "row_key"];

/// Names one row of one job.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key(pub u64);

pub(super) struct Results {
    path: PathBuf,
    /// Locked, so that two commands never run the same rows.
    file: File,
    header: Vec<u8>,
    length: u64,
    saved: HashMap<Key, Span>,
    tally: Tally,
}

/// Where a row is in the file.
#[derive(Clone, Copy)]
struct Span {
    start: u64,
    length: usize,
}

impl Results {
    /// Opens the output, and takes over the rows that an earlier pass of this job finished.
    pub fn open(
        settings: &Settings,
        columns: &[String],
        keys: &[Option<Key>],
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let file = open_locked(&settings.output)?;
        let path = settings.output.canonicalize().cannot("find the output")?;
        if settings.input.canonicalize().is_ok_and(|input| input == path) {
            return Err(not_ours(&settings.output, "is the input"));
        }
        let names = columns.iter().map(|name| {
            if !ADDED.iter().any(|added| added.eq_ignore_ascii_case(name)) {
                return name.clone();
            }
            notes.push(format!("the column `{name}` is called `input_{name}` in the output"));
            format!("input_{name}")
        });
        let header = encode(names.chain(ADDED.map(String::from)))?;
        let wanted: HashSet<_> = keys.iter().flatten().copied().collect();
        let tally = Tally { rows: wanted.len(), ..Tally::default() };
        let mut results = Self { path, file, header, length: 0, saved: HashMap::new(), tally };

        let foreign = results.take_over(&wanted, settings.retry_failed)?;
        if foreign > 0 {
            let copy = results.keep_copy().cannot("keep the earlier results")?;
            notes.push(format!(
                "{foreign} earlier results are for another command or other rows; they are kept in `{}`",
                copy.display()
            ));
        }
        results.put_in_order(keys)?;
        Ok(results)
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn has(&self, key: Key) -> bool {
        self.saved.contains_key(&key)
    }

    pub fn save(&mut self, key: Key, row: &Row, ended: &Ended) -> Result<()> {
        let added = [
            if ended.error.is_none() { "completed" } else { "failed" }.to_owned(),
            ended.result.clone(),
            inert(ended.error.as_deref().unwrap_or_default()).into_owned(),
            ended.run.as_ref().map(|run| run.id.clone()).unwrap_or_default(),
            ended.tokens.to_string(),
            ended.duration.as_millis().to_string(),
            format!("k{:016x}", key.0),
        ];
        let line = encode(row.cells.iter().chain(&added))?;
        let written = self.file.write_all_at(&line, self.length);
        // A row that was paid for should outlast a power cut too.
        let synced =
            written.and_then(|()| if ended.tokens > 0 { self.file.sync_data() } else { Ok(()) });
        synced.cannot_with(|| format!("write `{}`", self.path.display()))?;
        self.count(key, Span { start: self.length, length: line.len() }, ended.error.is_none());
        self.length += line.len() as u64;
        self.tally.tokens = self.tally.tokens.saturating_add(ended.tokens);
        self.tally.changed +=
            usize::from(ended.run.as_ref().is_some_and(|run| run.work.has_changes()));
        Ok(())
    }

    /// Replaces the file, in one step, by the header and the saved rows in the order of `keys`.
    pub fn put_in_order(&mut self, keys: &[Option<Key>]) -> Result<()> {
        self.rewrite(keys).cannot_with(|| format!("write `{}`", self.path.display()))
    }

    fn rewrite(&mut self, keys: &[Option<Key>]) -> io::Result<()> {
        let draft = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new("/")))?;
        draft.as_file().set_permissions(self.file.metadata()?.permissions())?;
        draft.as_file().lock()?;
        let mut out = BufWriter::new(draft.as_file());
        out.write_all(&self.header)?;
        let (mut line, mut length) = (Vec::new(), self.header.len() as u64);
        for key in keys.iter().flatten() {
            let Some(span) = self.saved.get_mut(key) else { continue };
            line.resize(span.length, 0);
            self.file.read_exact_at(&mut line, span.start)?;
            out.write_all(&line)?;
            span.start = length;
            length += span.length as u64;
        }
        out.into_inner()?.sync_data()?;
        (self.file, self.length) = (draft.persist(&self.path)?, length);
        Ok(())
    }

    /// Counts the finished rows of this job in the file. Returns how many others it holds.
    fn take_over(&mut self, wanted: &HashSet<Key>, retry_failed: bool) -> Result<usize> {
        let file = self.file.try_clone().cannot("read the output")?;
        let mut reader =
            csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(file);
        let (mut record, mut foreign, mut is_header) = (ByteRecord::new(), 0, true);
        let mut start = 0;
        while reader.read_byte_record(&mut record).cannot("read the output")? {
            let end = reader.position().byte();
            let span = Span { start, length: (end - start) as usize };
            start = end;
            let added: Vec<_> =
                record.iter().skip(record.len().saturating_sub(ADDED.len())).collect();
            if std::mem::take(&mut is_header) {
                if added != ADDED.map(str::as_bytes) {
                    return Err(not_ours(&self.path, "exists, and is not the output of a batch"));
                }
                self.check_unchanged(span)?;
                continue;
            }
            // A kill can cut the last row short, which then has no key or no line end.
            let Some(key) =
                added.last().and_then(|cell| parse_key(cell)).filter(|_| self.ends_line(span))
            else {
                continue;
            };
            let is_completed = added[0] == b"completed";
            if !wanted.contains(&key) {
                foreign += 1;
            } else if !self.has(key) && (is_completed || !retry_failed) {
                self.count(key, span, is_completed);
            }
        }
        Ok(foreign)
    }

    /// Rows are copied byte for byte, which needs the line ends that were written.
    fn check_unchanged(&self, header: Span) -> Result<()> {
        if self.ends_line(header) {
            return Ok(());
        }
        Err(not_ours(&self.path, "has been saved again by another program"))
    }

    fn ends_line(&self, span: Span) -> bool {
        let mut last = [0];
        self.file.read_exact_at(&mut last, span.start + span.length as u64 - 1).is_ok()
            && last == *b"\n"
    }

    fn count(&mut self, key: Key, span: Span, is_completed: bool) {
        self.saved.insert(key, span);
        *if is_completed { &mut self.tally.completed } else { &mut self.tally.failed } += 1;
    }

    /// Copies the file to the first free name of `NAME.1`, `NAME.2` and so on.
    fn keep_copy(&self) -> io::Result<PathBuf> {
        let names = (1..).map(|number: u64| self.path.with_added_extension(number.to_string()));
        let free =
            names.into_iter().find(|name| name.symlink_metadata().is_err()).unwrap_or_default();
        fs::copy(&self.path, &free).map(|_| free)
    }
}

fn open_locked(path: &Path) -> Result<File> {
    if path.metadata().is_ok_and(|about| !about.is_file()) {
        return Err(not_ours(path, "is not a plain file"));
    }
    let opened = File::options().read(true).write(true).create(true).truncate(false).open(path);
    let file = opened.map_err(|error| not_ours(path, &format!("cannot be written: {error}")))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::bad_input(
            format!("another batch is writing `{}`", path.display()),
            "wait for it to end, and give each shard an `--out` of its own",
        )),
        Err(TryLockError::Error(error)) => Err(error).cannot("lock the output"),
    }
}

fn not_ours(path: &Path, what: &str) -> Error {
    Error::bad_input(format!("`{}` {what}", path.display()), "name another file with `--out`")
}

fn parse_key(cell: &[u8]) -> Option<Key> {
    let digits =
        str::from_utf8(cell).ok()?.strip_prefix('k').filter(|digits| digits.len() == 16)?;
    u64::from_str_radix(digits, 16).ok().map(Key)
}

fn encode(cells: impl Iterator<Item = impl AsRef<str>>) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer
        .write_record(cells.map(|cell| as_text(cell.as_ref()).into_owned()))
        .cannot("write a row")?;
    writer.into_inner().cannot("write a row")
}

/// Puts `'` before a cell that a spreadsheet would run as a formula. A number stays a number.
fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula =
        cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    if is_formula && !is_number { format!("'{cell}").into() } else { cell.into() }
}
