//! A further file in a jail's `/etc`, which has no place to mount one on.

use std::path::Path;

use subjail_shim::{Access, Place, Step};

use super::mounts::Mounts;

const ETC: &str = "/etc";

/// Covers `/etc` with a folder that has the same entries, and `content` at `path`. That takes a
/// mount for each entry, so it is only for a jail that lasts.
pub(super) fn add_file(mounts: &mut Mounts, path: &Path, content: Vec<u8>) {
    let Ok(within) = path.strip_prefix(ETC) else { return };
    let top = mounts.new_staging_place();
    let copy_of =
        |path: &Path| Place::staging_tmpfs(top.path().join(path.strip_prefix(ETC).unwrap_or(path)));
    let mut folder = Path::new(ETC).to_owned();
    for next in within {
        mounts.add(Step::Folder { at: copy_of(&folder), mode: 0o755 });
        let entries = folder.read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name() != next).map(|entry| entry.path()) {
            let to = copy_of(&entry);
            // From the jail's own `/etc`, so that what that hides or replaces stays so.
            mounts.add(match entry.read_link() {
                Ok(target) => Step::Link { at: to, target: target.into() },
                Err(_) => Step::Bind { from: Place::jail(entry), to, access: Access::Unchanged },
            });
        }
        folder.push(next);
    }
    mounts.add(Step::File { at: copy_of(path), content });
    mounts.bind(top, ETC.as_ref(), Access::ReadOnly);
}
