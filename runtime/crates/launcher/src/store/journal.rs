//! Makes an apply or an undo all or nothing, whenever its process dies.
//!
//! A file `journal-ID` exists for as long as one is under way. Until its second line is written
//! the next command rolls the work back; after that, it completes it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::report::State;
use subjail_base::{Error, ErrorKind, Result};
use subjail_changes::entry::Entry;
use subjail_changes::folder::{Folder, if_present};
use subjail_changes::git::Git;
use subjail_changes::transaction::Transaction;
use subjail_changes::view::{LayerStack, MergedFs};
use subjail_changes::{parallel, set_file};

use super::space::entries;
use super::{Claim, Lock, Patience, Run, Store};

const JOURNAL: &str = "journal";
const COMMITTED: &[u8] = b"\ncommitted\n";

/// The header of an apply's set file: what `undo` needs besides the entries.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Undo {
    pub roots: Vec<PathBuf>,
    pub refs: Vec<NewRef>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NewRef {
    pub repository: PathBuf,
    pub name: String,
    pub id: String,
}

#[derive(Serialize, Deserialize)]
pub struct Journal {
    pub id: String,
    pub undo: Undo,
    /// The jail whose files these are, if not the host's.
    pub into: Option<String>,
    /// The apply that this takes back. Its refs are then deleted, not made.
    pub undoes: Option<String>,
    /// The runs as they stand afterwards.
    pub runs: Vec<Run>,
}

impl Store {
    /// Takes `claims`, once each interrupted apply that they concern is settled.
    pub fn lock(&self, claims: &[Claim], patience: Patience) -> Result<Lock> {
        loop {
            let lock = Lock::acquire(self, claims, patience)?;
            // An apply that was under way would still hold its claims, so this one's process is gone.
            let is_concerned = |(_, journal): &(PathBuf, Journal)| {
                let is_excluded = |held: &Claim| claims.iter().any(|claim| claim.excludes(held));
                journal.claims().iter().any(is_excluded)
            };
            let Some((path, journal)) = self.journals().find(is_concerned) else { return Ok(lock) };
            drop(lock);
            self.settle(&path, &journal, patience)?;
        }
    }

    /// Settles each apply whose process is gone. It waits for none, and a failure here stops only
    /// the commands that go on to lock that workspace.
    pub fn recover(&self) {
        for (path, journal) in self.journals() {
            if let Err(error) = self.settle(&path, &journal, Patience::None) {
                log::debug!("the apply {} is left as it is: {error}", journal.id);
            }
        }
    }

    /// Settles what was being applied to the scratch of a jail whose launcher is gone.
    pub(super) fn settle_applies_into(&self, jail: &str) -> Result<()> {
        let mut own = self.journals().filter(|(_, it)| it.into.as_deref() == Some(jail));
        own.try_for_each(|(path, journal)| self.settle(&path, &journal, Patience::Brief))
    }

    /// One that does not parse was cut short before anything else was begun, or is being written.
    pub(super) fn journals(&self) -> impl Iterator<Item = (PathBuf, Journal)> {
        entries(&self.root).filter(|path| is_journal(path)).filter_map(|path| {
            let text = fs::read(&path).ok()?;
            let first_line = text.split(|&byte| byte == b'\n').next()?;
            Some((path, serde_json::from_slice(first_line).ok()?))
        })
    }

    /// The journals that a crash cut short.
    pub(super) fn torn_journals(&self, lock: &Lock) -> Vec<PathBuf> {
        let id = |path: &Path| Some(path.file_name()?.to_str()?.rsplit('-').next()?.to_owned());
        let is_idle = |id| !lock.is_held_elsewhere(&Claim::UndoData(id));
        let idle =
            entries(&self.root).filter(|path| is_journal(path) && id(path).is_some_and(is_idle));
        let mut idle: Vec<_> = idle.collect();
        self.journals().for_each(|(whole, _)| idle.retain(|path| *path != whole));
        idle
    }

    fn journal_path(&self, journal: &Journal) -> PathBuf {
        self.root.join(format!("{JOURNAL}-{}", journal.id))
    }

    /// Writes `steps` to `disk`, wholly or not at all.
    pub fn write_changes(
        &self,
        lock: &Lock,
        journal: &Journal,
        disk: &MergedFs,
        steps: &[Entry],
    ) -> Result<()> {
        let (folder, path) = (self.apply_folder(&journal.id), self.journal_path(journal));
        let transaction = Transaction::new(disk, steps, &journal.id);
        let begun = lock
            .announce(&Claim::UndoData(journal.id.clone()))
            .and_then(|()| set_file::write(&folder, &journal.undo, steps))
            .and_then(|()| self.begin(journal));
        let mut file = begun.map_err(|cause| {
            let _ = self.abandon(&path, journal);
            not_written(
                &cause,
                "make room in the store, as `subjail gc` and `subjail discard` do, and try again",
            )
        })?;
        let length = file.metadata().map(|it| it.len());
        let written = transaction
            .write()
            .and_then(|()| journal.move_refs(true))
            .and_then(|()| file.write_all(COMMITTED))
            .and_then(|()| file.sync_data());
        if let Err(cause) = written {
            length
                .and_then(|length| file.set_len(length))
                .and_then(|()| self.roll_back(&path, journal, &transaction))
                .cannot(&format!("roll back after a failure ({cause})"))
                .map_err(|error| {
                    error.hint("put that right; the next subjail command rolls back")
                })?;
            return Err(not_written(&cause, "put that right, and try again"));
        }
        self.complete(&path, journal, &transaction)
            .cannot("tidy up after writing the changes")
            .map_err(|error| error.hint("put that right; the next subjail command tidies up"))
    }

