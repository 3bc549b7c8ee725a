//! What the view shows of one run: its diff, its answer or its log.

use std::path::PathBuf;

use subjail_base::report::State;
use subjail_base::tail::Tail;
use subjail_base::text::inert;
use subjail_base::{Error, Result};

use super::page::{Page, Tone};
use super::picker::Picker;
use super::screen::Key;
use crate::Launcher;
use crate::cli::review::summary;

const SHOWN_LOG_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Tab {
    #[default]
    Diff,
    Answer,
    Log,
}

impl Tab {
    pub const ALL: [Self; 3] = [Self::Diff, Self::Answer, Self::Log];

    pub fn next(self) -> Self {
        Self::ALL[(self as usize + 1) % Self::ALL.len()]
    }
}

#[derive(Default)]
pub(super) struct Detail {
    pub page: Page,
    /// Only a diff has one.
    pub picker: Option<Picker>,
}

impl Detail {
    /// A failure becomes the page's text.
    pub fn load(launcher: &Launcher, run: &str, tab: Tab) -> Self {
        let loaded = match tab {
            Tab::Diff => Self::diff(launcher, run, &[], false),
            Tab::Answer => answer(launcher, run).map(|page| Self { page, picker: None }),
            Tab::Log => log(launcher, run).map(|page| Self { page, picker: None }),
        };
        let mut detail =
            loaded.unwrap_or_else(|error| Self { page: explain(&error, Tone::Note), picker: None });
        detail.picker.iter_mut().for_each(|picker| picker.takes_undecided = true);
        detail
    }

    pub fn diff(launcher: &Launcher, run: &str, paths: &[PathBuf], ignored: bool) -> Result<Self> {
        let (report, mut page) = (launcher.show(Some(run))?, Page::default());
        let patches = launcher.patches(run, paths, ignored)?;
        if let Some(failure) = report.failure() {
            page.add(&format!("the run {}", inert(&failure)), Tone::Warning);
        }
        let mut work = report.work;
        if let Some(check) = work.check.as_ref().filter(|check| !check.passed) {
            page.add(&format!("the check {}", inert(&summary::check_line(check))), Tone::Warning);
        }
        work.ignored = if ignored { 0 } else { work.ignored };
        for line in summary::omissions(&work) {
            page.add(&inert(line.trim_start_matches("subjail: ")), Tone::Note);
        }
        if patches.files.is_empty() && patches.commits.is_empty() {
            page.add(
                if work.state == State::Running { "no changes yet" } else { "no changes" },
                Tone::Note,
            );
        }
        Ok(Self { picker: Some(Picker::new(patches, &mut page)), page })
    }

    /// Keeps the place and the decisions of `old`, an earlier state of the same page.
    pub fn take_over_from(&mut self, old: Self, tab: Tab) {
        if let Some((picker, old)) = self.picker.as_mut().zip(old.picker) {
            picker.keep_decisions(&old);
        }
        self.page.keep_place(&old.page);
        if tab == Tab::Log && old.page.is_at_end() {
            self.page.scroll(isize::MAX);
        }
        if old.page.height() > 0 {
            self.picker.iter_mut().for_each(|picker| picker.follow(&self.page));
        }
    }

    pub fn has_decisions(&self) -> bool {
        self.picker.as_ref().is_some_and(Picker::has_decisions)
    }

    pub fn taken(&self) -> Option<String> {
        self.picker.as_ref()?.describe()
    }

    /// Scrolls, or decides on a hunk. Any other key is ignored.
    pub fn press(&mut self, key: &Key) {
        let page = &mut self.page;
        if let Some(rows) = distance(key, page.height()) {
            page.scroll(rows);
            return self.picker.iter_mut().for_each(|picker| picker.follow(page));
        }
        let (Some(picker), &Key::Char(key)) = (&mut self.picker, key) else { return };
        match key {
            'y' | 'Y' => picker.decide(true, key == 'Y', page),
            'n' | 'N' => picker.decide(false, key == 'N', page),
            ']' | '}' => picker.step(1, key == '}', page),
            '[' | '{' => picker.step(-1, key == '{', page),
            _ => {}
        }
    }
}

/// How many rows `key` moves, in a list or a page of which `height` are in view.
pub(super) fn distance(key: &Key, height: usize) -> Option<isize> {
    let screenful = height.saturating_sub(1).max(1).cast_signed();
    Some(match key {
        Key::Down | Key::Char('j') => 1,
        Key::Up | Key::Char('k') => -1,
        Key::PageDown | Key::Char(' ') => screenful,
        Key::PageUp => -screenful,
        Key::End | Key::Char('G') => isize::MAX,
        Key::Home | Key::Char('g') => isize::MIN,
        _ => return None,
    })
}

pub(super) fn explain(error: &Error, tone: Tone) -> Page {
    let mut page = Page::of(&inert(&error.message), tone);
    error.hints.iter().for_each(|hint| page.add(&inert(hint), Tone::Note));
    page
}

/// An agent's last message, and then what `show` prints.
fn answer(launcher: &Launcher, run: &str) -> Result<Page> {
    let (mut report, mut page) = (launcher.show(Some(run))?, Page::default());
    let answer = report.task.as_mut().map(|task| std::mem::take(&mut task.answer));
    if let Some(answer) = answer.filter(|answer| !answer.is_empty()) {
        page.add(&format!("{}\n\n", answer.trim_end()), Tone::Plain);
    }
    page.add(&summary::page(&report), Tone::Note);
    Ok(page)
}

fn log(launcher: &Launcher, run: &str) -> Result<Page> {
    let mut end = Tail::new(SHOWN_LOG_BYTES);
    launcher.logs(run, false, &mut end)?;
    // A program that logs to a terminal ends its lines with both characters.
    Ok(Page::of(&end.text().replace("\r\n", "\n"), Tone::Plain))
}
