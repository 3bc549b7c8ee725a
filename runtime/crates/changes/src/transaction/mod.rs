//! Writes a plan so that it can be taken back from any point, with no need for free space.
//!
//! New files and folders are first written under spare names. Old files are then renamed aside,
//! and deleted only once the apply stands. The spare names follow from the steps, so what is on
//! disk tells how far a crashed apply got.

mod step;

use std::collections::{BTreeSet, HashSet};
use std::io;

use rustix::fs::{fstat, syncfs};

use super::entry::Entry;
use super::folder::{Folder, at, if_present};
use super::parallel;
use super::view::MergedFs;
use step::Step;

/// With more steps, one sync of the file system is quicker than one for each.
const MAX_SEPARATE_SYNCS: usize = 32;
/// How many steps a thread takes at a time. Neighbours share a folder, and so its lock.
const BATCH: usize = 256;

pub struct Transaction<'a> {
    disk: &'a MergedFs,
    /// Sorted by path.
    steps: Vec<Step<'a>>,
}

impl<'a> Transaction<'a> {
    pub fn new(disk: &'a MergedFs, entries: &'a [Entry], id: &str) -> Self {
        Self { disk, steps: Step::all(entries, id) }
    }

    pub fn is_large(&self) -> bool {
        self.steps.len() > MAX_SEPARATE_SYNCS
    }

    pub fn write(&self) -> io::Result<()> {
        self.top_down(Step::stage_folder)?;
        self.stage_leaves()?;
        self.in_any_order(Step::clear_leaf)?;
        self.bottom_up(Step::clear_folder)?;
        self.in_any_order(Step::place)?;
        self.bottom_up(|step, disk| step.set_mode(disk, &step.entry.after))?;
        self.sync()
    }

    /// Takes back whatever part of `write` happened. It can be repeated.
    pub fn roll_back(&self) -> io::Result<()> {
        self.bottom_up(Step::withdraw)?;
        self.top_down(Step::restore)?;
        self.bottom_up(|step, disk| if_present(step.set_mode(disk, &step.entry.before)).map(drop))?;
        self.sync()
    }

    /// Gets rid of the files that `write` set aside: into `bin` where they can be moved there,
    /// as freeing a file's blocks can take many times as long.
    pub fn sweep(&self, bin: Option<&Folder>) -> io::Result<()> {
        self.in_any_order(|step, disk| step.sweep(disk, bin))
    }

    /// Writes the new files and symlinks. They are on disk before any takes an old one's place.
    fn stage_leaves(&self) -> io::Result<()> {
        if self.is_large() {
            self.in_any_order(|step, disk| step.stage_leaf(disk).map(drop))?;
            return self.sync();
        }
        let mut files = Vec::new();
        self.top_down(|step, disk| step.stage_leaf(disk).map(|file| files.extend(file)))?;
        parallel::sync(&files)
    }

    fn sync(&self) -> io::Result<()> {
        let mut paths: Vec<_> = self.steps.iter().filter_map(|it| it.entry.path.parent()).collect();
        paths.dedup();
        let (disk, paths) = (self.disk.clone(), BTreeSet::from_iter(paths));
        let folders = paths.into_iter().filter_map(|path| disk.folder(path).ok());
        if !self.is_large() {
            // Some file systems cannot sync a folder.
            let _ = parallel::sync(&folders.collect::<Vec<_>>());
            return Ok(());
        }
        // A workspace can have mounts beneath it.
        let mut devices = HashSet::new();
        for folder in folders {
            if devices.insert(fstat(&folder)?.st_dev) {
                syncfs(&folder)?;
            }
        }
        Ok(())
    }

    fn top_down(
        &self,
        action: impl FnMut(&Step<'a>, &MergedFs) -> io::Result<()>,
    ) -> io::Result<()> {
        self.each(self.steps.iter(), action)
    }

    fn bottom_up(
        &self,
        action: impl FnMut(&Step<'a>, &MergedFs) -> io::Result<()>,
    ) -> io::Result<()> {
        self.each(self.steps.iter().rev(), action)
    }

    fn in_any_order(
        &self,
        action: impl Fn(&Step<'a>, &MergedFs) -> io::Result<()> + Sync,
    ) -> io::Result<()> {
        let batches: Vec<_> = self.steps.chunks(BATCH).collect();
        parallel::try_each(&batches, |batch| self.each(batch.iter(), &action))
    }

    fn each<'s>(
        &'s self,
        mut steps: impl Iterator<Item = &'s Step<'a>>,
        mut action: impl FnMut(&Step<'a>, &MergedFs) -> io::Result<()>,
    ) -> io::Result<()> {
        // A clone remembers no folder that an earlier pass has moved or removed.
        let disk = self.disk.clone();
        steps.try_for_each(|step| action(step, &disk).map_err(at(&step.entry.path)))
    }
}
