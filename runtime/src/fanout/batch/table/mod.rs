//! Reads a table as spreadsheets save it, a row at a time.

mod cells;
mod doubts;
mod records;

pub(super) use records::Row;

use std::path::Path;

use subjail_base::{Error, Result};

use self::doubts::{Doubt, Doubts};
use self::records::Records;

/// The likeliest first.
const SEPARATORS: &[u8] = b",;\t|";
/// How many rows may stand above the header.
const MAX_TITLE_ROWS: usize = 20;

pub(super) struct Table {
    records: Records,
    separator: u8,
    /// The rows with text in them above the header.
    titles: usize,
    header_line: u64,
    /// Whether the header has a space after each separator, as in a table typed by hand.
    is_spaced: bool,
    pub columns: Vec<String>,
}

impl Table {
    /// The header is the first row that holds the `wanted` names, under whichever separator.
    pub fn open(path: &Path, wanted: &[String]) -> Result<Self> {
        let records = Records::open(path)?;
        let try_separator = |&separator| {
            let head = records.read(separator).take(MAX_TITLE_ROWS + 1).map_while(Result::ok);
            let head: Vec<_> = head.collect();
            let (titles, matches) = find_header(&head, wanted);
            ((matches, head.get(titles).map_or(0, Row::filled)), separator, titles)
        };
        let best = SEPARATORS.iter().rev().map(try_separator).max_by_key(|&(rank, ..)| rank);
        let (_, separator, titles) = best.unwrap_or_default();
        let header = records.read(separator).nth(titles).ok_or_else(|| {
            Error::bad_input(
                format!("`{}` is empty", path.display()),
                "put the column names in its first row",
            )
        })?;
        let Row { line, mut cells } = header?;
        let is_spaced = cells.len() > 1 && cells[1..].iter().all(|name| name.starts_with(' '));
        if is_spaced {
            drop_spacing(&mut cells);
        }
        let columns = cells.iter().map(|name| name.trim().to_owned()).collect();
        Ok(Self { records, separator, titles, header_line: line, is_spaced, columns })
    }

    pub fn note(&self) -> Option<String> {
        (self.titles > 0).then(|| {
            format!(
                "the header of `{}` is on line {}; what is above it is skipped",
                self.records.path.display(),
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
        self.records.read(self.separator).skip(self.titles + 1).map(move |row| {
            let mut row = row?;
            if row.cells == ["```"] && self.titles > 0 {
                let what = "the table is inside a Markdown code block".into();
                return Err(self.fault(row.line, what, "delete both lines with ```"));
            }
            let has_more = row.cells.iter().skip(width).any(|cell| !cell.trim().is_empty());
            // A last cell that is empty is often left out, with its separator.
            if row.cells.len() + 1 < named || has_more {
                let what = format!("the row has {} cells, and the header {width}", row.cells.len());
                let fix = format!(
                    "give it one cell for each column, and put quotes around a cell that holds `{}`",
                    self.separator.escape_ascii()
                );
                return Err(self.fault(row.line, what, &fix));
            }
            if self.is_spaced {
                drop_spacing(&mut row.cells);
            }
            row.cells.resize(width, String::new());
            Ok(row)
        })
    }

    /// Fails on the first row that may not be meant as data.
    pub fn check_for_doubts(&self) -> Result<()> {
        let is_named_tsv =
            self.records.path.extension().is_some_and(|it| it.eq_ignore_ascii_case("tsv"));
        let is_tab_separated = self.separator == b'\t' || is_named_tsv && self.columns.len() == 1;
        let mut doubts = Doubts::new(self.columns.len(), self.separator, is_tab_separated);
        let refuse = |doubt: Option<Doubt>| match doubt {
            Some(Doubt { line, what, fix }) => {
                Err(self.fault(line, what, fix).hint("`--as-written` runs the table as it is"))
            }
            None => Ok(()),
        };
        for row in self.records.read(self.separator).skip(self.titles + 1) {
            refuse(doubts.add(row?))?;
        }
        refuse(doubts.finish())
    }

    pub fn fault(&self, line: u64, what: String, fix: &str) -> Error {
        self.records.fault(line, &what, fix)
    }
}

fn drop_spacing(cells: &mut [String]) {
    for cell in cells.iter_mut().skip(1) {
        *cell = cell.trim_start_matches(' ').to_owned();
    }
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
        head[..index].iter().all(|above| above.filled() < head[index].filled().max(2))
    };
    let candidates = (0..head.len()).filter(is_below_titles).rev();
    match candidates.map(|index| (index, matches(&head[index]))).max_by_key(|&(_, count)| count) {
        Some(found @ (_, 1..)) => found,
        _ => {
            let titles = head.iter().take_while(|row| row.filled() == 1).count();
            let is_table =
                |rest: &[Row]| rest.len() > 1 && rest.iter().all(|row| row.cells.len() > 1);
            (if is_table(&head[titles..]) { titles } else { 0 }, 0)
        }
    }
}

fn is_same_name(one: &str, other: &str) -> bool {
    let plain =
        |name: &str| name.to_lowercase().replace(|c: char| c.is_whitespace() || c == '_', "");
    plain(one) == plain(other)
}
