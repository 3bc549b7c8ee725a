//! `gc`: frees what is discarded or old, and never unapplied work or its session.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_changes::base;

use super::budget::{BASE_KEPT_FOR, PINS, over_budget};
use super::index::INDEX;
use super::space::{entries, freed_by};
use super::{Catalog, Claim, DRAFT, Lock, Patience, Run, Store, is_older, now_ms};

/// A file that is still half written after this long belongs to a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(60);

/// What `gc` removed, or on a dry run would remove.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Freed {
    pub runs: usize,
    pub undos: usize,
    pub sessions: usize,
    /// The disk that those took up, with that of build output and bases.
    pub bytes: u64,
}

/// What is to go.
#[derive(Default)]
struct Garbage {
    freed: Freed,
    /// The runs that leave the history.
    runs: Vec<Run>,
    /// The runs that stay, but lose their build output.
    over_budget: Vec<Run>,
    paths: Vec<PathBuf>,
}

/// The part of a session's `record.json` that every agent writes.
#[derive(Deserialize)]
struct Session {
    runs: Vec<SessionRun>,
}

#[derive(Deserialize)]
struct SessionRun {
    id: String,
}

impl Store {
    pub fn sweep(&self, age: Duration, is_dry_run: bool) -> Result<Freed> {
        // This finishes the runs of killed launchers, which may turn out to hold work.
        Catalog::load(self, None)?;
        let claims = if is_dry_run { &[][..] } else { &[Claim::Sweep] };
        let lock = self.lock(claims, Patience::Endless)?;
        let mut garbage = self.find_garbage(&lock, age)?;
        let layers = garbage.over_budget.iter().flat_map(|run| self.output_of(run));
        garbage.paths.extend(layers);
        let idle = age.min(BASE_KEPT_FOR);
        if is_dry_run {
            let pins =
                |path: &PathBuf| if path.ends_with(PINS) { path.clone() } else { path.join(PINS) };
            let pins: Vec<_> = garbage.paths.iter().map(pins).collect();
            garbage.paths.extend(base::would_sweep(&self.root, idle, &pins));
            garbage.paths.extend(entries(&self.root.join("trash")));
            return Ok(Freed { bytes: freed_by(&garbage.paths), ..garbage.freed });
        }
        // Applies wait meanwhile, so the slow deleting comes last unless the records need its room.
        let mut bytes: u64 = garbage.paths.iter().map(|path| self.move_to_trash(path)).sum();
        if self.is_full() {
            bytes += self.empty_trash_and_free_bases(idle);
        }
        let recorded = self.forget(&garbage.runs).cannot("rewrite the store's history");
        let recorded = recorded.and_then(|()| self.free_output(garbage.over_budget.iter()));
        drop(lock);
        bytes += self.empty_trash_and_free_bases(idle);
        recorded.map(|()| Freed { bytes, ..garbage.freed })
    }

    /// In this order, as a pin in the trash still holds its layer. Returns the bytes freed.
    fn empty_trash_and_free_bases(&self, idle: Duration) -> u64 {
        let bytes = Cell::new(self.empty_trash());
        base::sweep(&self.root, idle, &|path| bytes.set(bytes.get() + self.move_to_trash(path)));
        bytes.get() + self.empty_trash()
    }

    fn find_garbage(&self, lock: &Lock, age: Duration) -> Result<Garbage> {
        // Whatever is not in use now, and is missing from the history afterwards, is nobody's.
        let is_idle = |id: &String| !self.live_file(id).exists();
        let folders: Vec<_> = self.ids_in("runs").filter(is_idle).collect();
        let tasks: Vec<_> = self.ids_in("tasks").filter(is_idle).collect();
        let is_written = |id: &String| !lock.is_held_elsewhere(&Claim::UndoData(id.clone()));
        let mut undos: HashSet<_> = self.ids_in("applies").filter(is_written).collect();
        let journals: Vec<_> = self.journals().map(|(_, journal)| journal).collect();
        undos.retain(|id| !journals.iter().any(|journal| journal.id == *id));

        let mut catalog = Catalog::finished(self)?;
        let mut busy: HashSet<_> = catalog.with_discarded().map(claim_of).collect();
        busy.retain(|claim| lock.is_held_elsewhere(claim));
        busy.extend(journals.iter().flat_map(|journal| &journal.runs).map(claim_of));
        catalog.refresh()?;

        let is_old = |time_ms: u64| u128::from(now_ms().saturating_sub(time_ms)) >= age.as_millis();
        let pending = || catalog.runs().filter(|run| run.listing.state == State::Pending);
        let included: HashSet<_> = pending().flat_map(|run| &run.includes).collect();
        let mut garbage = Garbage::default();
        let mut kept = HashSet::new();
        for run in catalog.with_discarded() {
            let (listing, is_busy) = (&run.listing, busy.contains(&claim_of(run)));
            let is_wanted = match listing.state {
                State::Pending => true,
                State::Discarded => run.applies.iter().any(|applied| !is_old(applied.at_ms)),
                state => {
                    !is_old(run.touched_ms)
                        || state == State::Applied && included.contains(&listing.id)
                }
            };
            if !is_wanted && !is_busy {
                garbage.freed.runs += usize::from(listing.state != State::Discarded);
                garbage.runs.push(run.clone());
                continue;
            }
            kept.extend((listing.state != State::Discarded).then_some(&listing.id));
            for applied in run.applies.iter().filter(|it| is_busy || !is_old(it.at_ms)) {
                undos.remove(&applied.id);
            }
        }
        let stays = |run: &&Run| kept.contains(&run.listing.id) && !busy.contains(&claim_of(run));
        garbage.over_budget.extend(over_budget(&catalog).filter(stays).cloned());

        let gone = |id: &&String| !kept.contains(id);
        // Work that a damaged history has lost track of is left alone.
        let known: HashSet<_> = catalog.with_discarded().map(|run| &run.listing.id).collect();
        let is_known =
            |id: &&String| known.contains(id) || !self.run_folder(id).join("changes").exists();
        let mut paths: Vec<_> =
            folders.iter().filter(gone).filter(is_known).map(|id| self.run_folder(id)).collect();
        paths.extend(tasks.iter().filter(gone).map(|id| self.root.join("tasks").join(id)));
        paths.extend(undos.iter().map(|id| self.apply_folder(id)));
        let sessions = self.old_sessions(age, &pending().map(|run| &*run.listing.id).collect());
        (garbage.freed.undos, garbage.freed.sessions) = (undos.len(), sessions.len());
        garbage.paths = [paths, sessions, self.leftovers(), self.torn_journals(lock)].concat();
        Ok(garbage)
    }

