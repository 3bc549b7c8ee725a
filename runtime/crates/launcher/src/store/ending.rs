//! Moves a run that has ended from `live/` to the history: at once, or later if that failed or its
//! launcher was killed.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;

use subjail_base::error::Context;
use subjail_base::report::{Outcome, State};
use subjail_base::{Report, Result};
use subjail_changes::{Staging, set};

use super::budget::PINS;
use super::live::{LOG, REPORT};
use super::record::Record;
use super::space::{entries, used_by};
use super::{Catalog, Claim, Patience, Run, Store, predates_boot};

impl Store {
    /// Finishes a run whose launcher is gone.
    pub(super) fn adopt(&self, id: &str) -> Result<()> {
        let Ok(mut file) = File::open(self.live_file(id)) else { return Ok(()) };
        let mut text = Vec::new();
        file.lock().and_then(|()| file.read_to_end(&mut text)).cannot("read a killed run")?;
        let is_ours = file.metadata().is_ok_and(|it| it.nlink() > 0);
        let (true, Some(record)) = (is_ours, Record::parse(&text)) else { return Ok(()) };
        // Its launcher may have died between saving it and letting go of it.
        if Catalog::finished(self)?.has_line_for(id) {
            return fs::remove_file(self.live_file(id)).cannot("tidy the store");
        }
        if record.staging.is_throwaway {
            self.erase(id);
            return Ok(());
        }
        self.settle_applies_into(id)?;
        let mut report = record.report.into_owned();
        if report.outcome.is_none() {
            report.outcome = Some(Outcome::Error);
            report.error = Some("its launcher ended before the run's result was stored".into());
        }
        report.work.torn = predates_boot(report.started_ms);
        self.conclude(&mut report, &record.staging, &record.ancestors, record.replaces.as_deref())
    }

    /// Freezes a run's changes and saves it. It retires the run `replaces` if it holds all of that
    /// one's changes.
    pub(super) fn conclude(
        &self,
        report: &mut Report,
        staging: &Staging,
        ancestors: &[String],
        replaces: Option<&str>,
    ) -> Result<()> {
        let mut replaced = None;
        if let Some(id) = replaces.filter(|id| staging.includes.iter().any(|it| it == id)) {
            let catalog = Catalog::finished(self)?;
            replaced = catalog.get(id).filter(|it| it.listing.state == State::Pending).cloned();
        }
        let (id, folder) = (report.id.clone(), self.run_folder(&report.id));
        report.name =
            report.name.take().or(replaced.as_ref().and_then(|it| it.listing.name.clone()));
        report.head = staging.head.clone();
        let action = format!("store the changes of `{}`", report.label());
        let frozen = set::freeze(&folder, &self.root, &report.policy, staging, report.label());
        let frozen = frozen.cannot(&action)?;
        let state = if frozen.work.needs_review() { State::Pending } else { State::Clean };
        report.work = subjail_base::Work { state, torn: report.work.torn, ..frozen.work };

        let mut run = Run::new(report, ancestors, &staging.includes);
        let keeps_folder = frozen.is_stored || folder.join(LOG).exists();
        if keeps_folder {
            self.measure(&mut run, report, frozen.needs_layers);
        }
        self.save(report, &run, keeps_folder, frozen.is_synced).cannot(&action)?;
        if let Some(Err(error)) = replaced.map(|replaced| self.retire(&replaced)) {
            log::debug!("the run's earlier turn stays pending: {error}");
        }
        self.update_name(&run.listing);
        fs::remove_file(self.live_file(&id)).cannot(&action)?;

        if keeps_folder {
            self.delete(&folder.join("private"));
            let scratches = staging.roots.iter().filter_map(|root| root.scratch.as_ref());
            scratches.for_each(|(_, work)| self.delete(work));
            if !frozen.is_stored {
                self.free_layers(&id);
            } else if !frozen.needs_layers {
                // The base stays pinned, for a merge to find what the host has renamed.
                let layers = self.layers_of(&id).into_iter();
                layers.filter(|it| !it.ends_with(PINS)).for_each(|it| self.delete(&it));
            }
        } else {
            self.delete(&folder);
        }
        if run.output_bytes > 0 {
            self.keep_to_budget();
        }
        self.tidy_if_due();
        Ok(())
    }

    /// Fills in how much disk the run will keep.
    fn measure(&self, run: &mut Run, report: &Report, keeps_layers: bool) {
        let layers = self.layers_of(&run.listing.id);
        let own = entries(&self.run_folder(&run.listing.id));
        let own: Vec<_> =
            own.filter(|it| !layers.contains(it) && !it.ends_with("private")).collect();
        // Ignored folders have been moved to layers that later runs can share.
        let moved: u64 = report.work.ignored_paths.iter().map(|path| path.bytes).sum();
        run.output_bytes = if keeps_layers { used_by(&layers) + moved } else { 0 };
        run.listing.bytes = used_by(&own) + run.output_bytes;
    }

    /// Marks a pending run as replaced, and frees all of it but its report and log.
    fn retire(&self, run: &Run) -> Result<()> {
        let _lock = self.lock(&[Claim::of_run(&run.listing)], Patience::Brief)?;
        let (catalog, id) = (Catalog::finished(self)?, &run.listing.id);
        let Some(run) = catalog.get(id).filter(|it| it.listing.state == State::Pending) else {
            return Ok(());
        };
        let mut run = run.without_output().with_state(State::Replaced);
        run.listing.bytes = used_by(&[self.log_path(id)]);
        self.record(&[run]).cannot("save the run")?;
        self.delete(&self.run_folder(id).join("changes"));
        self.free_layers(id);
        Ok(())
    }

    fn save(&self, report: &Report, run: &Run, keeps_folder: bool, syncs: bool) -> io::Result<()> {
        let mut json = serde_json::to_vec(report)?;
        if keeps_folder {
            let mut file = File::create(self.run_folder(&report.id).join(REPORT))?;
            file.write_all(&std::mem::take(&mut json))?;
            if syncs {
                file.sync_all()?;
            }
        }
        let mut line = Vec::with_capacity(json.len() + 512);
        run.write_line(&mut line, &json)?;
        self.append(&line, syncs)
    }

    /// Removes a run's files.
    pub fn erase(&self, id: &str) {
        let _ = fs::remove_file(self.live_file(id));
        // The rest may be large enough to go in the background.
        self.unpin(id);
        self.delete(&self.run_folder(id));
        self.free_unpinned();
    }
}
