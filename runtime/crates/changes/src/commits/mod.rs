//! A child's commits, taken out of its scratch as one checked pack for each repository.

mod branch;
mod contents;
mod dropped;
mod files;
mod packer;
mod pruned;
mod quarantine;
mod tips;
mod uncommitted;

pub use branch::{Branch, BranchError, Part, Target};
pub use contents::CommitFile;
pub use files::CommitFiles;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use serde::{Deserialize, Serialize};
use subjail_base::{LeftOut, MovedRef, Moves, NewCommits};
use subjail_policy::PathSet;

use crate::entry::Entry;
use crate::folder::{if_present, normalize};
use crate::git::Git;
use crate::lfs;
use crate::repository::{Config, Repository};
use crate::run_layers::{Context, RunLayers, Stack};
use crate::set_file;
use crate::view::MergedFs;
use contents::TreeEntry;
use packer::{Found, Packer, Views};
use tips::Tip;

/// Where a run keeps the files that the child's commits touch and that are not among its changes.
pub(crate) const OTHER_FILES: &str = "committed";

const PACK_EXTENSIONS: [&str; 2] = ["pack", "idx"];
const MAX_NAMED_PATHS: usize = 50;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Commits {
    /// The git folder that holds the repository's objects and refs.
    pub repository: PathBuf,
    /// The pack's name in the run's folder, without `.pack` or `.idx`.
    pub pack: String,
    /// The first is where the child left `HEAD`, unless `is_aside`.
    pub tips: Vec<Tip>,
    /// `HEAD` has no new commit: they are all on other branches, in stashes or under tags.
    is_aside: bool,
    /// The parents of the new commits that are not new themselves.
    boundary: Vec<String>,
    /// The repository is a partial clone, so a commit may name blobs that only its remote has.
    is_partial: bool,
    /// The ids of the LFS objects that the run's folder keeps.
    lfs: Vec<String>,
    pub count: usize,
    /// The newest commits, a line each.
    pub log: Vec<String>,
    /// The files of each commit in `log`.
    pub files: Vec<Vec<CommitFile>>,
    pub moved: Vec<MovedRef>,
    /// What the commits took in from the user's index and submodules, and no file of theirs showed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    uncommitted: Vec<TreeEntry>,
    /// The ref to create in place of `refs/subjail/RUN`, if these are the commits of a [`Branch`].
    #[serde(skip)]
    branch: Option<String>,
}

impl Commits {
    /// The name and target of each ref to create for the run `label`.
    pub fn refs(&self, label: &str) -> impl Iterator<Item = (String, &str)> {
        let first = self.branch.clone().unwrap_or_else(|| format!("refs/subjail/{label}"));
        self.tips.iter().map(move |tip| (format!("{first}{}", tip.suffix), &*tip.id))
    }

    /// Where the child left `HEAD`, if that commit is new.
    fn head(&self) -> Option<&str> {
        self.tips.first().filter(|tip| !self.is_aside && tip.suffix.is_empty()).map(|tip| &*tip.id)
    }

    /// Whether `HEAD` leads to all of them, so that a branch made from it loses none.
    pub fn are_all_on_head(&self) -> bool {
        self.head().is_some() && self.tips.len() == 1
    }

    pub fn describe(&self, label: &str) -> Option<NewCommits> {
        let (reference, tip) = self.refs(label).next()?;
        let standing_out = self.files.iter().flatten().filter(|file| file.only_here.is_some());
        let paths: BTreeSet<_> = standing_out.map(|file| &file.path).collect();
        Some(NewCommits {
            repository: self.repository.to_string_lossy().into(),
            reference,
            tip: tip.into(),
            others: self.refs(label).skip(1).map(|(name, _)| name).collect(),
            count: self.count,
            moved: self.moved.clone(),
            only_in_commits: paths.into_iter().take(MAX_NAMED_PATHS).cloned().collect(),
        })
    }

    /// The files that the commits of the run in `folder` touch, and that are not among its changes.
    pub fn other_files(folder: &Path) -> io::Result<Vec<Entry>> {
        let stored = if_present(set_file::read::<()>(&folder.join(OTHER_FILES)))?;
        Ok(stored.map(|((), entries)| entries).unwrap_or_default())
    }

    pub fn open_pack(&self, folder: &Path) -> io::Result<File> {
        File::open(folder.join(&self.pack).with_extension("pack"))
    }

    /// Gives the host's repository the objects that `folder` keeps. They harm nothing while no ref
    /// names them.
    pub fn deliver_objects(&self, folder: &Path) -> io::Result<()> {
        let git = Git::new(&self.repository);
        let arguments = ["index-pack", "--stdin", pack_check(self.is_partial)];
        git.pipe(&arguments, self.open_pack(folder)?, Stdio::null())?;
        if self.is_partial {
            let walk = ["--objects", "--quiet", "--missing=allow-promisor", "--not", "--all"];
            git.run(&[&["rev-list", "--stdin"], &walk[..]].concat(), &tips::lines("", &self.tips))?;
        }
        self.deliver_lfs_objects(folder)
    }

