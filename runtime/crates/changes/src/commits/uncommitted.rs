//! The user's uncommitted work that no file shows, and that a child's commit takes in all the same:
//! what is only staged, and where a submodule stands.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::contents::{RawChange, SUBMODULE_MODE, TreeEntry};
use super::packer::Packer;
use super::quarantine::Quarantine;
use crate::folder::normalize;
use crate::git::Git;

impl Packer<'_> {
    /// Those of the commits' `changes` that the user had made. `old` has the starting index.
    pub fn uncommitted(&self, old: &Git, changes: &[RawChange]) -> io::Result<Vec<TreeEntry>> {
        let staged = RawChange::staged(old).unwrap_or_else(|error| {
            log::debug!("nothing counts as staged before the run: {error}");
            Vec::new()
        });
        let staged: HashSet<_> = staged.iter().map(RawChange::result).collect();
        let mut found = Vec::new();
        for change in changes {
            let is_staged = staged.contains(&change.result());
            let is_users = match change.mode == SUBMODULE_MODE {
                true => is_staged || self.submodule_head(&change.path)? == change.new,
                false => is_staged && !self.was_on_disk(change)?,
            };
            found.extend(is_users.then(|| change.result()));
        }
        Ok(found)
    }

    /// Whether the starting file showed `change` too.
    fn was_on_disk(&self, change: &RawChange) -> io::Result<bool> {
        if change.new.is_some() {
            return self.found_as_committed(change);
        }
        let file = self.file(&self.views.before, &change.path);
        Ok(!file.is_leaf() && change.old_mode != SUBMODULE_MODE)
    }

    /// The commit that the submodule at `relative` was on when the run started.
    fn submodule_head(&self, relative: &Path) -> io::Result<Option<String>> {
        let (before, link) = (&self.views.before, relative.join(".git"));
        if !self.file(before, &link).exists() {
            return Ok(None);
        }
        let link = self.top.join(link);
        let git_dir = match before.read(&link).trim_ascii_end().strip_prefix(b"gitdir: ") {
            Some(named) => normalize(&self.top.join(relative).join(OsStr::from_bytes(named))),
            None => link,
        };
        if (self.is_hidden)(&git_dir) {
            return Ok(None);
        }
        let quarantine = Quarantine::new(self.folder, before, &git_dir)?;
        Ok(quarantine.git("before", before, &git_dir)?.resolve("HEAD"))
    }
}