    fn begin(&self, journal: &Journal) -> io::Result<File> {
        let mut file = File::create_new(self.journal_path(journal))?;
        file.write_all(&serde_json::to_vec(journal)?)?;
        parallel::sync(&[&file, &File::open(&self.root)?])?;
        Ok(file)
    }

    fn settle(&self, path: &Path, journal: &Journal, patience: Patience) -> Result<()> {
        let _lock = Lock::acquire(self, &journal.claims(), patience)?;
        let settled = self.with_reserve(|| self.finish_or_roll_back(path, journal));
        settled.cannot("finish rolling back an interrupted apply").map_err(|error| {
            error.hint(format!(
                "put that right, or delete `{}` to leave it as it is",
                path.display()
            ))
        })
    }

    fn finish_or_roll_back(&self, path: &Path, journal: &Journal) -> io::Result<()> {
        let Some(text) = if_present(fs::read(path))? else { return Ok(()) };
        let steps = if_present(set_file::read::<Undo>(&self.apply_folder(&journal.id)))?;
        let steps = steps.map(|(_, steps)| steps).unwrap_or_default();
        let disk = self.reopen(journal)?;
        let transaction = Transaction::new(&disk, &steps, &journal.id);
        if text.ends_with(COMMITTED) {
            self.complete(path, journal, &transaction)
        } else {
            self.roll_back(path, journal, &transaction)
        }
    }

    /// The files that an interrupted apply was writing to.
    fn reopen(&self, journal: &Journal) -> io::Result<MergedFs> {
        let mut on_host: Vec<_> = journal.undo.roots.iter().collect();
        let mut disk = MergedFs::default();
        if let Some(jail) = &journal.into {
            // A jail's mounts went with its launcher. What it wrote is left in its scratch.
            let Some(jail) = self.read_record(jail) else { return Ok(disk) };
            disk = jail.staging.open_scratch()?;
            on_host.retain(|root| jail.report.direct_writes && disk.view(root).is_none());
        }
        for root in on_host {
            disk.0.extend(if_present(Folder::open(root))?.map(|top| LayerStack::live(root, top)));
        }
        Ok(disk)
    }

    fn roll_back(
        &self,
        path: &Path,
        journal: &Journal,
        transaction: &Transaction,
    ) -> io::Result<()> {
        transaction.roll_back()?;
        // A ref that cannot be moved back is no reason to stop every later command.
        if let Err(error) = journal.move_refs(false) {
            log::debug!("cannot move a ref back: {error}");
        }
        self.abandon(path, journal)
    }

    fn abandon(&self, path: &Path, journal: &Journal) -> io::Result<()> {
        if_present(fs::remove_file(path))?;
        self.delete(&self.apply_folder(&journal.id));
        Ok(())
    }

    fn complete(
        &self,
        path: &Path,
        journal: &Journal,
        transaction: &Transaction,
    ) -> io::Result<()> {
        let bin = self.root.join("trash").join(&journal.id);
        let has_bin = transaction.is_large() && fs::create_dir_all(&bin).is_ok();
        transaction.sweep(has_bin.then(|| Folder::open(&bin)).transpose()?.as_ref())?;
        self.record(&journal.runs)?;
        let is_done = |run: &&Run| run.listing.state == State::Applied && run.output_bytes == 0;
        journal.runs.iter().filter(is_done).for_each(|run| self.unpin(&run.listing.id));
        fs::remove_file(path)?;
        if has_bin && fs::remove_dir(&bin).is_err() {
            self.delete_in_background(&bin);
        }
        if let Some(undone) = &journal.undoes {
            [undone, &journal.id].into_iter().for_each(|id| self.delete(&self.apply_folder(id)));
        }
        Ok(())
    }
}

impl Journal {
    /// What its process held, at the least.
    fn claims(&self) -> Vec<Claim> {
        let roots =
            self.undo.roots.iter().map(|root| Claim::Write(self.into.clone(), root.clone()));
        let runs = self.runs.iter().map(|run| Claim::of_run(&run.listing));
        runs.chain(roots).chain([Claim::UndoData(self.id.clone())]).collect()
    }

    fn move_refs(&self, forwards: bool) -> io::Result<()> {
        for NewRef { repository, name, id } in &self.undo.refs {
            let git = Git::new(repository);
            let is_there = git.resolve(name).as_ref() == Some(id);
            match (forwards == self.undoes.is_none(), is_there) {
                (true, false) => git.create_ref(name, id)?,
                (false, true) => git.delete_ref(name, id)?,
                _ => {}
            }
        }
        Ok(())
    }
}

fn is_journal(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(JOURNAL.as_bytes()))
}

fn not_written(cause: &io::Error, fix: &str) -> Error {
    Error::new(ErrorKind::Failed, format!("cannot write the changes, so none was written: {cause}"))
        .hint(fix)
}
