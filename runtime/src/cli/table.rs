//! Rows of text in columns.

use std::io::stdout;

use subjail_base::text::inert;

/// Each row as a line, its cells made inert and padded to their column's width.
pub(super) fn render(rows: &[Vec<String>]) -> Vec<String> {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|it| inert(it)).collect()).collect();
    let width = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|it: &std::borrow::Cow<str>| it.chars().count())
            .max()
    };
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<_>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// The width of the terminal on stdout.
pub(super) fn screen_width() -> Option<usize> {
    rustix::termios::tcgetwinsize(stdout()).ok().map(|size| size.ws_col.into()).filter(|&it| it > 0)
}

/// The first line of `text`, ending in `…` if it had to be cut to `width` characters.
pub(super) fn shorten(text: &str, width: usize) -> String {
    let line = text.trim().lines().next().unwrap_or_default();
    match line.chars().count() > width {
        true => line.chars().take(width.saturating_sub(1)).chain(['…']).collect(),
        false => line.to_owned(),
    }
}