    pub fn deliver_lfs_objects(&self, folder: &Path) -> io::Result<()> {
        self.lfs.iter().try_for_each(|id| lfs::deliver(id, folder, &self.repository))
    }
}

impl Context {
    pub fn repository(&self) -> Option<&Repository> {
        self.staging.repository.as_ref()
    }

    /// What names the commit that the run started on. `None` before a repository's first commit.
    pub fn base_commit(&self) -> Option<String> {
        // A run that an earlier version stored has no record of it.
        self.staging.head.as_ref().map_or(Some("HEAD".into()), |head| head.commit.clone())
    }

    /// Whether `path` means the same on the host, and is not only an enclosing jail's.
    pub fn is_on_host(&self, path: &Path) -> bool {
        !self.staging.roots.iter().any(|root| root.is_private && path.starts_with(&root.path))
    }
}

/// Both flags check the form of each object. `--strict` also wants every object that one names.
fn pack_check(is_partial: bool) -> &'static str {
    if is_partial { "--fsck-objects" } else { "--strict" }
}

fn is_partial(disk: &MergedFs, repository: &Path) -> io::Result<bool> {
    let names = disk.names(&repository.join("objects/pack"))?;
    Ok(names.iter().any(|name| Path::new(name).extension().is_some_and(|it| it == "promisor")))
}

/// Packs the new commits of each repository into `folder`. `left_out` gets the commits that git
/// rejects, and whatever else the run did to a repository.
///
/// Also returns each file that the commits of the workspace's own repository touch, sorted.
pub(super) fn collect(
    run_layers: &RunLayers,
    git_dirs: Vec<PathBuf>,
    ignored: &PathSet,
    folder: &Path,
    left_out: &mut LeftOut,
) -> io::Result<(Vec<Commits>, Vec<Entry>)> {
    let views = Views {
        before: run_layers.disk(|stack| stack.base.clone()),
        after: run_layers.disk(Stack::all),
        fresh: run_layers.disk(|stack| stack.fresh.clone()),
        above_host: run_layers.disk(|it| it.all().into_iter().filter(|it| it.is_frozen).collect()),
    };
    let context = run_layers.context;
    let main = context.staging.repository.as_ref();
    let mut candidates: BTreeMap<_, _> = git_dirs.into_iter().map(|it| (it.clone(), it)).collect();
    candidates.extend(main.map(|main| (main.common_dir.clone(), main.git_dir.clone())));
    add_submodules(&views, &mut candidates)?;

    let (mut all, mut touched) = (Vec::new(), Vec::new());
    for (common, own) in &candidates {
        let objects = common.join("objects");
        if context.hides(&objects) || context.policy.protect.covers(&objects) {
            continue;
        }
        let main = main.filter(|main| main.common_dir == *common);
        let top = &main.map_or_else(|| work_tree(&views.before, common), |it| it.top.clone());
        let is_on_host = context.is_on_host(common);
        let is_hidden = &|path: &Path| context.hides(path);
        let packer =
            Packer { views: &views, common, own, top, is_hidden, ignored, is_on_host, folder };
        let mut found = Found::default();
        match packer.take(&mut found) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::StorageFull => return Err(error),
            Err(error) => left_out.commits.push(format!("`{}`: {error}", common.display())),
        }
        if !found.moved.is_empty() {
            let repository = common.to_string_lossy().into();
            left_out.moves.push(Moves { repository, moved: found.moved });
        }
        left_out.git.extend(found.dropped);
        if main.is_some() && found.commits.is_some() {
            touched = found.touched;
        }
        all.extend(found.commits);
    }
    Ok((all, touched))
}

/// Adds the git folder of each submodule that the run wrote to, at any depth.
fn add_submodules(views: &Views, repositories: &mut BTreeMap<PathBuf, PathBuf>) -> io::Result<()> {
    let tops = repositories.iter().flat_map(|(common, own)| [common, own]);
    let mut pending: Vec<_> = tops.map(|top| top.join("modules")).collect();
    while let Some(path) = pending.pop() {
        if views.before.node(&path.join("HEAD"))?.exists() {
            pending.push(path.join("modules"));
            repositories.entry(path.clone()).or_insert(path);
        } else if views.before.node(&path)?.is_folder() {
            pending.extend(views.fresh.names(&path)?.into_iter().map(|name| path.join(name)));
        }
    }
    Ok(())
}

/// A submodule's git folder names its working tree. Any other lies in it.
fn work_tree(disk: &MergedFs, git_dir: &Path) -> PathBuf {
    let named = Config::parse(&disk.read(&git_dir.join("config"))).get("core.worktree");
    normalize(&git_dir.join(named.map_or("..".into(), std::ffi::OsString::from_vec)))
}
