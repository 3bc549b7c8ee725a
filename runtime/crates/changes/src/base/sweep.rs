//! Frees the stored layers and the bases that no run needs.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::manifest::BaseFolder;
use super::stored::{BASES, LAYERS, StoredLayer};
use crate::list::watcher::SOCKET_EXTENSION;

/// The most that bases with no run on them may take up together.
const IDLE_BUDGET: u64 = 4 << 30;
/// A layer that has had no pin for this long was left by a launcher that died.
const PIN_PATIENCE: Duration = Duration::from_secs(3600);

/// Deletes the ignored folders of earlier runs that no run lies on any more.
pub fn free_unpinned(store: &Path, delete: &dyn Fn(&Path)) {
    Released::default().unused_layers(store).for_each(|layer| delete(&layer));
}

/// As [`free_unpinned`], and deletes each base that no run has pinned if it has been unused for
/// `idle`, if its workspace is gone, or if the bases that were used later fill the budget.
pub fn sweep(store: &Path, idle: Duration, delete: &dyn Fn(&Path)) {
    free_unpinned(store, delete);
    if idle.is_zero() {
        dismiss_watchers(store);
    }
    let unused = Released::default().unused_bases(store, idle);
    unused.filter(|base| base.forget().is_ok()).for_each(|base| delete(&base.path));
}

/// What [`sweep`] would delete once these folders of `pins` are gone.
pub fn would_sweep(store: &Path, idle: Duration, pins: &[PathBuf]) -> Vec<PathBuf> {
    let mut released = Released::default();
    for pin in pins.iter().flat_map(fs::read_dir).flatten().flatten().flat_map(|it| it.metadata()) {
        *released.0.entry(pin.ino()).or_default() += 1;
    }
    let layers: Vec<_> = released.unused_layers(store).collect();
    released.unused_bases(store, idle).map(|base| base.path).chain(layers).collect()
}

/// For the inode of each `pin` file, how many of its links count as gone.
#[derive(Default)]
struct Released(HashMap<u64, u64>);

impl Released {
    fn is_pinned(&self, pin: &fs::Metadata) -> bool {
        pin.nlink() > 1 + self.0.get(&pin.ino()).unwrap_or(&0)
    }

    fn unused_layers(&self, store: &Path) -> impl Iterator<Item = PathBuf> {
        let is_unused = |layer: &StoredLayer| {
            let is_abandoned = || fs::metadata(&layer.0).is_ok_and(|it| age(&it) > PIN_PATIENCE);
            layer.pin_status().map_or_else(is_abandoned, |pin| !self.is_pinned(&pin))
        };
        StoredLayer::all_in(&store.join(LAYERS)).filter(is_unused).map(|layer| layer.0)
    }

    fn last_use(&self, base: &Path) -> Option<Duration> {
        let age = |it| {
            if self.0.contains_key(&MetadataExt::ino(&it)) { Duration::ZERO } else { age(&it) }
        };
        pins_in(base).chain(fs::metadata(base)).map(age).min()
    }

    /// Each is locked until it is dropped.
    fn unused_bases(self, store: &Path, idle: Duration) -> impl Iterator<Item = BaseFolder> {
        let mut bases: Vec<_> = StoredLayer::all_in(&store.join(BASES)).map(|it| it.0).collect();
        bases.sort_by_cached_key(|base| self.last_use(base));
        let mut kept = 0;
        bases.into_iter().filter_map(move |base| {
            let folder = BaseFolder::try_lock(&base).ok()??;
            if pins_in(&base).any(|pin| self.is_pinned(&pin)) {
                return None;
            }
            let manifest = folder.read();
            let bytes = manifest.as_ref().map_or(0, |manifest| manifest.bytes);
            let is_gone = manifest.is_some_and(|manifest| !manifest.top.as_path().exists());
            let stays =
                !is_gone && self.last_use(&base) < Some(idle) && kept + bytes <= IDLE_BUDGET;
            kept += if stays { bytes } else { 0 };
            (!stays).then_some(folder)
        })
    }
}

fn pins_in(base: &Path) -> impl Iterator<Item = fs::Metadata> {
    StoredLayer::all_in(base).filter_map(|layer| layer.pin_status())
}

/// A watcher leaves when its socket is gone.
fn dismiss_watchers(store: &Path) {
    let entries = fs::read_dir(store.join(BASES)).into_iter().flatten().flatten();
    let sockets =
        entries.filter(|it| it.path().extension().is_some_and(|it| it == SOCKET_EXTENSION));
    sockets.for_each(|socket| _ = fs::remove_file(socket.path()));
}

/// The time since the last change of status, which each new or removed hard link is.
fn age(status: &fs::Metadata) -> Duration {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.saturating_sub(Duration::from_secs(status.ctime().unsigned_abs()))
}
