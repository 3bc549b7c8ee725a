//! Chooses and makes the layers of each user folder that a jail sees.

mod checkpoint;
mod nested;
mod on_base;
mod snapshot;
mod throwaway;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use subjail_base::report::Head;
use subjail_base::{Error, Result};
use subjail_policy::{Limit, Policy};

use crate::base::{Base, Tenant};
use crate::folder::{Folder, Status, if_present};
use crate::head;
use crate::list::FileList;
use crate::name::Name;
use crate::repository::Repository;
use crate::root::{Purpose, Root};
use crate::screen::RaisedScreen;
use crate::view::{Layer, LayerStack, MergedFs};

/// A folder that a jail is to see through an overlay.
///
/// One may lie beneath another (a workspace and `.git` in a read-only repository); outer ones come
/// first. The writable ones for files never nest.
pub struct RootSpec<'a> {
    /// Where it is, for the caller and in the jail.
    pub path: PathBuf,
    pub purpose: Purpose,
    pub source: Source<'a>,
}

pub enum Source<'a> {
    /// The host's folder at the same path.
    Host,
    /// What the enclosing jail sees now: that root's layers under a copy of its live scratch.
    Parent(&'a Root),
    /// A copy of this folder, which only the enclosing jail has. It may change meanwhile.
    Copy(OwnedFd),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Staging {
    pub roots: Vec<Root>,
    /// The ids of the runs whose changes are all part of this one's.
    pub includes: Vec<String>,
    pub is_throwaway: bool,
    /// The files that the run starts with conflict markers in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub marked: Vec<Name>,
    pub repository: Option<Repository>,
    /// Where the repository stood at the start, before any `--from` run's commits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub head: Option<Head>,
    /// A file time between the last write before the run and the first one during it. It is for
    /// the files in ignored folders, which no list has.
    pub started: i128,
    /// The list that admission made of the host's files.
    #[serde(skip)]
    pub(crate) files: Option<FileList>,
    /// They keep new names out of the jail for as long as any clone of this value lives.
    #[serde(skip)]
    screens: Vec<Arc<RaisedScreen>>,
}

/// Where, and on what terms, a run's roots are staged.
pub struct StagingParams<'a> {
    /// The run's folder.
    pub run: &'a Path,
    pub store: &'a Path,
    pub policy: &'a Policy,
    pub repository: Option<&'a Repository>,
    /// The list that admission searched for secrets. A base gets no file that it lacks.
    pub files: Option<&'a FileList>,
    /// Even the parts of the workspace and its repository that are read-only get a base.
    pub is_fixed: bool,
    pub snapshot: bool,
    /// Deletes a tree in the store.
    pub delete: &'a dyn Fn(&Path),
}

impl Staging {
    /// Finds each root's lower layers, and makes those that are copies.
    pub fn new(params: StagingParams, wanted: Vec<RootSpec>) -> Result<Self> {
        let StagingParams { run, store, policy, delete, .. } = params;
        let parents = wanted.iter().filter_map(|root| match root.source {
            Source::Parent(parent) => Some(parent),
            _ => None,
        });
        let mut builder = Builder {
            staging: Self {
                repository: params.repository.cloned(),
                files: params.files.cloned(),
                ..Self::default()
            },
            tenant: Tenant { run, store, hidden: &policy.hide, delete },
            paths: wanted.iter().map(|root| root.path.clone()).collect(),
            parents: parents.collect(),
            room: policy.limits.disk_bytes.unwrap_or(u64::MAX),
            bases: Vec::new(),
            on_bases: Vec::new(),
            params,
        };
        for wanted in wanted {
            let path = wanted.path.clone();
            let root = builder.root(wanted).map_err(|cause| builder.explain(&path, cause))?;
            builder.staging.roots.push(root);
        }
        builder.finish_bases().map_err(|cause| builder.explain(&policy.workspace, cause))?;
        let Builder { mut staging, params, parents, .. } = builder;
        if let Some(repository) = params.repository.filter(|_| params.is_fixed) {
            let head = staging.open_lower().ok().and_then(|disk| head::read(&disk, repository));
            staging.head =
                head.or_else(|| head::of_host(repository).filter(|_| parents.is_empty()));
        }
        Ok(staging)
    }

