//! Splits a table's text into rows of cells.
//!
//! `csv_core` does the splitting. It is fed a cell at a time, so that spaces before a quote can be
//! skipped, and a cell can be checked as it was written: the reader itself accepts any quoting.

use std::io::{self, BufRead};

use csv_core::{ReadFieldResult, Reader, ReaderBuilder};

/// A row is held in memory, and a stray quote makes one of all that follows it.
const MAX_ROW_BYTES: usize = 16 << 20;
/// Several times what a spreadsheet holds.
const MAX_CELLS: usize = 100_000;

pub(super) enum Fault {
    Io(io::Error),
    TooLong,
    TooWide(usize),
    Unclosed,
    StrayQuote,
    NotUtf8,
}

pub(super) struct Splitter<Source> {
    /// Every line of it ends in `\n`.
    source: Source,
    reader: Reader,
    separator: u8,
    line: u64,
    bytes_left: usize,
    /// The current cell as it stands in the file, with the separator or line end after it.
    written: Vec<u8>,
    chunk: Vec<u8>,
    has_failed: bool,
}

impl<Source: BufRead> Splitter<Source> {
    pub fn new(source: Source, separator: u8) -> Self {
        let reader = ReaderBuilder::new().delimiter(separator).build();
        let (written, chunk) = (Vec::new(), vec![0; 64 << 10]);
        Self {
            source,
            reader,
            separator,
            line: 1,
            bytes_left: 0,
            written,
            chunk,
            has_failed: false,
        }
    }

    /// The next row and its first line. There is none after a fault.
    pub fn next_row(&mut self) -> Option<(u64, Result<Vec<String>, Fault>)> {
        if self.has_failed {
            return None;
        }
        let row = match self.skip(b'\n') {
            Ok((_, None)) => return None,
            Ok((blank_lines, _)) => {
                self.line += blank_lines as u64;
                (self.line, self.read_row())
            }
            Err(fault) => (self.line, Err(fault)),
        };
        self.has_failed = row.1.is_err();
        Some(row)
    }

    fn read_row(&mut self) -> Result<Vec<String>, Fault> {
        let mut cells = Vec::new();
        self.bytes_left = MAX_ROW_BYTES + 1;
        while cells.len() < MAX_CELLS {
            let (cell, is_last) = self.read_cell()?;
            let text = String::from_utf8(cell).ok().filter(|text| !text.contains('\0'));
            cells.push(text.ok_or(Fault::NotUtf8)?);
            if is_last {
                return Ok(cells);
            }
        }
        Err(Fault::TooWide(MAX_CELLS))
    }

    /// Also returns whether the cell is its row's last.
    fn read_cell(&mut self) -> Result<(Vec<u8>, bool), Fault> {
        let (spaces, first) = self.skip(b' ')?;
        self.spend(spaces)?;
        let mut cell = Vec::new();
        if first != Some(b'"') && spaces > 0 {
            // One space tells the reader that the cell has begun.
            self.reader.read_field(b" ", &mut self.chunk);
            cell.resize(spaces, b' ');
        }
        let is_last = self.read_field(&mut cell)?;
        let written = &self.written[..self.written.len() - 1];
        if first != Some(b'"') {
            return Ok((cell, is_last));
        }
        let trailing_spaces = written.iter().rev().take_while(|&&byte| byte == b' ').count();
        let inner = written[1..written.len() - trailing_spaces].strip_suffix(b"\"");
        if inner.is_some_and(has_only_doubled_quotes) {
            cell.truncate(cell.len() - trailing_spaces);
        } else if memchr::memchr2(self.separator, b'\n', written).is_none() {
            // As in `"Dune" is long`, the quotes are part of the text.
            cell = [&b" ".repeat(spaces), written].concat();
        } else {
            return Err(Fault::StrayQuote);
        }
        Ok((cell, is_last))
    }

    fn read_field(&mut self, cell: &mut Vec<u8>) -> Result<bool, Fault> {
        self.written.clear();
        loop {
            let input = self.source.fill_buf().map_err(Fault::Io)?;
            if input.is_empty() {
                return Err(Fault::Unclosed);
            }
            let (result, taken, given) = self.reader.read_field(input, &mut self.chunk);
            self.line += memchr::memchr_iter(b'\n', &input[..taken]).count() as u64;
            self.written.extend_from_slice(&input[..taken]);
            cell.extend_from_slice(&self.chunk[..given]);
            self.source.consume(taken);
            self.spend(taken)?;
            if let ReadFieldResult::Field { record_end } = result {
                return Ok(record_end);
            }
        }
    }

    /// Passes over a run of `byte`. Returns its length, and the byte after it.
    fn skip(&mut self, byte: u8) -> Result<(usize, Option<u8>), Fault> {
        let mut skipped = 0;
        loop {
            let input = self.source.fill_buf().map_err(Fault::Io)?;
            let length = input.iter().take_while(|&&next| next == byte).count();
            let (next, is_at_end) = (input.get(length).copied(), input.is_empty());
            self.source.consume(length);
            skipped += length;
            if next.is_some() || is_at_end {
                return Ok((skipped, next));
            }
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes_left = self.bytes_left.checked_sub(bytes).ok_or(Fault::TooLong)?;
        Ok(())
    }
}

fn has_only_doubled_quotes(text: &[u8]) -> bool {
    let mut quotes = memchr::memchr_iter(b'"', text);
    while let Some(first) = quotes.next() {
        if quotes.next() != Some(first + 1) {
            return false;
        }
    }
    true
}
