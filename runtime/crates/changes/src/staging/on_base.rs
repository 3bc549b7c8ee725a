//! Lays the host's roots on bases. The roots of one repository are parts of one base.

use std::io;
use std::path::{Path, PathBuf};

use super::Builder;
use crate::base::Base;
use crate::list::FileList;
use crate::name::Name;
use crate::root::{Purpose, Root};

impl Builder<'_> {
    pub(super) fn needs_base(&self, root: &Root) -> bool {
        let repository = self.params.repository.iter().flat_map(|it| [&it.top, &it.common_dir]);
        let mut project = repository.chain([&self.params.policy.workspace]);
        matches!(root.purpose, Purpose::Files | Purpose::Git)
            || self.params.is_fixed && project.any(|folder| *folder == root.path)
    }

    pub(super) fn lay_on_base(&mut self, root: &mut Root) -> io::Result<()> {
        let index = self.base_for(&root.path)?;
        let base = &self.bases[index];
        if !base.has_folder(&root.path) {
            // It is hidden, so it is never mounted.
            return Ok(());
        }
        let part = |layer: &Path| part_of(layer, &base.top, &root.path);
        let place = base.stack.place(&root.path)?;
        root.lower = place.layers().map(|index| part(&base.layers[index].files())).collect();
        let within = base.uncopied.iter().filter(|(path, _)| path.starts_with(&root.path));
        let uncopied: Vec<_> = within.map(|(path, stamp)| (Name::new(path), *stamp)).collect();
        root.unfixed = 0;
        if let Some(screen) = base.screen.as_ref().filter(|_| !uncopied.is_empty()) {
            root.lower.extend([part(&screen.layer), root.path.clone()]);
            root.unfixed = 2;
        }
        root.uncopied = Some(uncopied);
        self.on_bases.push((self.staging.roots.len(), index));
        Ok(())
    }

    /// The index of the base that `folder` belongs to. A base is pinned only once, since its lock
    /// would wait for this very launch.
    fn base_for(&mut self, folder: &Path) -> io::Result<usize> {
        let listed = self.params.files.filter(|list| list.has_folder(folder));
        let top = listed.map_or(folder, FileList::top);
        let is_its = |base: &Base| base.has_folder(folder) || base.top == top;
        if let Some(index) = self.bases.iter().position(is_its) {
            return Ok(index);
        }
        let list = match listed {
            Some(list) => list,
            None if self.params.repository.is_some_and(|it| it.common_dir == folder) => {
                &FileList::of_git_folder(folder)
            }
            None => &FileList::of_host(folder, self.params.store)?,
        };
        self.bases.push(Base::pin(list, &self.tenant)?);
        Ok(self.bases.len() - 1)
    }

    /// Adds the index, raises the screens and lets other launches have the bases.
    pub(super) fn finish_bases(&mut self) -> io::Result<()> {
        self.add_index()?;
        for mut base in self.bases.drain(..) {
            let screen = base.screen.take();
            base.release(self.params.delete);
            self.staging.screens.extend(screen.map(|it| it.raise_shared()).transpose()?);
        }
        Ok(())
    }

    fn add_index(&mut self) -> io::Result<()> {
        let Some(repository) = self.params.repository else { return Ok(()) };
        let holder = |path: &Path| {
            let root = self.staging.roots.iter().rposition(|root| path.starts_with(&root.path))?;
            let &(_, base) = self.on_bases.iter().find(|(index, _)| *index == root)?;
            Some((root, &self.bases[base]))
        };
        let (Some((_, files)), Some((root, git))) =
            (holder(&self.params.policy.workspace), holder(&repository.git_dir))
        else {
            return Ok(());
        };
        if let Some(layer) = files.pin_index(git, repository, &self.tenant)? {
            let root = &mut self.staging.roots[root];
            root.lower.insert(0, part_of(&layer.files(), &git.top, &root.path));
        }
        Ok(())
    }
}

/// The folder that stands for `path` in `layer`, which stands for `top`.
fn part_of(layer: &Path, top: &Path, path: &Path) -> PathBuf {
    layer.iter().chain(path.strip_prefix(top).into_iter().flatten()).collect()
}
