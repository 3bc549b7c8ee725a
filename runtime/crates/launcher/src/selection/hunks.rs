//! Applying some hunks of a file, and leaving the others.

use std::io;

use subjail_changes::entry::{Entry, position};
use subjail_changes::patch::with_hunks;
use subjail_changes::scope::{Hunks, Scope};

/// Moves each file's `before` past the hunks that the earlier `applies` took, oldest first. The
/// hunks that are left are then numbered as the reader of the next diff sees them.
pub(super) fn skip_applied<'a>(
    entries: &mut Vec<Entry>,
    applies: impl Iterator<Item = &'a Scope>,
) -> io::Result<()> {
    for Hunks { path, numbers } in applies.flat_map(|scope| &scope.hunks) {
        let Ok(index) = position(entries, path.as_path()) else { continue };
        let entry = &mut entries[index];
        if let Some(reached) = with_hunks(&entry.before, &entry.after, numbers)? {
            (entry.before, entry.inherited) = (reached, None);
        }
        if entry.before.same(&entry.after)? {
            entries.remove(index);
        }
    }
    Ok(())
}

/// Cuts each file's `after` down to the `chosen` hunks. Returns whether that leaves none over.
pub(super) fn keep(entries: &mut [Entry], chosen: &[Hunks]) -> io::Result<bool> {
    let mut is_whole = true;
    for Hunks { path, numbers } in chosen {
        let Some(entry) = entries.iter_mut().find(|it| it.path == path.as_path()) else { continue };
        let part = with_hunks(&entry.before, &entry.after, numbers)?.ok_or_else(|| {
            io::Error::other(format!("`{}` has no such hunks", entry.path.display()))
        })?;
        is_whole &= part.same(&entry.after)?;
        // The hunks are those of the whole diff, so they start from `before` in any case.
        (entry.after, entry.inherited) = (part, None);
    }
    Ok(is_whole)
}
