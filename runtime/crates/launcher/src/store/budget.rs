//! Frees build output and idle bases unasked. Changes that wait for an apply are never touched.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::report::State;

use super::index::Key;
use super::space::entries;
use super::{Catalog, Claim, Patience, Run, Store, is_older, now_ms};

/// For the ignored folders of all applied runs together.
const APPLIED_BUDGET: u64 = 64 << 20;
/// A workspace's latest apply keeps them this long whatever their size, for `apply --ignored`.
const APPLIED_GRACE: Duration = Duration::from_secs(60 * 60);
/// For those of the runs that changed nothing else, which `--from` may be meant to build on.
const CLEAN_BUDGET: u64 = 5 << 30;
const CLEAN_GRACE: Duration = Duration::from_secs(24 * 60 * 60);

/// A file whose time tells when the store was last tidied.
const TIDIED: &str = "tidied";
const TIDY_EVERY: Duration = Duration::from_secs(60 * 60);

impl Store {
    /// Called as a run ends. It costs one system call, except about once an hour.
    pub(super) fn tidy_if_due(&self) {
        let stamp = self.root.join(TIDIED);
        if stamp.exists() && !is_older(&stamp, TIDY_EVERY) {
            return;
        }
        if let Err(error) = File::create(stamp).and_then(|it| it.set_modified(SystemTime::now())) {
            log::debug!("cannot note when the store was tidied: {error}");
        }
        self.keep_to_budget();
        self.fill_reserve();
    }

    /// Frees the build output that is over the budget.
    pub fn keep_to_budget(&self) {
        let over = Catalog::finished(self).map(|it| over_budget(&it).cloned().collect::<Vec<_>>());
        let free = |runs: Vec<Run>| {
            let claims: Vec<_> = runs.iter().map(|run| Claim::of_run(&run.listing)).collect();
            for claim in claims.iter().collect::<HashSet<_>>() {
                // A workspace that is busy now is left for next time.
                let Ok(_lock) = self.lock(std::slice::from_ref(claim), Patience::None) else {
                    continue;
                };
                let catalog = Catalog::finished(self)?;
                let own = over_budget(&catalog).filter(|run| Claim::of_run(&run.listing) == *claim);
                self.free_output(own)?;
            }
            Ok(())
        };
        if let Err(error) = over.and_then(free) {
            log::debug!("cannot keep the store to its budget: {error}");
        }
    }

    pub(super) fn free_output<'a>(&self, runs: impl Iterator<Item = &'a Run>) -> Result<()> {
        let runs: Vec<_> = runs.map(Run::without_output).collect();
        self.record(&runs).cannot("free the output of old runs")?;
        runs.iter().for_each(|run| self.free_layers(&run.listing.id));
        Ok(())
    }

    /// Deletes all that the folder of an ended run holds for the sake of its ignored folders.
    pub(super) fn free_layers(&self, id: &str) {
        self.layers_of(id).iter().for_each(|layer| self.delete(layer));
        subjail_changes::base::free_unpinned(&self.root, &|layer| self.delete(layer));
    }

    pub(super) fn layers_of(&self, id: &str) -> Vec<PathBuf> {
        const LAYERS: [&str; 7] = ["upper", "work", "copy", "from", "screen", "pins", "ignored"];
        let is_layer = |path: &PathBuf| {
            let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            LAYERS.contains(&name.trim_end_matches(|it: char| it.is_ascii_digit()))
        };
        entries(&self.run_folder(id)).filter(is_layer).collect()
    }
}

/// The runs whose output does not fit in the budget once that of newer runs is counted.
pub(super) fn over_budget<'a>(catalog: &'a Catalog) -> impl Iterator<Item = &'a Run> {
    let (mut applied, mut clean, mut workspaces) = (0, 0, HashSet::new());
    let keys = catalog.last_touched_first(|key| key.output_bytes() > 0).into_iter();
    let mut is_over = move |key: &Key| {
        let age = Duration::from_millis(now_ms().saturating_sub(key.touched_ms()));
        let (total, budget, is_spared) = match key.state() {
            State::Applied => {
                let is_latest = workspaces.insert(key.workspace());
                (&mut applied, APPLIED_BUDGET, is_latest && age < APPLIED_GRACE)
            }
            State::Clean => (&mut clean, CLEAN_BUDGET, age < CLEAN_GRACE),
            state => return state == State::Replaced,
        };
        let is_over = !is_spared && *total + key.output_bytes() > budget;
        *total += if is_over { 0 } else { key.output_bytes() };
        is_over
    };
    keys.filter(move |(_, key)| is_over(key)).filter_map(|(place, _)| catalog.run_at(place))
}
