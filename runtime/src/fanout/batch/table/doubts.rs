//! Finds the rows that a table may not mean as data: totals, units, a footer, and a quoted cell that
//! looks like several rows. Running them in silence would give a wrong result.

use super::Row;

const TOTALS: &[&str] = &[
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sub-total",
    "sub total",
    "total général",
    "totale",
    "totaal",
    "summe",
    "gesamt",
    "gesamtsumme",
    "итого",
    "合计",
    "合計",
];
/// These are ordinary values too, so they count only in the last row, capitalised and with numbers.
const STATISTICS: &[&str] = &["Sum", "SUM", "Average", "AVERAGE", "Mean", "Overall"];
const MAX_UNIT_CHARACTERS: usize = 12;

pub(super) struct Doubt {
    pub line: u64,
    pub what: String,
    pub fix: &'static str,
}

/// Looks at each row below the header in turn. The rows are as wide as they were written.
pub(super) struct Doubts {
    width: usize,
    separator: char,
    /// Tools that write tabs seldom quote, so a quote there is likely to be text.
    is_tab_separated: bool,
    rows: usize,
    first: Option<Row>,
    /// The latest row, if it is not the first.
    last: Option<Row>,
    follows_a_gap: bool,
    next_line: u64,
    /// Of the rows between the first and the last.
    columns: Vec<Column>,
}

#[derive(Clone, Default)]
struct Column {
    numbers: usize,
    texts: usize,
    sum: f64,
}

impl Doubts {
    pub fn new(width: usize, separator: u8, is_tab_separated: bool) -> Self {
        Self {
            width,
            separator: separator.into(),
            is_tab_separated,
            rows: 0,
            first: None,
            last: None,
            follows_a_gap: false,
            next_line: 0,
            columns: vec![Column::default(); width],
        }
    }

    pub fn add(&mut self, row: Row) -> Option<Doubt> {
        let doubt = self.swallowed_rows(&row).or_else(|| self.subtotal(&row));
        let breaks = row.cells.iter().map(|cell| cell.matches('\n').count() as u64).sum::<u64>();
        self.follows_a_gap = row.line > self.next_line;
        self.next_line = row.line + breaks + 1;
        self.rows += 1;
        if self.first.is_none() {
            self.first = Some(row);
        } else if let Some(earlier) = self.last.replace(row) {
            tally(&mut self.columns, &earlier);
        }
        doubt
    }

    pub fn finish(mut self) -> Option<Doubt> {
        let (first, last) = (self.first.take()?, self.last.take()?);
        let mut above = self.columns.clone();
        tally(&mut above, &first);
        tally(&mut self.columns, &last);
        let (row, kind) = match () {
            () if is_units(&first, &self.columns) => (first, "a row of units"),
            () if is_total(&last, &above) => (last, "a total"),
            () if self.is_footer(&last) => (last, "a note below the table"),
            () => return None,
        };
        Some(not_data(&row, kind))
    }

    fn subtotal(&self, row: &Row) -> Option<Doubt> {
        let is_total = label(row).is_some_and(is_total_word) && row.filled() > 1;
        (is_total && self.rows > 1).then(|| not_data(row, "a total"))
    }

    fn is_footer(&self, row: &Row) -> bool {
        let [text] = &row.cells[..] else { return false };
        let is_count =
            text.starts_with('(') && (text.ends_with(" rows)") || text.ends_with(" row)"));
        is_count || self.width > 1 && (self.follows_a_gap || text.starts_with("# "))
    }

