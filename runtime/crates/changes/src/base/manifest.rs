//! One workspace's folder in the store: its lock, and which of its layers make the newest base.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::progress::Meter;
use super::stored::StoredLayer;
use crate::folder::if_present;
use crate::list::tree::{Saved, TreeFile};
use crate::name::Name;

/// The most that the copies of one workspace's files may take up.
const MAX_BUDGET: u64 = 2 << 30;

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub top: Name,
    /// Layers are never synced, so a restart of the machine may have torn them.
    boot: String,
    pub budget: u64,
    /// The size of the copied files.
    pub bytes: u64,
    /// Bottom first.
    pub layers: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Entry {
    pub name: String,
    /// What the layer shows together with those beneath it.
    pub list: Saved,
    pub listed_at: i128,
}

/// A workspace's folder in `bases/`, locked.
pub(super) struct BaseFolder {
    pub path: PathBuf,
    _lock: File,
}

impl BaseFolder {
    /// Makes the folder `path` if need be, and waits for any other launch that is using it.
    pub fn lock(path: &Path, top: &Path) -> io::Result<Self> {
        let meter = Meter::new(top, 0);
        loop {
            match Self::try_lock(path) {
                Ok(Some(folder)) => return Ok(folder),
                Ok(None) => meter.wait()?,
                Err(error) if error.kind() == io::ErrorKind::NotFound => fs::create_dir_all(path)?,
                Err(error) => return Err(error),
            }
        }
    }

    pub fn try_lock(path: &Path) -> io::Result<Option<Self>> {
        let lock = File::open(path)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        // It may have been freed since it was opened.
        let is_there = fs::metadata(path)?.ino() == lock.metadata()?.ino();
        Ok(is_there.then(|| Self { path: path.into(), _lock: lock }))
    }

    pub fn read(&self) -> Option<Manifest> {
        serde_json::from_slice(&fs::read(self.path.join("manifest")).ok()?).ok()
    }

    /// The manifest if it can be trusted, or else one with no layers.
    pub fn read_for(&self, top: &Path) -> io::Result<Manifest> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        if let Some(manifest) = self.read().filter(|it| it.boot == boot && it.top.as_path() == top)
        {
            return Ok(manifest);
        }
        let disk = rustix::fs::statvfs(&self.path)?;
        let budget = MAX_BUDGET.min(disk.f_bavail * disk.f_frsize / 4);
        Ok(Manifest { top: Name::new(top), boot, budget, bytes: 0, layers: Vec::new() })
    }

    pub fn write(&self, manifest: &Manifest) -> io::Result<()> {
        self.forget()?;
        fs::write(self.path.join("manifest"), serde_json::to_vec(manifest)?)
    }

    /// Makes the next launch start afresh, unless `write` follows.
    pub fn forget(&self) -> io::Result<()> {
        if_present(fs::remove_file(self.path.join("manifest"))).map(drop)
    }

    /// The file that holds the lists of the layers. One that `is_new` holds none.
    pub fn lists(&self, is_new: bool) -> io::Result<Arc<TreeFile>> {
        let path = self.path.join("lists");
        if is_new {
            self.forget()?;
            if_present(fs::remove_file(&path))?;
        }
        File::options()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .map(TreeFile::new)
    }

    pub fn layer(&self, name: &str) -> StoredLayer {
        StoredLayer(self.path.join(name))
    }

    /// Deletes the layers that `manifest` does not name and no run has pinned.
    pub fn prune(&self, manifest: &Manifest, delete: &dyn Fn(&Path)) {
        let is_named =
            |layer: &StoredLayer| manifest.layers.iter().any(|it| layer.0.ends_with(&it.name));
        let unused = StoredLayer::all_in(&self.path).filter(|it| !is_named(it) && !it.is_pinned());
        unused.for_each(|layer| delete(&layer.0));
    }
}
