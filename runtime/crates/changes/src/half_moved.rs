//! Takes back the rename of a folder that the jail's death cut short.
//!
//! An overlay renames no folder of its lower layers, so PID 1 first moves the content, piece by
//! piece, into a new folder beside it.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use subjail_shim::folder_rename::{MAX_DEPTH, SPARE_PREFIX, spare_name};

use crate::entry::Entry;
use crate::folder::{Folder, split};
use crate::run_layers::Context;

/// Empties each such new folder among `entries` into the old one. Returns whether there was any.
pub(crate) fn put_back(context: &Context, entries: &[Entry]) -> bool {
    let is_spare = |entry: &&Entry| {
        split(&entry.path).1.as_bytes().starts_with(SPARE_PREFIX.as_bytes())
            && entry.after.is_folder()
            && !entry.before.exists()
    };
    let repair = |entry: &Entry| {
        if let Err(error) = empty_spare(context, &entry.path) {
            log::debug!("`{}` stays: {error}", entry.path.display());
        }
    };
    entries.iter().filter(is_spare).map(repair).count() > 0
}

fn empty_spare(context: &Context, path: &Path) -> io::Result<()> {
    let (folder, spare) = split(path);
    let open = context.staging.open_scratch()?.folder(folder)?;
    let old = open.names()?.into_iter().find(|name| spare_name(name) == *spare);
    // A child may have made the new folder itself, and a true rename moves nothing protected.
    let is_free =
        |old: &OsString| context.policy.protect.beneath(&folder.join(old)).next().is_none();
    move_back(
        (&open, spare),
        (&open, &old.filter(is_free).ok_or(io::ErrorKind::NotFound)?),
        MAX_DEPTH,
    )
}

fn move_back(from: (&Folder, &OsStr), to: (&Folder, &OsStr), depth_left: usize) -> io::Result<()> {
    let is_folder = from.0.status(from.1)?.is_some_and(|status| status.kind.is_dir());
    match to.0.status(to.1)? {
        Some(status) if status.is_whiteout => to.0.remove_file(to.1)?,
        Some(status) if status.kind.is_dir() && is_folder && depth_left > 0 => {
            let (source, target) = (from.0.folder(from.1)?, to.0.folder(to.1)?);
            for name in source.names()? {
                move_back((&source, &name), (&target, &name), depth_left - 1)?;
            }
            return from.0.remove_folder(from.1);
        }
        _ => {}
    }
    from.0.rename(from.1, to.0, to.1)?;
    // It is whole, and what the run had deleted from it must not show again.
    if is_folder { to.0.folder(to.1)?.make_opaque() } else { Ok(()) }
}