    /// Two stray quotes make one cell of all that is between them.
    fn swallowed_rows(&self, row: &Row) -> Option<Doubt> {
        let hides_cells = |(index, cell): (usize, &String)| {
            if !cell.contains(['\n', '\t']) {
                return false;
            }
            // How many cells each of its lines would have if the quotes were text.
            let mut widths: Vec<_> =
                cell.split('\n').map(|line| line.split(self.separator).count()).collect();
            let last = widths.len() - 1;
            widths[0] += index;
            widths[last] += row.cells.len() - index - 1;
            if self.is_tab_separated {
                let is_split = cell.contains(self.separator) || self.width == 1 && last > 0;
                return is_split && widths.iter().all(|&width| width <= self.width);
            }
            let is_prose = cell.contains(&format!("{} ", self.separator));
            last > 1
                && self.width > 1
                && !is_prose
                && widths.iter().all(|&width| width == self.width)
        };
        row.cells.iter().enumerate().any(hides_cells).then(|| Doubt {
            line: row.line,
            what: "a quote starts a cell that takes in what look like other cells or rows".into(),
            fix: "if that quote is text, put quotes around its cell and write it as `\"\"`",
        })
    }
}

fn not_data(row: &Row, kind: &str) -> Doubt {
    let cells = row.cells.iter().map(|cell| cell.trim()).filter(|cell| !cell.is_empty());
    let start: String = cells.take(4).collect::<Vec<_>>().join(" ").chars().take(60).collect();
    Doubt { line: row.line, what: format!("`{start}` looks like {kind}"), fix: "delete that row" }
}

fn tally(columns: &mut [Column], row: &Row) {
    for (column, cell) in columns.iter_mut().zip(&row.cells) {
        match number(cell) {
            Some(number) => {
                (column.numbers, column.sum) = (column.numbers + 1, column.sum + number)
            }
            None => column.texts += usize::from(!cell.trim().is_empty()),
        }
    }
}

/// A number, with any sign of currency or percentage and any marks between its digits. The value
/// is right only where a dot is the decimal mark.
fn number(cell: &str) -> Option<f64> {
    let digits = cell.trim_matches(|c: char| c.is_whitespace() || "$€£¥%+-()".contains(c));
    let is_number = digits.starts_with(|c: char| c.is_ascii_digit())
        && digits.chars().all(|c| c.is_ascii_digit() || c.is_whitespace() || ".,'".contains(c));
    is_number.then(|| cell.trim().replace(',', "").parse().unwrap_or(f64::NAN))
}

/// The row's only cell that is neither empty nor a number.
fn label(row: &Row) -> Option<&str> {
    let cells = row.cells.iter().map(|cell| cell.trim());
    let mut texts = cells.filter(|cell| !matches!(*cell, "" | "-") && number(cell).is_none());
    texts.next().filter(|_| texts.next().is_none()).map(|label| label.trim_end_matches(':'))
}

fn is_total_word(label: &str) -> bool {
    label.len() < 20 && TOTALS.contains(&label.to_lowercase().as_str())
}

fn is_total(row: &Row, above: &[Column]) -> bool {
    if let Some(label) = label(row) {
        let is_capitalised = !label.starts_with(char::is_lowercase);
        return is_total_word(label) && (is_capitalised || row.filled() > 1)
            || STATISTICS.contains(&label) && row.filled() > 1;
    }
    // With no label, it is empty where the other rows have text, and holds their sums elsewhere.
    let fits = |(cell, column): (&String, &Column)| match number(cell) {
        Some(value) => column.numbers > 1 && (value - column.sum).abs() < 0.005 && value != 0.0,
        None => cell.trim().is_empty(),
    };
    above.iter().any(|column| column.texts > 1) && row.cells.iter().zip(above).all(fits)
}

/// It has short words above columns of numbers, and nothing but a dash or brackets above the rest.
fn is_units(row: &Row, below: &[Column]) -> bool {
    let mut has_unit = false;
    for (cell, column) in row.cells.iter().map(|cell| cell.trim()).zip(below) {
        let is_short = !cell.is_empty() && cell.chars().count() <= MAX_UNIT_CHARACTERS;
        let is_bracketed = cell.starts_with(['(', '[']) && cell.ends_with([')', ']']);
        if column.numbers > 0 && column.texts == 0 && is_short && number(cell).is_none() {
            has_unit = true;
        } else if !(is_bracketed || matches!(&*cell.to_lowercase(), "" | "-" | "unit" | "units")) {
            return false;
        }
    }
    has_unit
}
