//! `gc`: frees what is discarded or old, and never unapplied work.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::report::State;

use super::{Catalog, Run, Store, now_ms};

/// A launcher that has not recorded its run by then was killed.
const START_PATIENCE: Duration = Duration::from_secs(60);

/// What `gc` removed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Freed {
    pub runs: usize,
    pub undos: usize,
    pub sessions: usize,
}

impl Store {
    pub fn sweep(&self, age: Duration) -> Result<Freed> {
        let _lock = self.lock()?;
        Catalog::load(self, None)?;
        let history = self.open_history(File::lock).cannot("lock the store's history")?;
        let catalog = Catalog::finished(self)?;
        let is_old = |time_ms: u64| u128::from(now_ms().saturating_sub(time_ms)) >= age.as_millis();
        let is_kept = |run: &&Run| match run.listing.state {
            State::Pending => true,
            State::Discarded => run.applies.iter().any(|applied| !is_old(applied.at_ms)),
            _ => !is_old(run.touched_ms),
        };
        let kept: Vec<_> = catalog.with_discarded().filter(is_kept).collect();
        let runs = catalog.runs().filter(|run| !is_kept(run)).count();
        let mut freed = Freed { runs, ..Freed::default() };

        for id in self.ids_in("live").filter(|id| self.read_record(id).is_none()) {
            if is_older(&self.live_file(&id), START_PATIENCE) && !self.is_running(&id) {
                self.erase(&id);
            }
        }
        let ids: HashSet<_> = catalog.runs().filter(is_kept).map(|run| &run.listing.id).collect();
        for id in self.ids_in("runs").filter(|id| !ids.contains(id) && !self.live_file(id).exists())
        {
            // Work that a damaged history has lost track of is left alone.
            if catalog.has_line_for(&id) || !self.run_folder(&id).join("changes").exists() {
                let _ = self.remove(&self.run_folder(&id), usize::MAX);
            }
        }
        self.rewrite_history(&catalog, &kept).cannot("rewrite the store's history")?;
        drop(history);

        let applies = kept.iter().flat_map(|run| &run.applies).filter(|it| !is_old(it.at_ms));
        let applies: HashSet<_> = applies.map(|applied| self.apply_folder(&applied.id)).collect();
        let entries = |path| fs::read_dir(path).into_iter().flatten().flatten().map(|it| it.path());
        for path in entries(self.root.join("applies")).filter(|path| !applies.contains(path)) {
            freed.undos += usize::from(self.remove(&path, usize::MAX).is_ok());
        }
        for path in entries(self.sessions()).filter(|path| is_older(path, age)) {
            if let Ok(session) = File::open(&path)
                && session.try_lock().is_ok()
            {
                freed.sessions += usize::from(self.remove(&path, usize::MAX).is_ok());
            }
        }
        self.empty_trash();
        Ok(freed)
    }

    fn rewrite_history(&self, catalog: &Catalog, kept: &[&Run]) -> io::Result<()> {
        let mut text = Vec::new();
        kept.iter().try_for_each(|run| run.write_line(&mut text, catalog.inline_report(run)))?;
        let mut draft = tempfile::Builder::new().prefix("draft-").tempfile_in(&self.root)?;
        draft.write_all(&text)?;
        draft.as_file().sync_all()?;
        draft.persist(self.root.join("history"))?;
        File::open(&self.root)?.sync_all()
    }
}

fn is_older(path: &Path, age: Duration) -> bool {
    let modified = path.symlink_metadata().and_then(|status| status.modified());
    modified.is_ok_and(|time| time.elapsed().unwrap_or_default() >= age)
}
