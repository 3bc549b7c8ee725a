//! Gives the host back the objects that a run builds on, if it has pruned them since the start.
//!
//! They come from the run's base, which has every object of that moment.

use std::fs;
use std::io;
use std::path::Path;
use std::process::Stdio;

use super::quarantine::Quarantine;
use super::{Commits, PACK_EXTENSIONS, tips};
use crate::base::stored::BASES;
use crate::git::Git;
use crate::run_layers::Context;
use crate::view::{LayerStack, MergedFs};

impl Context {
    /// Makes sure that the host has the commit which the run in `folder` started on.
    pub fn restore_base_commit(&self, folder: &Path) -> io::Result<()> {
        let commit = self.staging.head.as_ref().and_then(|head| head.commit.as_ref());
        let Some((commit, repository)) = commit.zip(self.repository()) else { return Ok(()) };
        if Git::new(&repository.common_dir).resolve(&format!("{commit}^{{tree}}")).is_some() {
            return Ok(());
        }
        self.restore(folder, &repository.common_dir, &format!("{commit}\n"), None)
    }

    /// Gives the host `commits`, which the run in `folder` made, with all that they lead to.
    pub fn restore_for(&self, commits: &Commits, folder: &Path) -> io::Result<()> {
        let wanted = tips::lines("", &commits.tips);
        self.restore(folder, &commits.repository, &wanted, Some(&commits.pack))
    }

    /// `wanted` has an id on each line. `pack` names one in `folder` that holds some of them.
    fn restore(
        &self,
        folder: &Path,
        repository: &Path,
        wanted: &str,
        pack: Option<&str>,
    ) -> io::Result<()> {
        let base = self.copies_of_host(repository)?;
        let quarantine = Quarantine::new(folder, &base, repository)?;
        quarantine.gather_objects(&base, true)?;
        let packs = quarantine.path().join("objects/pack");
        fs::create_dir_all(&packs)?;
        for name in pack.iter().flat_map(|it| PACK_EXTENSIONS.map(|end| format!("{it}.{end}"))) {
            fs::hard_link(folder.join(&name), packs.join(&name))?;
        }
        let (host, git) = (Git::new(repository), quarantine.git("start", &base, repository)?);
        let name =
            quarantine.pack(&git, &(wanted.to_owned() + &tips::exclusions(&host)?), false)?;
        let missing = fs::File::open(quarantine.path().join(name).with_extension("pack"))?;
        host.pipe(&["index-pack", "--stdin", "--strict"], missing, Stdio::null())
    }

    /// The base's part for `path`. What an enclosing jail added is left out, as nobody reviewed it.
    fn copies_of_host(&self, path: &Path) -> io::Result<MergedFs> {
        let root = self.staging.roots.iter().rfind(|root| path.starts_with(&root.path));
        let (root, bases) = (root.ok_or(io::ErrorKind::NotFound)?, self.store.join(BASES));
        let layers =
            root.open((0..root.fixed()).filter(|&it| root.lower[it].starts_with(&bases)))?;
        Ok(MergedFs(vec![LayerStack::partial(&root.path, &layers)]))
    }
}