    /// Whether a writable root has files that its base has no copy of.
    pub fn has_uncopied_files(&self) -> bool {
        self.roots.iter().any(|root| root.purpose == Purpose::Files && root.unfixed > 0)
    }

    /// Gives each writable root its upper and work folders, in the folder `run`.
    pub fn make_scratch(&mut self, run: &Path) -> io::Result<()> {
        let roots = self.roots.iter_mut().enumerate();
        roots
            .filter(|(_, root)| root.purpose != Purpose::Read)
            .try_for_each(|(index, root)| root.make_scratch(run, index))
    }

    /// What a jail would see of the roots, before it writes to them.
    pub fn open_lower(&self) -> io::Result<MergedFs> {
        let open = |root: &Root| Ok(LayerStack::whole(&root.path, &root.open_lower()?));
        self.roots.iter().map(open).collect::<io::Result<_>>().map(MergedFs)
    }

    /// Only what the jail wrote, for repairs once it is gone.
    pub fn open_scratch(&self) -> io::Result<MergedFs> {
        let mut disk = MergedFs::default();
        for root in &self.roots {
            let Some((upper, _)) = &root.scratch else { continue };
            let layer = if_present(Folder::open(upper))?.map(|upper| Layer::new(upper, false));
            disk.0.extend(layer.map(|layer| LayerStack::partial(&root.path, &[layer])));
        }
        Ok(disk)
    }
}

struct Builder<'a> {
    params: StagingParams<'a>,
    tenant: Tenant<'a>,
    /// The roots that are made so far.
    staging: Staging,
    /// The path of every root.
    paths: Vec<PathBuf>,
    /// The enclosing jail's roots.
    parents: Vec<&'a Root>,
    /// How many bytes the run's own copies may still take.
    room: u64,
    bases: Vec<Base>,
    /// Each root that lies on a base, and that base, by their indices.
    on_bases: Vec<(usize, usize)>,
}

impl Builder<'_> {
    fn root(&mut self, RootSpec { path, purpose, source }: RootSpec) -> io::Result<Root> {
        let mut root = Root::on_host(path, purpose);
        let folder = match source {
            Source::Parent(parent) => return self.on_parent(root, parent),
            Source::Host => Folder::open(&root.path)?,
            Source::Copy(folder) => {
                root.is_private = true;
                // The descriptor may be one that only names the folder.
                Folder::from(folder).folder("")?
            }
        };
        root.mode = Status::of(&folder)?.mode;
        if self.needs_snapshot(&root, &folder)? {
            self.take_snapshot(&LayerStack::live(&root.path, folder), &mut root)?;
        } else if self.needs_base(&root) {
            self.lay_on_base(&mut root)?;
        }
        Ok(root)
    }

    /// A folder in the run's own for the root that is being made.
    fn own_layer(&self, kind: &str) -> PathBuf {
        self.params.run.join(format!("{kind}{}", self.staging.roots.len()))
    }

    fn explain(&self, path: &Path, cause: io::Error) -> Error {
        let path = path.display();
        if cause.kind() == io::ErrorKind::QuotaExceeded && cause.raw_os_error().is_none() {
            let limit = Limit::Disk.describe(self.params.policy.limits.disk_bytes);
            return Error::bad_input(
                format!("the run needs a private copy of `{path}`, which does not fit in {limit}"),
                "raise `--disk`, leave large folders out with `--hide`, or work in a subfolder",
            );
        }
        let store = self.params.store.display();
        Error::new(subjail_base::ErrorKind::Failed, format!("cannot stage `{path}`: {cause}"))
            .hint(format!("check that it is readable and that `{store}` has room"))
    }
}
