//! The runs that one caller may see, and the ways to name one. A run is parsed when it is needed.

use std::cell::OnceCell;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::io;
use std::path::Path;

use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::{Error, Report, Result};

use super::index::{Index, Key, hash_path, hash_text, parse_id};
use super::{Applied, ID_DIGITS, Run, Store};

pub struct Catalog<'a> {
    pub store: &'a Store,
    viewer: Option<&'a str>,
    /// The outermost jail around the viewer's descendants, as the keys have it.
    outermost: u32,
    index: Index,
    /// A cell for each key.
    parsed: Vec<OnceCell<Box<Run>>>,
    /// The reports of the runs that are not in the history yet. `None` if those are not wanted.
    live: Option<HashMap<String, Report>>,
}

impl<'a> Catalog<'a> {
    /// Reads the store, first finishing each run whose launcher was killed. A `viewer` is a jail,
    /// which sees only its descendants.
    pub fn load(store: &'a Store, viewer: Option<&'a str>) -> Result<Self> {
        let mut records: Vec<_> =
            store.ids_in("live").filter_map(|id| store.read_record(&id)).collect();
        let own = records.iter().find(|record| Some(&*record.report.id) == viewer);
        let outermost =
            hash_text(own.and_then(|it| it.ancestors.first()).map(|id| &**id).or(viewer));
        // A nested run lies on layers that its parent's end removes.
        records.sort_by_key(|record| Reverse(record.ancestors.len()));
        let mut unfinished = Vec::new();
        for mut record in records {
            let mut failure = None;
            if !store.is_running(&record.report.id) {
                let Err(error) = store.adopt(&record.report.id) else { continue };
                record.mark_unstored(&error);
                failure = Some(error.message);
            }
            let run = Run { failure, ..Run::new(&record.report, &record.ancestors, &[]) };
            unfinished.push((run, record.report.into_owned()));
        }
        unfinished.sort_by_key(|(run, _)| run.listing.started_ms);

        let mut catalog = Self { viewer, outermost, ..Self::finished(store)? };
        let mut live = HashMap::new();
        for (run, report) in catalog.without_finished(unfinished) {
            let Some(key) = Key::new(&run, 0) else { continue };
            live.insert(report.id.clone(), report);
            catalog.index.keys.push(key);
            catalog.parsed.push(Box::new(run).into());
        }
        Ok(Self { live: Some(live), ..catalog })
    }

    /// Only what the history holds.
    pub(super) fn finished(store: &'a Store) -> Result<Self> {
        let index = Index::load(store).cannot("read the store's history")?;
        let mut parsed = Vec::with_capacity(index.keys.capacity());
        parsed.resize_with(index.keys.len(), OnceCell::new);
        Ok(Self { store, viewer: None, outermost: 0, index, parsed, live: None })
    }

    /// Leaves out the runs that ended while the store was being read.
    fn without_finished(&self, mut runs: Vec<(Run, Report)>) -> Vec<(Run, Report)> {
        let mut ids: Vec<_> =
            runs.iter().filter_map(|(run, _)| parse_id(&run.listing.id)).collect();
        ids.sort_unstable();
        for key in self.index.keys.iter().filter(|key| ids.binary_search(&key.id()).is_ok()) {
            runs.retain(|(run, _)| parse_id(&run.listing.id) != Some(key.id()));
        }
        runs
    }

    /// Reads the store again if the history has changed. Returns whether it had.
    pub fn refresh(&mut self) -> Result<bool> {
        if self.index.is_current() {
            return Ok(false);
        }
        // Two copies of a long index would double the memory that a command takes.
        (self.index, self.parsed) = Default::default();
        *self = match self.live {
            Some(_) => Self::load(self.store, self.viewer)?,
            None => Self::finished(self.store)?,
        };
        Ok(true)
    }

    /// The run that has this place among the keys, if the caller may see it.
    pub(super) fn run_at(&self, place: usize) -> Option<&Run> {
        let cell = self.parsed.get(place)?;
        if cell.get().is_none() {
            let run = self.index.run(&self.index.keys[place]);
            let run =
                run.inspect_err(|error| log::debug!("skipping a line of the history: {error}"));
            let _ = cell.set(run.ok()?.into());
        }
        let is_descendant = |run: &&Run| {
            self.viewer.is_none_or(|viewer| run.ancestors.iter().any(|id| id == viewer))
        };
        cell.get().map(|run| &**run).filter(is_descendant)
    }

    fn keys(&self) -> impl DoubleEndedIterator<Item = (usize, &Key)> {
        let may_see = |key: &Key| self.viewer.is_none() || key.outermost() == self.outermost;
        self.index.keys.iter().enumerate().filter(move |(_, key)| may_see(key))
    }

    /// The runs that are not discarded and whose keys pass `test`, oldest first.
    fn matching(&self, test: impl Fn(&Key) -> bool) -> impl DoubleEndedIterator<Item = &Run> {
        let keys = self.keys().filter(move |(_, key)| test(key) && key.state() != State::Discarded);
        keys.filter_map(|(place, _)| self.run_at(place))
    }

    /// The keys that pass `test`, with their places.
    pub(super) fn last_touched_first(&self, test: impl Fn(&Key) -> bool) -> Vec<(usize, &Key)> {
        let mut keys: Vec<_> = self.keys().rev().filter(|(_, key)| test(key)).collect();
        keys.sort_by_key(|(_, key)| Reverse(key.touched_ms()));
        keys
    }

