//! Shows a folder of the host through an overlay. A bind would also pass its sockets and pipes.

use std::path::Path;

use subjail_base::Result;
use subjail_base::mount_table::has_mounts_beneath;
use subjail_shim::{Access, Place};

use super::mounts::Mounts;

/// Where to take a host path from.
pub(super) type Source<'a> = &'a dyn Fn(&Path) -> Place;

/// Calls `overlay` for `path`, or for the largest parts of it that have no mount beneath them, since
/// no overlay can sit above a mount. Regular files and symlinks between those parts are shown one by
/// one, and anything else is left out.
pub(super) fn show(
    mounts: &mut Mounts,
    path: &Path,
    source: Source,
    overlay: &mut dyn FnMut(&mut Mounts, &Path) -> Result<()>,
) -> Result<()> {
    // The kind in a folder's listing is that of the mount point, not of what is mounted there.
    let Ok(status) = path.symlink_metadata() else { return Ok(()) };
    if status.is_file() {
        mounts.show_file(source(path), path);
    } else if let Some(target) = status.is_symlink().then(|| path.read_link().ok()).flatten() {
        mounts.link(path, target);
    } else if status.is_dir() && !has_mounts_beneath(path) {
        overlay(mounts, path)?;
    } else if status.is_dir() {
        log::debug!("`{}` has a mount beneath it, and is shown entry by entry", path.display());
        mounts.private_folder(path);
        for entry in path.read_dir().into_iter().flatten().flatten() {
            show(mounts, &entry.path(), source, overlay)?;
        }
    }
    Ok(())
}

pub(super) fn show_read_only(mounts: &mut Mounts, path: &Path, source: Source) {
    let mut overlay = |mounts: &mut Mounts, folder: &Path| {
        mounts.overlay(folder, vec![source(folder)], None, Place::jail(folder));
        Ok(())
    };
    // Only `overlay` could fail.
    let _ = show(mounts, path, source, &mut overlay);
}

/// Binds each of `paths` from an `overlay` of a folder above them. One overlay and a bind for each
/// path cost far less than an overlay for each.
pub(super) fn bind_parts<'a>(
    mounts: &mut Mounts,
    overlay: (&Path, &Place),
    paths: impl IntoIterator<Item = &'a Path>,
    access: Access,
) {
    paths.into_iter().for_each(|path| mounts.bind(part_of(overlay, path), path, access));
}

/// Where `view`, which is an overlay of `top`, has `path`.
pub(super) fn part_of((top, view): (&Path, &Place), path: &Path) -> Place {
    Place::staging_tmpfs(view.path().join(path.strip_prefix(top).unwrap_or(path)))
}
