//! How the commits of an apply reach their repositories.

use std::collections::btree_map::{self, BTreeMap};
use std::io;
use std::path::{Path, PathBuf};

use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::report::NewCommits;
use subjail_changes::commits::{CommitFiles, Commits};
use subjail_changes::git::Git;
use subjail_changes::merge::Merger;
use subjail_changes::set::ChangeSet;
use subjail_changes::view::MergedFs;

use crate::selection::SelectedRun;
use crate::store::NewRef;

#[derive(Default)]
pub(super) struct Delivery {
    pub commits: Vec<NewCommits>,
    /// For the host's git: the refs to make, and their commits, each with the folder that has their objects.
    pub refs: Vec<NewRef>,
    objects: Vec<(Commits, PathBuf)>,
    /// For a jail's repositories, each with the first run that has commits for it.
    for_jail: BTreeMap<PathBuf, (CommitFiles, usize)>,
}

impl Delivery {
    pub fn add_for_host(&mut self, part: &SelectedRun, commits: &Commits, folder: &Path) {
        let (repository, git) = (&commits.repository, Git::new(&commits.repository));
        let is_planned =
            |name: &str| self.refs.iter().any(|it| it.name == name && it.repository == *repository);
        let label =
            free_label(part, commits, |name| is_planned(name) || git.resolve(name).is_some());
        let new =
            |(name, id): (_, &str)| NewRef { repository: repository.clone(), name, id: id.into() };
        self.refs.extend(commits.refs(label).map(new));
        self.objects.push((commits.clone(), folder.into()));
        self.commits.extend(commits.describe(label));
    }

    /// `disk` is the jail's, and `run` is the place of `part` in the order of merging.
    pub fn add_for_jail(
        &mut self,
        disk: &MergedFs,
        run: usize,
        part: &SelectedRun,
        commits: &Commits,
        folder: &Path,
    ) -> io::Result<()> {
        let (files, _) = match self.for_jail.entry(commits.repository.clone()) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(new) => {
                new.insert((CommitFiles::new(&part.folder, disk, &commits.repository)?, run))
            }
        };
        let label = free_label(part, commits, |name| files.git.resolve(name).is_some());
        self.commits.extend(commits.describe(label));
        files.add(commits, folder, label)
    }

    /// Adds the changes to a jail's git folders to its other changes.
    pub fn merge_into(&self, merger: &mut Merger) -> io::Result<()> {
        self.for_jail.values().try_for_each(|(it, run)| merger.add(*run, &it.entries()?))
    }

    /// Whether `path` lies in a git folder that `merge_into` writes to.
    pub fn covers(&self, path: &Path) -> bool {
        self.for_jail.keys().any(|repository| path.starts_with(repository))
    }

    /// Gives the host's repositories the objects, which harm nothing while no ref names them.
    pub fn index_packs(&self) -> Result<()> {
        let indexed = self.objects.iter().try_for_each(|(commits, folder)| {
            commits.deliver_objects(folder).or_else(|error| {
                log::debug!("the host may have pruned what the commits build on: {error}");
                let restore = |set: ChangeSet| set.header.context.restore_for(commits, folder);
                ChangeSet::load(folder).and_then(restore).map_err(|_| error)?;
                commits.deliver_objects(folder)
            })
        });
        indexed.cannot("take the run's commits, so nothing was written").map_err(|error| {
            error.hint("`subjail apply RUN -- .` applies the files without the commits")
        })
    }
}

/// The run's name, or its id if a ref of that name is taken.
fn free_label<'a>(
    part: &'a SelectedRun,
    commits: &Commits,
    is_taken: impl Fn(&str) -> bool,
) -> &'a str {
    let listing = &part.run.listing;
    let mut refs = commits.refs(listing.label());
    if refs.any(|(name, _)| is_taken(&name)) { &listing.id } else { listing.label() }
}
