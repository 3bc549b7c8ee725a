//! The append-only list of finished runs. A run's last line tells where it stands.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::MetadataExt;

use super::index::{Index, MAX_LAG_BYTES};
use super::{Run, Store};

impl Store {
    /// The history, locked against being rewritten, or for rewriting it.
    pub(super) fn open_history(&self, lock: fn(&File) -> io::Result<()>) -> io::Result<File> {
        loop {
            let file = File::options().create(true).append(true).open(self.history_path())?;
            lock(&file)?;
            if file.metadata()?.nlink() > 0 {
                return Ok(file);
            }
        }
    }

    pub(super) fn append(&self, text: &[u8], syncs: bool) -> io::Result<()> {
        let mut file = self.open_history(File::lock_shared)?;
        file.write_all(text)?;
        if syncs {
            file.sync_data()?;
        }
        let end = file.stream_position()?;
        drop(file);
        // Done now and then by a writer, so that no reader meets a long stretch without an index.
        if end % (2 * MAX_LAG_BYTES) < text.len() as u64 {
            self.update_index();
        }
        Ok(())
    }

    pub(super) fn update_index(&self) {
        if let Err(error) = Index::load(self) {
            log::debug!("cannot index the history: {error}");
        }
    }

    /// Saves where `runs` stand now, synced.
    pub fn record(&self, runs: &[Run]) -> io::Result<()> {
        if runs.is_empty() {
            return Ok(());
        }
        let mut text = Vec::new();
        runs.iter().try_for_each(|run| run.write_line(&mut text, b""))?;
        self.append(&text, true)?;
        runs.iter().for_each(|run| self.update_name(&run.listing));
        Ok(())
    }
}
