//! The runs that one caller may see, and the ways to name one.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::{Error, Report, Result};

use super::live::REPORT;
use super::{Applied, Run, Store};

pub struct Catalog<'a> {
    pub store: &'a Store,
    viewer: Option<&'a str>,
    history: Vec<u8>,
    /// In the order of their ends, each with the place of its report in `history`.
    runs: Vec<(Run, Range<usize>)>,
    by_id: HashMap<String, usize>,
    live: HashMap<String, Report>,
}

impl<'a> Catalog<'a> {
    /// Reads the store, first finishing each run whose launcher was killed. A `viewer` is a jail,
    /// which sees only its descendants.
    pub fn load(store: &'a Store, viewer: Option<&'a str>) -> Result<Self> {
        let mut records: Vec<_> =
            store.ids_in("live").filter_map(|id| store.read_record(&id)).collect();
        // A nested run lies on layers that its parent's end removes.
        records.sort_by_key(|record| std::cmp::Reverse(record.ancestors.len()));
        let mut unfinished = Vec::new();
        for record in records {
            let mut run = Run::new(&record.report, &record.ancestors, &[]);
            if !store.is_running(&run.listing.id) {
                let Err(failure) = store.adopt(&run.listing.id) else { continue };
                (run.listing.state, run.failure) = (State::Pending, Some(failure.message));
            }
            unfinished.push((run, record.report.into_owned()));
        }
        let mut catalog = Self { viewer, ..Self::finished(store)? };
        unfinished.sort_by_key(|(run, _)| run.listing.started_ms);
        for (run, report) in unfinished {
            if !catalog.by_id.contains_key(&report.id) {
                catalog.live.insert(report.id.clone(), report);
                catalog.insert(run, 0..0);
            }
        }
        Ok(catalog)
    }

    /// Only what the history holds.
    pub(super) fn finished(store: &'a Store) -> Result<Self> {
        let history = store.read_history().cannot("read the store's history")?;
        let (runs, by_id, live) = Default::default();
        let mut catalog = Self { store, viewer: None, history: Vec::new(), runs, by_id, live };
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', &history).chain([history.len()]) {
            if let Some(tab) = memchr::memchr(b'\t', &history[start..end]).map(|tab| start + tab)
                && let Ok(text) = str::from_utf8(&history[start..tab])
                && let Ok(run) = serde_json::from_str(text)
            {
                catalog.insert(run, tab + 1..end);
            }
            start = end + 1;
        }
        Ok(Self { history, ..catalog })
    }

    fn insert(&mut self, run: Run, report: Range<usize>) {
        let index = *self.by_id.entry(run.listing.id.clone()).or_insert(self.runs.len());
        match self.runs.get_mut(index) {
            Some((earlier, _)) => *earlier = run,
            None => self.runs.push((run, report)),
        }
    }

    fn is_visible(&self, run: &Run) -> bool {
        run.listing.state != State::Discarded && self.is_descendant(run)
    }

    fn is_descendant(&self, run: &Run) -> bool {
        self.viewer.is_none_or(|viewer| run.ancestors.iter().any(|id| id == viewer))
    }

    /// Discarded runs too, whose applies can still be undone.
    pub fn with_discarded(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().map(|(run, _)| run).filter(|run| self.is_descendant(run))
    }

    /// Only what this caller applied: another's paths are not this one's.
    pub fn applies(&self) -> impl Iterator<Item = (&Run, &Applied)> {
        let all = self.with_discarded().flat_map(|run| run.applies.iter().map(move |it| (run, it)));
        all.filter(|(_, applied)| applied.into.as_deref() == self.viewer)
    }

    /// Oldest first.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.runs.iter().map(|(run, _)| run).filter(|run| self.is_visible(run))
    }

    pub fn get(&self, id: &str) -> Option<&Run> {
        self.by_id.get(id).map(|&index| &self.runs[index].0).filter(|run| self.is_visible(run))
    }

    /// Whether the run is known, even as discarded.
    pub(super) fn has_line_for(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    /// The caller's own runs whose workspace holds `cwd`, newest first.
    pub fn runs_at(&self, cwd: &Path) -> impl Iterator<Item = &Run> {
        self.runs()
            .rev()
            .filter(move |run| self.is_own(run) && cwd.starts_with(&run.listing.workspace))
    }

    fn is_own(&self, run: &Run) -> bool {
        run.listing.parent.as_deref() == self.viewer
    }

    /// The run with this id, or name, or start of an id. A name that a nested jail chose comes last.
    pub fn find(&self, wanted: &str) -> Result<&Run> {
        let named = || self.runs().rev().filter(|run| run.listing.name.as_deref() == Some(wanted));
        if let Some(run) = self.get(wanted).or_else(|| named().find(|run| self.is_own(run))) {
            return Ok(run);
        }
        let begins = |run: &&Run| !wanted.is_empty() && run.listing.id.starts_with(wanted);
        let mut matches: Vec<_> = self.runs().filter(begins).collect();
        if matches.is_empty() {
            matches.extend(named());
            matches.dedup_by_key(|run| &run.listing.parent);
        }
        match matches[..] {
            [run] => Ok(run),
            [] => Err(Error::bad_input(
                format!("there is no run `{wanted}`"),
                "`subjail list` shows the runs",
            )),
            [first, second, ..] => Err(Error::bad_input(
                format!("`{wanted}` could be any of {} runs", matches.len()),
                format!(
                    "give a whole id, such as `{}` or `{}`",
                    first.listing.id, second.listing.id
                ),
            )),
        }
    }

    pub fn find_all(&self, wanted: &[String]) -> Result<Vec<&Run>> {
        wanted.iter().map(|run| self.find(run)).collect()
    }

    /// The report that the history holds for a run with no folder, or nothing.
    pub(super) fn inline_report(&self, run: &Run) -> &[u8] {
        let range = self.by_id.get(&run.listing.id).map(|&index| self.runs[index].1.clone());
        &self.history[range.unwrap_or_default()]
    }

    pub fn report(&self, run: &Run) -> Result<Report> {
        let id = &run.listing.id;
        let action = || format!("read the report of `{}`", run.listing.label());
        let mut report = match (self.live.get(id), self.inline_report(run)) {
            (Some(report), _) => Report { error: run.failure.clone(), ..report.clone() },
            (None, []) => {
                let text =
                    std::fs::read(self.store.run_folder(id).join(REPORT)).cannot_with(action)?;
                serde_json::from_slice(&text).cannot_with(action)?
            }
            (None, text) => serde_json::from_slice(text).cannot_with(action)?,
        };
        report.work.state = run.listing.state;
        report.work.check.clone_from(&run.listing.check);
        Ok(report)
    }
}
