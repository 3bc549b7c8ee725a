//! A copy of a running jail's scratch, which can be frozen while the jail goes on.

use std::io;
use std::path::Path;

use subjail_policy::Policy;

use super::Staging;
use super::nested::ignored_in;
use crate::copy::Copier;
use crate::folder::Folder;
use crate::root::Purpose;
use crate::view::{Layer, LayerStack};

impl Staging {
    /// These layers with a copy of each scratch, as it is now, in `folder`. The ignored folders that
    /// the jail wrote are left out unless they are asked for, since they can be large.
    pub fn checkpoint(
        &self,
        folder: &Path,
        policy: &Policy,
        with_ignored: bool,
    ) -> io::Result<Self> {
        let (mut copy, roots) = (self.clone(), Vec::from_iter(&self.roots));
        let mut room = policy.limits.disk_bytes.unwrap_or(u64::MAX);
        for (index, (root, live)) in copy.roots.iter_mut().zip(&self.roots).enumerate() {
            let is_reviewed = matches!(root.purpose, Purpose::Files | Purpose::Git);
            let Some((upper, _)) = root.scratch.take().filter(|_| is_reviewed) else { continue };
            let written =
                LayerStack::partial(&root.path, &[Layer::new(Folder::open(&upper)?, false)]);
            let left = match with_ignored || root.purpose == Purpose::Git {
                true => Default::default(),
                false => ignored_in(&roots, self.repository.as_ref(), live, &written)?,
            };
            let wants = |path: &Path, _: &_| !left.contains_key(path) && !self.is_git_lock(path);
            root.make_scratch(folder, index)?;
            let Some((target, _)) = &root.scratch else { continue };
            let mut copier = Copier { keeps_marks: true, wants: &wants, room };
            copier.copy(&written, &root.path, Some(&Folder::open(target)?))?;
            room = copier.room;
        }
        Ok(copy)
    }

    /// The lock of a git command that is at work would stop every git command in a copy.
    pub(super) fn is_git_lock(&self, path: &Path) -> bool {
        path.extension().is_some_and(|it| it == "lock")
            && self.repository.as_ref().is_some_and(|it| path.starts_with(&it.common_dir))
    }
}
