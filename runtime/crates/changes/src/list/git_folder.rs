//! Which parts of a git folder belong in a base.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::folder::{Folder, split};

/// Packs that cannot be hard-linked are copied up to this size, and else stay the host's.
const MAX_COPIED_PACK_BYTES: u64 = 512 << 20;
/// Where git-annex keeps the content of large files.
pub(super) const ANNEX: &str = "annex/objects";

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Zone {
    #[default]
    Files,
    /// `HEAD`, refs, the index and whatever else git rewrites.
    Git,
    /// Git's objects, or those of Git LFS.
    Objects,
}

impl Zone {
    /// The zone of the entry `name` of `folder`, which is in this zone. `None` for what only a
    /// running git command of the host has use for.
    pub fn of_entry(self, folder: &Path, name: &OsStr, has: &dyn Fn(&str) -> bool) -> Option<Self> {
        let bytes = name.as_bytes();
        match self {
            Self::Files => Some(if name == ".git" { Self::Git } else { Self::Files }),
            _ if bytes.ends_with(b".lock") || name == "gc.pid" => None,
            Self::Git if name == "objects" => {
                let is_store = has("HEAD") && has("config") || folder.ends_with("lfs");
                Some(if is_store { Self::Objects } else { Self::Git })
            }
            Self::Objects if bytes.starts_with(b"tmp_") || bytes.starts_with(b".tmp-") => None,
            zone => Some(zone),
        }
    }
}

/// Whether a file among the objects is named after its content.
pub(super) fn is_object(name: &OsStr) -> bool {
    let name = name.as_bytes();
    name.starts_with(b"pack-") || name.len() >= 38 && name.iter().all(u8::is_ascii_hexdigit)
}

/// Whether a folder among the objects is one that they are spread over, with no folder in it.
pub(super) fn holds_only_objects(folder: &Path) -> bool {
    let (above, name) = split(folder);
    name.len() == 2 && !above.ends_with("lfs/objects")
}

/// Whether `name` is an object store that is too large to copy. One of Git LFS always is.
pub(super) fn is_too_large(above: &Folder, name: &OsStr) -> bool {
    let size = |packs: Folder| -> u64 {
        let names = packs.names().unwrap_or_default();
        names.iter().filter_map(|name| packs.status(name).ok()?).map(|it| it.size).sum()
    };
    name == "objects"
        && above.folder("objects/pack").map(size).map_or(true, |it| it > MAX_COPIED_PACK_BYTES)
}
