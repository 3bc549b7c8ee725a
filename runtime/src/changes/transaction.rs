//! Writes a plan so that it can be taken back from any point, with no need for free space.
//!
//! New files are first written under spare names. Old ones are then renamed aside, and deleted
//! only once the apply stands. The spare names follow from the steps, so what is on disk tells how
//! far a crashed apply got.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::sync::Arc;

use super::entry::Entry;
use super::folder::{Folder, at, if_present, split};
use super::node::Node;
use super::view::Disk;

/// With more steps, one sync of the file system is quicker than one for each.
const MAX_SEPARATE_SYNCS: usize = 32;
const NEW: &str = "new";
const OLD: &str = "old";

pub(crate) struct Transaction<'a> {
    disk: &'a Disk,
    steps: &'a [Entry],
    id: &'a str,
    /// Folders that are made or removed, and so cannot hold the spare names.
    passing: HashSet<&'a Path>,
}

impl<'a> Transaction<'a> {
    pub fn new(disk: &'a Disk, steps: &'a [Entry], id: &'a str) -> Self {
        let passing = steps.iter().filter(|step| step.before.is_folder() != step.after.is_folder());
        Self { disk, steps, id, passing: passing.map(|step| &*step.path).collect() }
    }

    pub fn write(&self) -> io::Result<()> {
        self.each(false, Self::stage)?;
        if self.steps.len() > MAX_SEPARATE_SYNCS {
            self.sync()?;
        }
        self.each(true, Self::clear)?;
        self.each(false, Self::place)?;
        self.each(true, |this, _, step| this.set_mode(&step.path, &step.after))?;
        self.sync()
    }

    /// Takes back whatever part of `write` happened. It can be repeated.
    pub fn roll_back(&self) -> io::Result<()> {
        self.each(true, Self::withdraw)?;
        self.each(false, Self::restore)?;
        self.each(true, |this, _, step| {
            if_present(this.set_mode(&step.path, &step.before)).map(drop)
        })?;
        self.sync()
    }

    /// Deletes the files that `write` set aside.
    pub fn sweep(&self) -> io::Result<()> {
        self.each(false, |this, index, step| match step.before.is_leaf() {
            true => this.remove_spare(index, OLD).map(drop),
            false => Ok(()),
        })
    }

    fn each(
        &self,
        deepest_first: bool,
        action: impl Fn(&Self, usize, &Entry) -> io::Result<()>,
    ) -> io::Result<()> {
        self.disk.refresh();
        (0..self.steps.len()).try_for_each(|turn| {
            let index = if deepest_first { self.steps.len() - 1 - turn } else { turn };
            action(self, index, &self.steps[index]).map_err(at(&self.steps[index].path))
        })
    }

