//! Reads a table as spreadsheets save it, a row at a time.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use csv::ByteRecord;
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::Context;
use crate::{Error, Result};

const MAX_TABLE_BYTES: u64 = 1 << 30;
/// The likeliest first.
const SEPARATORS: &[u8] = b",;\t|";
/// How many rows may stand above the header.
const MAX_TITLE_ROWS: usize = 20;
/// A row added after the last. A quote that is never closed swallows it.
const END: &[u8] = b"\0end\0";

pub(super) struct Table {
    path: PathBuf,
    /// A private copy in UTF-8, so that the rows that run are the rows that were checked.
    copy: File,
    separator: u8,
    /// The rows with text in them above the header.
    titles: usize,
    header_line: u64,
    /// Whether the header has a space after each separator, as in a table typed by hand.
    is_spaced: bool,
    pub columns: Vec<String>,
}

pub(super) struct Row {
    pub line: u64,
    pub cells: Vec<String>,
}

impl Table {
    /// The header is the first row that holds the `wanted` names, under whichever separator.
    pub fn open(path: &Path, wanted: &[String]) -> Result<Self> {
        let unreadable = |error| {
            Error::bad_input(
                format!("cannot read `{}`: {error}", path.display()),
                "name a CSV file",
            )
        };
        let copy = private_copy(path).map_err(unreadable)?;
        let mut table = Self {
            path: path.to_owned(),
            copy,
            separator: b',',
            titles: 0,
            header_line: 1,
            is_spaced: false,
            columns: Vec::new(),
        };
        let mut best = None;
        for &separator in SEPARATORS.iter().rev() {
            table.separator = separator;
            let head: Vec<_> =
                table.records().take(MAX_TITLE_ROWS + 1).map_while(Result::ok).collect();
            let (titles, matches) = find_header(&head, wanted);
            let rank = (matches, head.get(titles).map_or(0, filled));
            if best.is_none_or(|(best, _, _)| rank >= best) {
                best = Some((rank, separator, titles));
            }
        }
        (_, table.separator, table.titles) = best.unwrap_or_default();
        let header = table.records().nth(table.titles).ok_or_else(|| {
            Error::bad_input(
                format!("`{}` is empty", path.display()),
                "put the column names in its first row",
            )
        })?;
        let Row { line, mut cells } = header?;
        table.is_spaced = cells.len() > 1 && cells[1..].iter().all(|name| name.starts_with(' '));
        table.drop_spacing(&mut cells);
        cells.iter_mut().for_each(|name| *name = name.trim().to_owned());
        (table.header_line, table.columns) = (line, cells);
        Ok(table)
    }

    pub fn note(&self) -> Option<String> {
        (self.titles > 0).then(|| {
            format!(
                "the header of `{}` is on line {}; what is above it is skipped",
                self.path.display(),
                self.header_line
            )
        })
    }

    /// The column called `name`. Letter case, spaces and `_` count only between two that fit.
    pub fn find_column(&self, name: &str) -> Result<Option<usize>> {
        let matching = |is_same: fn(&str, &str) -> bool| -> Vec<_> {
            (0..self.columns.len()).filter(|&index| is_same(&self.columns[index], name)).collect()
        };
        let exact = matching(|column, name| column == name);
        match if exact.is_empty() { matching(is_same_name) } else { exact }[..] {
            _ if name.trim().is_empty() => Ok(None),
            [] => Ok(None),
            [index] => Ok(Some(index)),
            _ => Err(self.fault(
                self.header_line,
                format!("two columns are called `{name}`"),
                "rename one of them",
            )),
        }
    }

    /// Like [`Table::find_column`], for a name that `user` insists on.
    pub fn column(&self, name: &str, user: &str) -> Result<usize> {
        self.find_column(name)?.ok_or_else(|| {
            let fix = format!("the columns are: {}", self.columns.join(", "));
            self.fault(self.header_line, format!("there is no column `{name}` for {user}"), &fix)
        })
    }

    /// The rows below the header, each as wide as it. Only one of these may be in use at a time.
    pub fn rows(&self) -> impl Iterator<Item = Result<Row>> {
        let width = self.columns.len();
        let named =
            self.columns.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        self.records().skip(self.titles + 1).map(move |row| {
            let mut row = row?;
            if row.cells.len() < named || row.cells.iter().skip(width).any(|cell| !cell.trim().is_empty()) {
                let what = format!("the row has {} cells, and the header {width}", row.cells.len());
                let fix = format!("give it one cell for each column, and put quotes around a cell that holds `{}`", self.separator.escape_ascii());
                return Err(self.fault(row.line, what, &fix));
            }
            self.drop_spacing(&mut row.cells);
            row.cells.resize(width, String::new());
            Ok(row)
        })
    }

