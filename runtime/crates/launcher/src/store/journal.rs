//! Makes an apply or an undo all or nothing, whenever its process dies.
//!
//! The file `journal` exists for as long as one is under way. Until its second line is written the
//! next command rolls the work back; after that, it completes it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use subjail_base::error::Context;
use subjail_base::{Error, ErrorKind, Result};
use subjail_changes::entry::Entry;
use subjail_changes::folder::{Folder, if_present};
use subjail_changes::git::Git;
use subjail_changes::transaction::Transaction;
use subjail_changes::view::{LayerStack, MergedFs};
use subjail_changes::{parallel, set_file};

use super::{Run, Store};

const COMMITTED: &[u8] = b"\ncommitted\n";

/// The right to change stored runs and to write to workspaces.
pub struct Lock {
    _held: File,
}

/// The header of an apply's vault: what `undo` needs besides the entries.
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
    pub fn lock(&self) -> Result<Lock> {
        let file = File::open(&self.root).cannot("lock the store")?;
        file.lock().cannot("lock the store")?;
        self.settle().cannot("finish rolling back an interrupted apply").map_err(|error| {
            let journal = self.journal_path();
            error.hint(format!(
                "put that right, or delete `{}` to leave it as it is",
                journal.display()
            ))
        })?;
        Ok(Lock { _held: file })
    }

    /// Waits for an apply that is under way, and settles one whose process is gone.
    pub fn recover(&self) -> Result<()> {
        if self.journal_path().exists() { self.lock().map(drop) } else { Ok(()) }
    }

    fn journal_path(&self) -> PathBuf {
        self.root.join("journal")
    }

    /// Writes `steps` to `disk`, wholly or not at all.
    pub fn write_changes(
        &self,
        _: &Lock,
        journal: &Journal,
        disk: &MergedFs,
        steps: &[Entry],
    ) -> Result<()> {
        let folder = self.apply_folder(&journal.id);
        let transaction = Transaction::new(disk, steps, &journal.id);
        let begun =
            set_file::write(&folder, &journal.undo, steps).and_then(|()| self.begin(journal));
        let mut file = begun.map_err(|cause| {
            let _ = self.abandon(journal);
            not_written(&cause, "make room in the store, and try again")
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
                .and_then(|()| self.roll_back(journal, &transaction))
                .cannot(&format!("roll back after a failure ({cause})"))
                .map_err(|error| {
                    error.hint("put that right; the next subjail command rolls back")
                })?;
            return Err(not_written(&cause, "put that right, and try again"));
        }
        self.complete(journal, &transaction)
            .cannot("tidy up after writing the changes")
            .map_err(|error| error.hint("put that right; the next subjail command tidies up"))
    }

    fn begin(&self, journal: &Journal) -> io::Result<File> {
        let mut file = File::create_new(self.journal_path())?;
        file.write_all(&serde_json::to_vec(journal)?)?;
        parallel::sync(&[&file, &File::open(&self.root)?])?;
        Ok(file)
    }

    fn settle(&self) -> io::Result<()> {
        let Some(text) = if_present(fs::read(self.journal_path()))? else { return Ok(()) };
        let first_line = text.split(|&byte| byte == b'\n').next().unwrap_or_default();
        let Ok(journal) = serde_json::from_slice::<Journal>(first_line) else {
            // It was cut short, so nothing else was begun.
            return fs::remove_file(self.journal_path());
        };
        let steps = if_present(set_file::read::<Undo>(&self.apply_folder(&journal.id)))?;
        let steps = steps.map(|(_, steps)| steps).unwrap_or_default();
        let disk = self.reopen(&journal)?;
        let transaction = Transaction::new(&disk, &steps, &journal.id);
        if text.ends_with(COMMITTED) {
            self.complete(&journal, &transaction)
        } else {
            self.roll_back(&journal, &transaction)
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

    fn roll_back(&self, journal: &Journal, transaction: &Transaction) -> io::Result<()> {
        transaction.roll_back()?;
        // A ref that cannot be moved back is no reason to stop every later command.
        let _ = journal.move_refs(false);
        self.abandon(journal)
    }

    fn abandon(&self, journal: &Journal) -> io::Result<()> {
        if_present(fs::remove_file(self.journal_path()))?;
        self.delete(&self.apply_folder(&journal.id));
        Ok(())
    }

    fn complete(&self, journal: &Journal, transaction: &Transaction) -> io::Result<()> {
        let bin = self.root.join("trash").join(&journal.id);
        let has_bin = transaction.is_large() && fs::create_dir_all(&bin).is_ok();
        transaction.sweep(has_bin.then(|| Folder::open(&bin)).transpose()?.as_ref())?;
        self.record(&journal.runs)?;
        fs::remove_file(self.journal_path())?;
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

fn not_written(cause: &io::Error, fix: &str) -> Error {
    Error::new(ErrorKind::Failed, format!("cannot write the changes, so none was written: {cause}"))
        .hint(fix)
}
