//! A private copy of a whole root, for `--snapshot` and for folders that cannot be a layer.

use std::io;
use std::path::Path;

use rustix::fs::{fstatfs, ioctl_getflags};
use subjail_base::mount_table::has_mounts_beneath;

use super::Builder;
use crate::copy::Copier;
use crate::folder::Folder;
use crate::root::{Purpose, Root};
use crate::view::LayerStack;

/// FAT, exFAT, CIFS, SMB 2, HFS+ and ISO 9660 compare names their own way, which an overlay refuses.
const UNSTACKABLE: [u32; 6] = [0x4d44, 0x2011_bab0, 0xff53_4d42, 0xfe53_4d42, 0x482b, 0x9660];
/// `FS_CASEFOLD_FL`: so does a folder on ext4, F2FS or tmpfs that has this flag.
const IGNORES_CASE: u32 = 0x4000_0000;

impl Builder<'_> {
    pub(super) fn is_snapshot_asked(&self, root: &Root) -> bool {
        self.params.snapshot
            && (root.purpose != Purpose::Read || root.path == self.params.policy.workspace)
    }

    /// `folder` is the host's, or an enclosing jail's own.
    pub(super) fn needs_snapshot(&self, root: &Root, folder: &Folder) -> io::Result<bool> {
        // An overlay cannot lie above its own scratch.
        let holds_scratch =
            root.purpose != Purpose::Read && self.params.store.starts_with(&root.path);
        Ok(self.is_snapshot_asked(root)
            || root.is_private
            || holds_scratch
            || has_mounts_beneath(&root.path)
            || UNSTACKABLE.contains(&(fstatfs(folder)?.f_type as u32))
            || ioctl_getflags(folder).is_ok_and(|flags| flags.bits() & IGNORES_CASE != 0))
    }

    /// Makes a copy of `view` the root's only lower layer.
    pub(super) fn take_snapshot(&mut self, view: &LayerStack, root: &mut Root) -> io::Result<()> {
        let copy = self.own_layer("copy");
        self.copy(view, &copy, false, &|_| true)?;
        (root.lower, root.unfixed, root.uncopied) = (vec![copy], 0, Some(Vec::new()));
        Ok(())
    }

    /// Copies `view` to `target`, less what is hidden and what another root covers.
    pub(super) fn copy(
        &mut self,
        view: &LayerStack,
        target: &Path,
        keeps_marks: bool,
        is_wanted: &dyn Fn(&Path) -> bool,
    ) -> io::Result<()> {
        let top = &view.path;
        let is_covered = |path: &Path| self.paths.iter().any(|root| root != top && root == path);
        let wants = |path: &Path, _: &_| {
            is_wanted(path)
                && !self.params.policy.hide.covers(path)
                && path != self.params.store
                && !self.staging.is_git_lock(path)
                && !path.parent().is_some_and(is_covered)
        };
        if !keeps_marks {
            // A pass that only measures, so that a copy which cannot fit fails at once.
            Copier { keeps_marks, wants: &wants, room: self.room }.copy(view, top, None)?;
        }
        std::fs::create_dir_all(target)?;
        let mut copier = Copier { keeps_marks, wants: &wants, room: self.room };
        copier.copy(view, top, Some(&Folder::open(target)?))?;
        self.room = copier.room;
        Ok(())
    }
}