    /// The reader keeps a space after a separator, and then the quotes that follow it too.
    fn drop_spacing(&self, cells: &mut [String]) {
        for cell in cells.iter_mut().skip(1).filter(|cell| self.is_spaced && cell.starts_with(' '))
        {
            let text = cell.trim_start_matches(' ');
            let quoted = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
            *cell = quoted.map_or(text.to_owned(), |inner| inner.replace("\"\"", "\""));
        }
    }

    pub fn fault(&self, line: u64, what: String, fix: &str) -> Error {
        Error::bad_input(format!("`{}`, line {line}: {what}", self.path.display()), fix)
    }

    /// Every record with text in it, from the top.
    fn records(&self) -> impl Iterator<Item = Result<Row>> {
        let rewound = (&self.copy).seek(SeekFrom::Start(0)).cannot("read the table").err();
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.separator);
        let mut reader = builder.from_reader(&self.copy);
        let mut record = ByteRecord::new();
        let rows = std::iter::from_fn(move || match reader.read_byte_record(&mut record) {
            Ok(true) if record.as_slice() != END => {
                Some(self.decode(&record, reader.position().line()))
            }
            Ok(_) => None,
            Err(error) => Some(Err(error).cannot("read the table")),
        });
        let is_blank = |row: &Result<Row>| row.as_ref().is_ok_and(|row| filled(row) == 0);
        rewound.map(Err).into_iter().chain(rows.filter(move |row| !is_blank(row)))
    }

    /// The reader counts the blank lines before a record as part of it, so count back from its end.
    fn decode(&self, record: &ByteRecord, next_line: u64) -> Result<Row> {
        let bytes = record.as_slice();
        let is_unclosed = bytes.ends_with(END);
        let breaks = memchr::memchr_iter(b'\n', bytes).count() as u64 + u64::from(!is_unclosed);
        let line = next_line.saturating_sub(breaks);
        if is_unclosed {
            return Err(self.fault(
                line,
                "a quote is never closed".into(),
                "close it, and write a quote inside a cell as `\"\"`",
            ));
        }
        let cells: Result<_, _> =
            record.iter().map(|cell| String::from_utf8(cell.to_vec())).collect();
        match cells {
            Ok(cells) if !bytes.contains(&0) => Ok(Row { line, cells }),
            _ => Err(self.fault(
                line,
                "the text is not UTF-8".into(),
                "save the file as \"CSV UTF-8\"",
            )),
        }
    }
}

/// The file in UTF-8 with `\n` for every line end, and [`END`] after it.
fn private_copy(path: &Path) -> io::Result<File> {
    const MAX_PIECE_BYTES: u64 = 64 << 10;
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
    while (&mut source).take(MAX_PIECE_BYTES).read_until(b'\r', &mut piece)? > 0 {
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

/// The header's place among the first rows, and how many wanted names it holds.
///
/// Only a title may stand above it, which is a row that fills fewer cells, or a single one. With
/// no name to go by, a title is a single cell that rows of several cells follow.
fn find_header(head: &[Row], wanted: &[String]) -> (usize, usize) {
    let matches = |row: &Row| {
        wanted.iter().filter(|name| row.cells.iter().any(|cell| is_same_name(cell, name))).count()
    };
    let is_below_titles = |&index: &usize| {
        head[..index].iter().all(|above| filled(above) < filled(&head[index]).max(2))
    };
    let candidates = (0..head.len()).filter(is_below_titles).rev();
    match candidates.map(|index| (index, matches(&head[index]))).max_by_key(|&(_, count)| count) {
        Some(found @ (_, 1..)) => found,
        _ => {
            let titles = head.iter().take_while(|row| filled(row) == 1).count();
            let is_table =
                |rest: &[Row]| rest.len() > 1 && rest.iter().all(|row| row.cells.len() > 1);
            (if is_table(&head[titles..]) { titles } else { 0 }, 0)
        }
    }
}

fn filled(row: &Row) -> usize {
    row.cells.iter().filter(|cell| !cell.trim().is_empty()).count()
}

fn is_same_name(one: &str, other: &str) -> bool {
    let plain =
        |name: &str| name.to_lowercase().replace(|c: char| c.is_whitespace() || c == '_', "");
    plain(one) == plain(other)
}
