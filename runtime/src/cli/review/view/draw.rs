//! Paints the parts of the screen. Each takes its rows off the area that is left.

use ratatui_core::buffer::Buffer;
use ratatui_core::layout::Rect;
use ratatui_core::style::{Color, Style};
use ratatui_core::text::Span;
use subjail_base::report::{Outcome, State};
use subjail_base::text::inert;

use super::detail::{Detail, Tab};
use super::page::{Page, Tone};
use super::picker::Mark;
use super::runs::{HEADINGS, Runs};

/// The columns left of a page, for the current hunk's bar and for a mark.
const GUTTER: u16 = 3;

pub(super) struct Canvas<'a> {
    buffer: &'a mut Buffer,
    /// What is not painted yet.
    area: Rect,
    has_colour: bool,
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer) -> Self {
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty());
        Self { area: buffer.area, buffer, has_colour }
    }

    pub fn height(&self) -> usize {
        self.area.height.into()
    }

    /// The last row: keys and what they do.
    pub fn keys(&mut self, keys: &[(&str, &str)]) {
        let (mut x, y) = (0, self.take_bottom(1).y);
        for (key, effect) in keys {
            x = self.put(x, y, key, Style::new().bold());
            x = self.put(x + 1, y, effect, Style::new().dim()) + 2;
        }
    }

    /// The last rows: a question, and the `input` so far if it is for text.
    pub fn prompt(&mut self, question: &str, input: Option<&str>) {
        let text = input.map_or(format!("{question} y/n"), |input| format!("{question} {input}▏"));
        let mut page = Page::of(&inert(&text), Tone::Title);
        self.at_bottom(&mut page, isize::MAX);
    }

    pub fn message(&mut self, page: &mut Page) {
        self.at_bottom(page, 0);
        let y = self.take_bottom(1).y;
        self.rule(y);
    }

    /// The table, with `height` rows under its headings.
    pub fn runs(&mut self, runs: &mut Runs, height: usize) {
        let (widths, y) = (runs.widths, self.take_top(1).y);
        self.cells(y, &widths, HEADINGS.map(|it| (it, Style::new().dim())));
        for (row, is_selected) in runs.in_view(height.min(self.height())) {
            let has_failed = row.run.outcome.is_some_and(|it| it != Outcome::Exited)
                || row.run.exit_code.is_some_and(|code| code != 0);
            let state = match row.run.state {
                _ if has_failed => Color::Red,
                State::Running => Color::Cyan,
                State::Pending => Color::Yellow,
                _ => Color::Reset,
            };
            let passed = row.run.check.as_ref().map(|check| check.passed);
            let check =
                passed.map_or(Color::Reset, |it| if it { Color::Green } else { Color::Red });
            let cells = std::array::from_fn(|column| match HEADINGS[column] {
                "STATE" if !is_selected => (&*row.cells[column], self.colour(state)),
                "CHECK" if !is_selected => (&*row.cells[column], self.colour(check)),
                _ => (&*row.cells[column], Style::new()),
            });
            let line = self.take_top(1);
            self.cells(line.y, &widths, cells);
            if is_selected {
                self.buffer.set_style(line, Style::new().reversed());
            }
        }
    }

    /// A rule with `titles` on it, each with whether it is the active one, and `note` at its end.
    pub fn bar(&mut self, titles: &[(String, bool)], note: &str) {
        let (mut x, y) = (1, self.take_top(1).y);
        self.rule(y);
        for (title, is_active) in titles {
            let style = if *is_active { Style::new().bold().reversed() } else { Style::new() };
            x = self.put(x, y, &format!(" {} ", inert(title)), style) + 1;
        }
        let start = self.area.width.saturating_sub(Span::raw(note).width() as u16 + 3);
        self.put(start.max(x), y, &format!(" {note} "), Style::new());
    }

    pub fn tabs(&mut self, active: Tab, note: &str) {
        self.bar(&Tab::ALL.map(|tab| (format!("{tab:?}"), tab == active)), note);
    }

    /// Fills all that is left.
    pub fn detail(&mut self, Detail { page, picker }: &mut Detail) {
        let area = self.take_top(self.area.height);
        page.fit(area.width.saturating_sub(GUTTER).into(), area.height.into());
        for (row, y) in page.rows_in_view().zip(area.y..) {
            let mut style = self.style(row.tone);
            if let Some(picker) = picker {
                if picker.current_lines().contains(&row.line) {
                    self.put(0, y, "▌", self.colour(Color::Cyan));
                }
                if picker.is_rejected(row.line) {
                    style = style.dim();
                }
                let (mark, colour) = match picker.mark(row.line) {
                    Some(Mark::Taken) => ("✓", Color::Green),
                    Some(Mark::Rejected) => ("✗", Color::Red),
                    Some(Mark::Undecided) => ("?", Color::Reset),
                    Some(Mark::Mixed) => ("~", Color::Yellow),
                    None => (" ", Color::Reset),
                };
                self.put(1, y, mark, self.colour(colour).bold());
            }
            if row.is_continued {
                self.put(1, y, "↪", Style::reset().dim());
            }
            self.put(GUTTER, y, row.text, style);
        }
    }

    fn at_bottom(&mut self, page: &mut Page, scroll: isize) {
        let width = self.area.width.into();
        let area = self.take_bottom(page.wrap(width).min(self.height() * 2 / 3).max(1) as u16);
        page.fit(width, area.height.into());
        page.scroll(scroll);
        for (row, y) in page.rows_in_view().zip(area.y..) {
            self.put(0, y, row.text, self.style(row.tone));
        }
    }

    fn cells(&mut self, y: u16, widths: &[usize; 8], cells: [(&str, Style); 8]) {
        let mut x = 1_u16;
        for ((text, style), &width) in cells.into_iter().zip(widths) {
            let end = x.saturating_add(width.try_into().unwrap_or(u16::MAX)).min(self.area.width);
            if x < end && y < self.buffer.area.height {
                self.buffer.set_stringn(x, y, text, (end - x).into(), style);
                if Span::raw(text).width() > (end - x).into() {
                    self.put(end - 1, y, "…", style);
                }
            }
            x = end.saturating_add(2);
        }
    }

    fn rule(&mut self, y: u16) {
        self.put(0, y, &"─".repeat(self.area.width.into()), Style::new());
    }

    /// Returns the column after `text`. What lies outside the screen is left out.
    fn put(&mut self, x: u16, y: u16, text: &str, style: Style) -> u16 {
        let is_inside = self.buffer.area.contains((x, y).into());
        if is_inside { self.buffer.set_stringn(x, y, text, usize::MAX, style).0 } else { x }
    }

    fn take_top(&mut self, rows: u16) -> Rect {
        let taken = Rect { height: rows.min(self.area.height), ..self.area };
        (self.area.y, self.area.height) = (taken.bottom(), self.area.height - taken.height);
        taken
    }

    fn take_bottom(&mut self, rows: u16) -> Rect {
        let height = rows.min(self.area.height);
        self.area.height -= height;
        Rect { y: self.area.bottom(), height, ..self.area }
    }

    fn colour(&self, colour: Color) -> Style {
        if self.has_colour { Style::new().fg(colour) } else { Style::new() }
    }

    fn style(&self, tone: Tone) -> Style {
        match tone {
            Tone::Plain => Style::new(),
            Tone::Added => self.colour(Color::Green),
            Tone::Removed => self.colour(Color::Red),
            Tone::HunkHead => self.colour(Color::Cyan),
            Tone::Title => Style::new().bold(),
            Tone::Note => self.colour(Color::Yellow),
            Tone::Warning => self.colour(Color::Red).bold(),
        }
    }
}
