//! Delivers commits to a repository inside a jail, as changes to the files of its git folder.
//!
//! The host's git must not run on a folder that a child can write to. So it makes the refs in a
//! [`Quarantine`], and the files that it wrote there are applied like any other change.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use super::quarantine::Quarantine;
use super::{Commits, PACK_EXTENSIONS};
use crate::entry::Entry;
use crate::folder::{Folder, split};
use crate::git::Git;
use crate::lfs;
use crate::view::{LayerStack, MergedFs};

pub struct CommitFiles {
    quarantine: Quarantine,
    /// The jail's refs, and those that are added.
    pub git: Git,
    /// The objects and the loose refs that git may have made, from the top of the git folder.
    added: BTreeSet<PathBuf>,
}

impl CommitFiles {
    /// `disk` shows the files as the jail sees them. The quarantine is made in the folder `run`.
    pub fn new(run: &Path, disk: &MergedFs, repository: &Path) -> io::Result<Self> {
        let quarantine = Quarantine::new(run, disk, repository)?;
        quarantine.git("before", disk, repository)?;
        let git = quarantine.git("after", disk, repository)?;
        Ok(Self { quarantine, git, added: BTreeSet::new() })
    }

    /// Adds the objects of `commits`, which `folder` keeps, and refs named after `label`.
    pub fn add(&mut self, commits: &Commits, folder: &Path, label: &str) -> io::Result<()> {
        let packs = PACK_EXTENSIONS.map(|extension| format!("{}.{extension}", commits.pack));
        let packs = packs.into_iter().map(|name| (Path::new("objects/pack").join(&name), name));
        let large = commits.lfs.iter().map(|id| (lfs::object_path(id), lfs::kept_name(id)));
        for (path, name) in packs.chain(large) {
            let target = self.quarantine.path().join(&path);
            if self.added.insert(path) {
                fs::create_dir_all(split(&target).0)?;
                fs::hard_link(folder.join(name), target)?;
            }
        }
        for (name, id) in commits.refs(label) {
            self.git.create_ref(&name, id)?;
            self.added.insert(name.into());
        }
        Ok(())
    }

    /// The changes to the jail's git folder. They can be read for as long as `self` lives.
    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let top = self.quarantine.path();
        let disk = MergedFs(vec![LayerStack::live(top, Folder::open(top)?)]);
        let (before, after, tables) =
            (top.join("before"), top.join("after"), Path::new("reftable"));
        let mut paths = self.added.clone();
        for side in [&before, &after] {
            paths.extend(disk.names(&side.join(tables))?.iter().map(|name| tables.join(name)));
        }
        let mut entries = Vec::new();
        for path in paths {
            let side =
                if path.starts_with("objects") || path.starts_with("lfs") { top } else { &after };
            let (old, new) = (disk.node(&before.join(&path))?, disk.node(&side.join(&path))?);
            if !old.same(&new)? {
                entries.push(Entry::new(self.quarantine.repository.join(path), old, new));
            }
        }
        Ok(entries)
    }
}
