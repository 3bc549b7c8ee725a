//! The records of a CSV file, each with its line, whatever the file's encoding and line ends.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;
use subjail_base::error::Context;
use subjail_base::{Error, Result};

const MAX_TABLE_BYTES: u64 = 1 << 30;
/// A row is held in memory, and a stray quote makes one of all that follows it.
const MAX_ROW_BYTES: u64 = 16 << 20;
/// Several times what a spreadsheet holds.
const MAX_CELLS: usize = 100_000;
const BUFFER_BYTES: u64 = 64 << 10;
/// A row added after the last. A quote that is never closed swallows it.
const END: &[u8] = b"\0end\0";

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
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(separator);
        let mut reader =
            builder.buffer_capacity(BUFFER_BYTES as usize).from_reader((&self.copy).take(0));
        let mut record = ByteRecord::new();
        let rows = std::iter::from_fn(move || {
            // The reader takes the end of this for the end of the file, and so of the row.
            reader.get_mut().set_limit(MAX_ROW_BYTES + BUFFER_BYTES);
            let start = reader.position().clone();
            match reader.read_byte_record(&mut record).cannot("read the table") {
                Err(error) => Some(Err(error)),
                _ if reader.position().byte() - start.byte() > MAX_ROW_BYTES + 1 => {
                    let fix = "close its quotes, or put long text in a file and name that";
                    Some(Err(self.fault(start.line(), "the row is longer than 16 MiB", fix)))
                }
                Ok(true) if record.as_slice() != END => {
                    Some(self.decode(&record, start.line(), reader.position().line()))
                }
                Ok(_) => None,
            }
        });
        let is_blank = |row: &Result<Row>| row.as_ref().is_ok_and(|row| row.filled() == 0);
        rewound.map(Err).into_iter().chain(rows.filter(move |row| !is_blank(row)))
    }

    pub fn fault(&self, line: u64, what: &str, fix: &str) -> Error {
        Error::bad_input(format!("`{}`, line {line}: {what}", self.path.display()), fix)
    }

    fn decode(&self, record: &ByteRecord, first_line: u64, next_line: u64) -> Result<Row> {
        let bytes = record.as_slice();
        let is_unclosed = bytes.ends_with(END);
        // The reader counts the blank lines before a record as part of it, so count back from its end.
        let is_one_line = !is_unclosed && next_line == first_line + 1;
        let breaks = if is_one_line { 0 } else { memchr::memchr_iter(b'\n', bytes).count() as u64 };
        let line = next_line.saturating_sub(breaks + u64::from(!is_unclosed));
        if is_unclosed {
            let fix = "close it, and write a quote inside a cell as `\"\"`";
            return Err(self.fault(line, "a quote is never closed", fix));
        }
        if record.len() > MAX_CELLS {
            let what = format!("the row has more than {MAX_CELLS} cells");
            return Err(self.fault(line, &what, "put each row on a line of its own"));
        }
        let cells: Result<_, _> =
            record.iter().map(|cell| String::from_utf8(cell.to_vec())).collect();
        match cells {
            Ok(cells) if !bytes.contains(&0) => Ok(Row { line, cells }),
            _ => Err(self.fault(line, "the text is not UTF-8", "save the file as \"CSV UTF-8\"")),
        }
    }
}

/// The file in UTF-8 with `\n` for every line end, and [`END`] after it.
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
    copy.write_all(&[b"\n", END].concat())?;
    Ok(copy.into_inner()?)
}