    /// Those that are not in use, and have no run among the `pending`.
    fn old_sessions(&self, age: Duration, pending: &HashSet<&str>) -> Vec<PathBuf> {
        let has_work = |folder: &Path| {
            let record = fs::read(folder.join("record.json")).unwrap_or_default();
            let runs = serde_json::from_slice(&record).map_or(Vec::new(), |it: Session| it.runs);
            runs.iter().any(|run| pending.contains(&*run.id) || self.live_file(&run.id).exists())
        };
        let is_free = |folder: &Path| File::open(folder).is_ok_and(|it| it.try_lock().is_ok());
        let old = entries(&self.sessions()).filter(|folder| is_older(folder, age));
        old.filter(|folder| !has_work(folder) && is_free(folder)).collect()
    }

    /// What killed processes left half written.
    fn leftovers(&self) -> Vec<PathBuf> {
        let is_abandoned = |path: &PathBuf| is_older(path, ABANDONED_AFTER);
        let is_draft = |path: &PathBuf| {
            path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(DRAFT.as_bytes()))
        };
        let mut paths: Vec<_> = entries(&self.root).filter(is_draft).filter(is_abandoned).collect();
        for id in self.ids_in("live").filter(|id| self.read_record(id).is_none()) {
            if is_abandoned(&self.live_file(&id)) && !self.is_running(&id) {
                paths.extend([self.live_file(&id), self.run_folder(&id)]);
            }
        }
        paths
    }

    /// Takes `runs` out of the history or, if that cannot be written anew, marks them as discarded.
    fn forget(&self, runs: &[Run]) -> io::Result<()> {
        if runs.is_empty() {
            return Ok(());
        }
        self.rewrite_history(&runs.iter().map(|run| &*run.listing.id).collect()).or_else(|error| {
            log::debug!("cannot rewrite the history, so it is added to: {error}");
            let shown = runs.iter().filter(|run| run.listing.state != State::Discarded);
            self.record(&shown.map(|run| run.with_state(State::Discarded)).collect::<Vec<_>>())
        })
    }

    fn rewrite_history(&self, without: &HashSet<&str>) -> io::Result<()> {
        // A process that was suspended while it added a line must not hold up `gc`.
        let _history = self.open_history(|file| {
            let mut pauses = std::iter::repeat_n(Duration::from_millis(5), 200);
            while file.try_lock().is_err() {
                std::thread::sleep(pauses.next().ok_or(io::ErrorKind::WouldBlock)?);
            }
            Ok(())
        })?;
        let catalog = Catalog::finished(self).map_err(io::Error::other)?;
        let draft = self.draft()?;
        let mut writer = BufWriter::with_capacity(64 << 10, draft.as_file());
        for (place, run) in catalog.places().filter(|(_, run)| !without.contains(&*run.listing.id))
        {
            let mut line = Vec::new();
            run.write_line(&mut line, &catalog.inline_report(place)?)?;
            writer.write_all(&line)?;
        }
        writer.into_inner()?.sync_all()?;
        let _ = fs::remove_file(self.root.join(INDEX));
        draft.persist(self.history_path())?;
        File::open(&self.root)?.sync_all()?;
        self.update_index();
        Ok(())
    }
}

fn claim_of(run: &Run) -> Claim {
    Claim::of_run(&run.listing)
}
