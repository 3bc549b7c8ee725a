//! Text that scrolls. Long lines are wrapped, so that nothing can hide beyond the edge.

use std::ops::Range;

use ratatui_core::style::Style;
use ratatui_core::text::Span;
use subjail_base::text::readable;

/// Stands in for the screen's until a page is first drawn.
const USUAL_WIDTH: usize = 80;

/// What a line is. The view says so, and never the line's own text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tone {
    Plain,
    Added,
    Removed,
    HunkHead,
    Title,
    Note,
    Warning,
}

pub(super) struct Row<'a> {
    pub line: usize,
    pub text: &'a str,
    pub tone: Tone,
    /// It goes on with the line of the row above.
    pub is_continued: bool,
}

#[derive(Default)]
pub(super) struct Page {
    lines: Vec<(String, Tone)>,
    /// Each row's line, and its part of that line, at `width`.
    rows: Vec<(usize, Range<usize>)>,
    width: usize,
    height: usize,
    /// The first row in view.
    top: usize,
}

impl Page {
    pub fn of(text: &str, tone: Tone) -> Self {
        let mut page = Self::default();
        page.add(text, tone);
        page
    }

    /// Adds the lines of `text`, with whatever could drive a terminal spelled out.
    pub fn add(&mut self, text: &str, tone: Tone) {
        let shown = |line: &str| (readable(line.as_bytes()).replace('\t', "    "), tone);
        self.lines.extend(text.strip_suffix('\n').unwrap_or(text).split('\n').map(shown));
        self.width = 0;
    }

    pub fn line_count(&self) -> usize {
        self.lines.len()
    }

    /// How many rows it has at `width`.
    pub fn wrap(&mut self, width: usize) -> usize {
        let width = width.max(2);
        if width != self.width {
            let first = self.lines_in_view().start;
            self.rows.clear();
            for (number, (text, _)) in self.lines.iter().enumerate() {
                break_line(text, width, |part| self.rows.push((number, part)));
            }
            (self.width, self.top) = (width, self.first_row_of(first));
        }
        self.rows.len()
    }

    pub fn fit(&mut self, width: usize, height: usize) {
        self.wrap(width);
        self.height = height;
        self.scroll(0);
    }

    /// Takes over the place and the size of `old`, which this page replaces.
    pub fn keep_place(&mut self, old: &Self) {
        (self.height, self.top) = (old.height, 0);
        self.wrap(if old.width == 0 { USUAL_WIDTH } else { old.width });
        self.scroll(old.top.cast_signed());
    }

    pub fn height(&self) -> usize {
        self.height
    }

    pub fn is_at_end(&self) -> bool {
        self.top + self.height >= self.rows.len()
    }

    pub fn scroll(&mut self, rows: isize) {
        let last = self.rows.len().saturating_sub(self.height);
        self.top = self.top.saturating_add_signed(rows).min(last);
    }

    /// Brings `lines` into view, or their start if they do not fit.
    pub fn reveal(&mut self, lines: Range<usize>) {
        let (start, end) = (self.first_row_of(lines.start), self.first_row_of(lines.end));
        self.top = self.top.max(end.saturating_sub(self.height)).min(start);
        self.scroll(0);
    }

    pub fn lines_in_view(&self) -> Range<usize> {
        let line = |row: usize| self.rows.get(row).or(self.rows.last()).map_or(0, |it| it.0);
        line(self.top)..line(self.top + self.height.saturating_sub(1)) + 1
    }

    pub fn rows_in_view(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().skip(self.top).take(self.height).map(|(line, part)| {
            let (text, tone) = &self.lines[*line];
            Row {
                line: *line,
                text: &text[part.clone()],
                tone: *tone,
                is_continued: part.start > 0,
            }
        })
    }

    fn first_row_of(&self, line: usize) -> usize {
        self.rows.partition_point(|row| row.0 < line)
    }
}

/// Gives `add` the bytes of each row that `text` takes. It has no control characters.
fn break_line(text: &str, width: usize, mut add: impl FnMut(Range<usize>)) {
    let mut start = 0;
    if text.is_ascii() {
        while text.len() - start > width {
            add(start..start + width);
            start += width;
        }
    } else {
        let (mut end, mut used) = (0, 0);
        for grapheme in Span::raw(text).styled_graphemes(Style::new()) {
            let cells = Span::raw(grapheme.symbol).width();
            if used + cells > width && end > start {
                add(start..end);
                (start, used) = (end, 0);
            }
            (end, used) = (end + grapheme.symbol.len(), used + cells);
        }
    }
    add(start..text.len());
}
