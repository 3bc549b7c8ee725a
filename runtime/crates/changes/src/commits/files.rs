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
use crate::folder::Folder;
use crate::git::Git;
use crate::view::{LayerStack, MergedFs};

pub struct CommitFiles {
    quarantine: Quarantine,
    /// The jail's refs, and those that are added.
    pub git: Git,
    /// The packs and the loose refs that git may have made, from the top of the git folder.
    added: BTreeSet<PathBuf>,
}

impl CommitFiles {
    /// `disk` shows the files as the jail sees them. The quarantine is made in the folder `run`.
    pub fn new(run: &Path, disk: &MergedFs, repository: &Path) -> io::Result<Self> {
        let quarantine = Quarantine::new(run, disk, repository)?;
        quarantine.git("before", disk, repository)?;
        let git = quarantine.git("after", disk, repository)?;
        fs::create_dir(quarantine.path().join("objects/pack"))?;
        Ok(Self { quarantine, git, added: BTreeSet::new() })
    }

    /// Adds the `commits` of the run in the folder `run`, with refs named after `label`.
    pub fn add(&mut self, commits: &Commits, run: &Path, label: &str) -> io::Result<()> {
        for name in PACK_EXTENSIONS.map(|extension| format!("{}.{extension}", commits.pack)) {
            let path = Path::new("objects/pack").join(&name);
            if self.added.insert(path.clone()) {
                fs::hard_link(run.join(name), self.quarantine.path().join(path))?;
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
            let side = if path.starts_with("objects") { top } else { &after };
            let (old, new) = (disk.node(&before.join(&path))?, disk.node(&side.join(&path))?);
            if !old.same(&new)? {
                entries.push(Entry::new(self.quarantine.repository.join(path), old, new));
            }
        }
        Ok(entries)
    }
}
