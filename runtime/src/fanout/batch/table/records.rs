//! The records of a CSV file, each with its line, whatever the file's encoding and line ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use subjail_base::error::Context;
use subjail_base::{Error, Result};

use super::cells::{Fault, Splitter};

const MAX_TABLE_BYTES: u64 = 1 << 30;
const BUFFER_BYTES: u64 = 64 << 10;

pub(super) struct Records {
    pub path: PathBuf,
    /// A private copy in UTF-8, so that the rows that run are the rows that were checked.
    copy: File,
}

pub(crate) struct Row {
    pub line: u64,
    pub cells: Vec<String>,
}

impl Row {
    /// How many cells have text in them.
    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
    }
}

impl Records {
    pub fn open(path: &Path) -> Result<Self> {
        let copy = private_copy(path).map_err(|error| {
            let fix = match error.kind() {
                io::ErrorKind::FileTooLarge => "split it into several files",
                io::ErrorKind::StorageFull => {
                    "make room for a copy of it in `$TMPDIR`, else `/tmp`"
                }
                _ => "name a CSV file",
            };
            Error::bad_input(format!("cannot read `{}`: {error}", path.display()), fix)
        })?;
        Ok(Self { path: path.to_owned(), copy })
    }

    /// Every record with text in it, from the top. Only one of these may be in use at a time.
    pub fn read(&self, separator: u8) -> impl Iterator<Item = Result<Row>> {
        let rewound = (&self.copy).rewind().cannot("read the table").err();
        let source = BufReader::with_capacity(BUFFER_BYTES as usize, &self.copy);
        let mut splitter = Splitter::new(source, separator);
        let rows = std::iter::from_fn(move || {
            let (line, cells) = splitter.next_row()?;
            Some(cells.map(|cells| Row { line, cells }).map_err(|fault| self.explain(line, fault)))
        });
        let is_blank = |row: &Result<Row>| row.as_ref().is_ok_and(|row| row.filled() == 0);
        rewound.map(Err).into_iter().chain(rows.filter(move |row| !is_blank(row)))
    }

    pub fn fault(&self, line: u64, what: &str, fix: &str) -> Error {
        Error::bad_input(format!("`{}`, line {line}: {what}", self.path.display()), fix)
    }

    fn explain(&self, line: u64, fault: Fault) -> Error {
        const QUOTING: &str =
            "put quotes around the whole cell, and write each quote in it as `\"\"`";
        let (what, fix) = match fault {
            Fault::Io(error) => (format!("cannot read it: {error}"), "try again"),
            Fault::TooLong => (
                "the row is longer than 16 MiB".into(),
                "close its quotes, or put long text in a file and name that",
            ),
            Fault::TooWide(most) => {
                (format!("the row has more than {most} cells"), "put each row on a line of its own")
            }
            Fault::Unclosed => ("a quote is never closed".into(), QUOTING),
            Fault::StrayQuote => {
                ("a quote opens a cell, and the next one is not at a cell's end".into(), QUOTING)
            }
            Fault::NotUtf8 => ("the text is not UTF-8".into(), "save the file as \"CSV UTF-8\""),
        };
        self.fault(line, &what, fix)
    }
}

/// The file in UTF-8 with `\n` for every line end, and after the last line.
fn private_copy(path: &Path) -> io::Result<File> {
    let too_large = || io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 1 GiB");
    let file = File::open(path)?;
    if file.metadata()?.len() > MAX_TABLE_BYTES {
        return Err(too_large());
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    let decoded = decoder.utf8_passthru(true).strip_bom(true).build(file);
    let mut source = BufReader::new(decoded.take(MAX_TABLE_BYTES + 1));
    let mut copy = io::BufWriter::new(tempfile::tempfile()?);
    let mut piece = Vec::new();
    while (&mut source).take(BUFFER_BYTES).read_until(b'\r', &mut piece)? > 0 {
        let has_return = piece.pop_if(|last| *last == b'\r').is_some();
        if has_return && !source.fill_buf()?.starts_with(b"\n") {
            piece.push(b'\n');
        }
        copy.write_all(&piece)?;
        piece.clear();
    }
    if source.get_ref().limit() == 0 {
        return Err(too_large());
    }
    copy.write_all(b"\n")?;
    Ok(copy.into_inner()?)
}