    /// Every run, discarded ones too, with its place.
    pub(super) fn places(&self) -> impl Iterator<Item = (usize, &Run)> {
        self.keys().filter_map(|(place, _)| Some((place, self.run_at(place)?)))
    }

    pub(super) fn with_discarded(&self) -> impl Iterator<Item = &Run> {
        self.places().map(|(_, run)| run)
    }

    /// The runs that were applied at `since_ms` or later, and maybe a few more, discarded ones too.
    /// The one whose state changed last comes first.
    pub fn applied_runs(&self, since_ms: u64) -> impl Iterator<Item = &Run> {
        let keys = self.last_touched_first(|it| it.has_applies() && it.touched_ms() >= since_ms);
        keys.into_iter().filter_map(|(place, _)| self.run_at(place))
    }

    /// Only what this caller applied: another's paths are not this one's.
    pub fn applies_of<'r>(&self, run: &'r Run) -> impl Iterator<Item = &'r Applied> {
        run.applies.iter().filter(|applied| applied.into.as_deref() == self.viewer)
    }

    /// How many runs the store knows of, those of other callers too.
    pub fn size(&self) -> usize {
        self.index.keys.len()
    }

    /// Oldest first.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = &Run> {
        self.matching(|_| true)
    }

    /// Those that a jail started, oldest first.
    pub fn nested_runs(&self) -> impl Iterator<Item = &Run> {
        self.matching(|key| key.outermost() != 0)
    }

    /// Those whose workspace passes `test`, which is asked once for most workspaces. Oldest first.
    pub fn runs_in(&self, test: impl Fn(&Path) -> bool) -> impl Iterator<Item = &Run> {
        let mut verdicts = HashMap::new();
        let keys = self.keys().filter(|(_, key)| key.state() != State::Discarded);
        keys.filter_map(move |(place, key)| {
            if verdicts.get(&key.workspace()) == Some(&false) {
                return None;
            }
            let run = self.run_at(place)?;
            let passes = test(&run.listing.workspace);
            verdicts.entry(key.workspace()).or_insert(passes);
            passes.then_some(run)
        })
    }

    pub fn get(&self, id: &str) -> Option<&Run> {
        let id = parse_id(id)?;
        self.matching(|key| key.id() == id).next_back()
    }

    /// Whether the run is known, even as discarded.
    pub(super) fn has_line_for(&self, id: &str) -> bool {
        parse_id(id).is_some_and(|id| self.index.keys.iter().rev().any(|key| key.id() == id))
    }

    /// The caller's own runs whose workspace holds `cwd`, newest first: all, or those in one state.
    pub fn runs_at(&self, cwd: &Path, state: Option<State>) -> impl Iterator<Item = &Run> {
        let folders: Vec<_> = cwd.ancestors().map(hash_path).collect();
        let candidates = self.matching(move |key| {
            state.is_none_or(|state| key.state() == state)
                && key.outermost() == self.outermost
                && folders.contains(&key.workspace())
        });
        candidates.rev().filter(move |it| self.is_own(it) && cwd.starts_with(&it.listing.workspace))
    }

    fn is_own(&self, run: &Run) -> bool {
        run.listing.parent.as_deref() == self.viewer
    }

    /// The run with this id, or name, or start of an id. A name that a nested jail chose comes last.
    pub fn find(&self, wanted: &str) -> Result<&Run> {
        let hash = hash_text(Some(wanted));
        let named = || {
            let candidates = self.matching(move |key| key.name() == hash).rev();
            candidates.filter(|run| run.listing.name.as_deref() == Some(wanted))
        };
        if let Some(run) = self.get(wanted).or_else(|| named().find(|run| self.is_own(run))) {
            return Ok(run);
        }
        let mut matches = Vec::new();
        if let Some(start) =
            parse_id(&format!("{wanted:0>ID_DIGITS$}")).filter(|_| !wanted.is_empty())
        {
            let unnamed_bits = 4 * (ID_DIGITS - wanted.len());
            matches.extend(self.matching(|key| key.id() >> unnamed_bits == start));
        }
        if matches.is_empty() {
            matches.extend(named());
            matches.dedup_by_key(|run| &run.listing.parent);
        }
        match matches[..] {
            [run] => Ok(run),
            [] => Err(Error::bad_input(
                format!("there is no run `{wanted}`"),
                "`subjail list --all` shows the runs",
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

    pub(super) fn inline_report(&self, place: usize) -> io::Result<Vec<u8>> {
        self.index.inline_report(&self.index.keys[place])
    }

    /// The report as it was when the run ended, with the run's present state.
    pub fn report(&self, run: &Run) -> Result<Report> {
        let id = &run.listing.id;
        let action = || format!("read the report of `{}`", run.listing.label());
        let read = || {
            let wanted = parse_id(id);
            let place = self.index.keys.iter().rposition(|key| Some(key.id()) == wanted);
            match place.map(|place| self.inline_report(place)).transpose()? {
                Some(text) if !text.is_empty() => Ok(text),
                _ => std::fs::read(self.store.report_path(id)),
            }
        };
        let mut report = match self.live.as_ref().and_then(|live| live.get(id)) {
            Some(report) => report.clone(),
            None => serde_json::from_slice(&read().cannot_with(action)?).cannot_with(action)?,
        };
        report.work.state = run.listing.state;
        report.work.check.clone_from(&run.listing.check);
        report.task = self.store.task(id);
        Ok(report)
    }
}
