//! Frees build output and idle bases unasked. Changes that wait for an apply are never touched.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_changes::base;

use super::index::Key;
use super::space::entries;
use super::{Catalog, Claim, KEPT_FOR, Patience, Run, Store, is_older, now_ms};

/// For the ignored folders of all applied runs together.
const APPLIED_BUDGET: u64 = 64 << 20;
/// A workspace's latest apply keeps them this long whatever their size, for `apply --ignored`.
const APPLIED_GRACE: Duration = Duration::from_secs(60 * 60);
/// No applied run keeps them longer, as it holds on to its base with them.
const APPLIED_KEPT_FOR: Duration = Duration::from_secs(24 * 60 * 60);
/// For those of the runs that changed nothing else, which `--from` may be meant to build on.
const CLEAN_BUDGET: u64 = 5 << 30;
const CLEAN_GRACE: Duration = Duration::from_secs(24 * 60 * 60);
/// The least that a run counts for: about what it costs to keep one more version of a base.
const MIN_CHARGE: u64 = 4 << 20;
/// A base that no run needs is kept this long, for the next launch to be quick.
pub(super) const BASE_KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// In a run's folder, its links to the layers that it needs.
pub(super) const PINS: &str = "pins";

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
        base::sweep(&self.root, BASE_KEPT_FOR, &|layer| self.delete(layer));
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
        runs.iter().flat_map(|run| self.output_of(run)).for_each(|layer| self.delete(&layer));
        self.free_unpinned();
        Ok(())
    }

    /// What goes with a run's output. Its git state stays, as an `undo` makes its commits pending.
    pub(super) fn output_of(&self, run: &Run) -> Vec<PathBuf> {
        let mut layers = self.layers_of(&run.listing.id);
        if run.applies.iter().any(|applied| applied.has_commits) {
            layers.retain(|layer| layer.ends_with(PINS) || layer.ends_with("ignored"));
        }
        layers
    }

    /// Deletes all that the folder of an ended run holds for the sake of its ignored folders.
    pub(super) fn free_layers(&self, id: &str) {
        self.layers_of(id).iter().for_each(|layer| self.delete(layer));
        self.free_unpinned();
    }

    pub(super) fn free_unpinned(&self) {
        base::free_unpinned(&self.root, &|layer| self.delete(layer));
    }

    /// Lets go of the run's base, which later launches may then change.
    pub(super) fn unpin(&self, id: &str) {
        self.delete(&self.run_folder(id).join(PINS));
    }

    /// Whether the run's base is still as the run found it.
    pub fn has_base_of(&self, id: &str) -> bool {
        self.run_folder(id).join(PINS).exists()
    }

    pub(super) fn layers_of(&self, id: &str) -> Vec<PathBuf> {
        const LAYERS: [&str; 7] = ["upper", "work", "copy", "from", "screen", PINS, "ignored"];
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
        let (total, budget, kept_for, is_spared) = match key.state() {
            State::Applied => {
                let is_latest = workspaces.insert(key.workspace());
                (&mut applied, APPLIED_BUDGET, APPLIED_KEPT_FOR, is_latest && age < APPLIED_GRACE)
            }
            State::Clean => (&mut clean, CLEAN_BUDGET, KEPT_FOR, age < CLEAN_GRACE),
            state => return state == State::Replaced,
        };
        let charge = key.output_bytes().max(MIN_CHARGE);
        let is_over = !is_spared && (*total + charge > budget || age > kept_for);
        *total += if is_over { 0 } else { charge };
        is_over
    };
    keys.filter(move |(_, key)| is_over(key)).filter_map(|(place, _)| catalog.run_at(place))
}
