//! Frees the stored layers and the bases that no run needs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::manifest::BaseFolder;
use super::stored::{BASES, LAYERS, StoredLayer};

/// The most that bases with no run on them may take up together.
const IDLE_BUDGET: u64 = 4 << 30;
/// A layer that has had no pin for this long was left by a launcher that died.
const PIN_PATIENCE: Duration = Duration::from_secs(3600);

/// Deletes the ignored folders of earlier runs that no run lies on any more.
pub fn free_unpinned(store: &Path, delete: &dyn Fn(&Path)) {
    for layer in StoredLayer::all_in(&store.join(LAYERS)) {
        let is_abandoned = || fs::metadata(&layer.0).is_ok_and(|it| age(&it) > PIN_PATIENCE);
        if layer.pin_status().map_or_else(is_abandoned, |pin| pin.nlink() == 1) {
            delete(&layer.0);
        }
    }
}

/// As [`free_unpinned`], and deletes each base that no run has pinned if it has been unused for
/// `idle`, if its workspace is gone, or if the bases that were used later fill the budget.
///
/// Returns the size of those bases' files. A `dry_run` deletes nothing.
pub fn sweep(store: &Path, idle: Duration, dry_run: bool, delete: &dyn Fn(&Path)) -> u64 {
    let delete = &|path: &Path| (!dry_run).then(|| delete(path)).unwrap_or_default();
    free_unpinned(store, delete);
    let last_use = |base: &Path| {
        let pins = StoredLayer::all_in(base).filter_map(|layer| layer.pin_status());
        pins.chain(fs::metadata(base)).map(|status| age(&status)).min()
    };
    let mut bases: Vec<_> = StoredLayer::all_in(&store.join(BASES)).map(|it| it.0).collect();
    bases.sort_by_cached_key(|base| last_use(base));
    let (mut kept, mut freed) = (0, 0);
    for base in bases {
        let Ok(Some(folder)) = BaseFolder::try_lock(&base) else { continue };
        if StoredLayer::all_in(&base).any(|layer| layer.is_pinned()) {
            continue;
        }
        let manifest = folder.read();
        let bytes = manifest.as_ref().map_or(0, |manifest| manifest.bytes);
        let is_gone = manifest.is_some_and(|manifest| !manifest.top.as_path().exists());
        if !is_gone && last_use(&base) < Some(idle) && kept + bytes <= IDLE_BUDGET {
            kept += bytes;
        } else if dry_run || folder.forget().is_ok() {
            freed += bytes;
            delete(&base);
        }
    }
    freed
}

/// The time since the last change of status, which each new or removed hard link is.
fn age(status: &fs::Metadata) -> Duration {
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    since_epoch.saturating_sub(Duration::from_secs(status.ctime().unsigned_abs()))
}