    /// The nearest folder above `path` that is there both before and after.
    fn anchor<'p>(&self, path: &'p Path) -> &'p Path {
        path.ancestors().skip(1).find(|folder| !self.passing.contains(folder)).unwrap_or(path)
    }

    fn spare(&self, index: usize, age: &str) -> io::Result<(Arc<Folder>, OsString)> {
        let folder = self.disk.folder(self.anchor(&self.steps[index].path))?;
        Ok((folder, format!(".subjail-{}-{index}.{age}", self.id).into()))
    }

    /// Whether there was one.
    fn remove_spare(&self, index: usize, age: &str) -> io::Result<bool> {
        let Some((folder, name)) = if_present(self.spare(index, age))? else { return Ok(false) };
        // On a read-only mount, removing fails even where there is nothing to remove.
        let exists = folder.status(&name)?.is_some();
        if exists { folder.remove_file(&name).map(|()| true) } else { Ok(false) }
    }

    fn stage(&self, index: usize, step: &Entry) -> io::Result<()> {
        if !step.after.is_leaf() {
            return Ok(());
        }
        let (folder, name) = self.spare(index, NEW)?;
        let Some(file) = step.after.create(&folder, &name)? else { return Ok(()) };
        if let Some(old) = step.before.live() {
            // As an edit in place would, as far as this user may.
            let (user, group) = old.status.owner;
            let _ = std::os::unix::fs::fchown(&file, Some(user), Some(group))
                .or_else(|_| std::os::unix::fs::fchown(&file, None, Some(group)));
        }
        if self.steps.len() <= MAX_SEPARATE_SYNCS { file.sync_all() } else { Ok(()) }
    }

    /// Removes what is not simply replaced by a file or a symlink.
    fn clear(&self, index: usize, step: &Entry) -> io::Result<()> {
        let (parent, name) = split(&step.path);
        if step.before.is_folder() && !step.after.is_folder() {
            self.disk.folder(parent)?.remove_folder(name)?;
        } else if step.before.is_leaf() && !step.after.is_leaf() {
            self.set_aside(index, step)?;
        }
        Ok(())
    }

    fn set_aside(&self, index: usize, step: &Entry) -> io::Result<()> {
        let (parent, name) = split(&step.path);
        let folder = self.disk.folder(parent)?;
        if let Some(planned) = step.before.live()
            && !folder.status(name)?.is_some_and(|now| planned.status.still_holds(&now))
        {
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, "it was edited just now"));
        }
        let (anchor, spare) = self.spare(index, OLD)?;
        folder.rename(name, &anchor, &spare)
    }

    fn place(&self, index: usize, step: &Entry) -> io::Result<()> {
        let (parent, name) = split(&step.path);
        if step.after.is_leaf() {
            if step.before.is_leaf() {
                self.set_aside(index, step)?;
            }
            let (anchor, spare) = self.spare(index, NEW)?;
            anchor.rename(&spare, &*self.disk.folder(parent)?, name)?;
        } else if step.after.is_folder() && !step.before.is_folder() {
            self.disk.folder(parent)?.make_folder(name)?;
        }
        Ok(())
    }

    fn set_mode(&self, path: &Path, node: &Node) -> io::Result<()> {
        match node {
            Node::Folder(_) if self.disk.node(path)?.same(node)? => Ok(()),
            Node::Folder(mode) => self.disk.folder(path)?.set_mode(*mode),
            _ => Ok(()),
        }
    }

    /// Removes what a step put in place, unless someone has edited it since.
    fn withdraw(&self, index: usize, step: &Entry) -> io::Result<()> {
        let (parent, name) = split(&step.path);
        if step.after.is_leaf() {
            if !self.remove_spare(index, NEW)? && self.disk.node(&step.path)?.same(&step.after)? {
                self.disk.folder(parent)?.remove_file(name)?;
            }
        } else if self.passing.contains(&*step.path)
            && step.after.is_folder()
            && self.disk.node(&step.path)?.is_folder()
            && self.disk.names(&step.path)?.is_empty()
        {
            self.disk.folder(parent)?.remove_folder(name)?;
        }
        Ok(())
    }

    /// Puts back what a step took away. If its name is in use, an old file stays beside it.
    fn restore(&self, index: usize, step: &Entry) -> io::Result<()> {
        let (parent, name) = split(&step.path);
        if !step.before.exists() || self.disk.node(&step.path)?.exists() {
            return Ok(());
        }
        let restored = self.disk.folder(parent).and_then(|folder| {
            if step.before.is_folder() {
                return folder.make_folder(name);
            }
            let (anchor, spare) = self.spare(index, OLD)?;
            anchor.rename(&spare, &folder, name)
        });
        if_present(restored).map(drop)
    }

    fn sync(&self) -> io::Result<()> {
        if self.steps.len() > MAX_SEPARATE_SYNCS {
            let mut tops = self.disk.0.iter().map(|view| self.disk.folder(&view.path));
            return tops.try_for_each(|top| Ok(rustix::fs::syncfs(&*top?)?));
        }
        let folders: BTreeSet<_> =
            self.steps.iter().filter_map(|step| step.path.parent()).collect();
        for path in folders {
            // Some file systems cannot sync a folder, and a removed one needs none.
            let _ = self.disk.folder(path).and_then(|folder| folder.sync());
        }
        Ok(())
    }
}
