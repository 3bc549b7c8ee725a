//! The layers of each user folder that a jail sees.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::fstatfs;
use rustix::process::{getegid, geteuid};
use serde::{Deserialize, Serialize};
use subjail_base::mount_table::has_mounts_beneath;
use subjail_base::{Error, Result};
use subjail_policy::{Limit, Policy};

use super::copy::Copier;
use super::folder::{Folder, Status, if_present};
use super::name::Name;
use super::view::{Layer, LayerStack, MergedFs};
use crate::repository::Repository;

/// FAT, exFAT, CIFS, SMB 2, HFS+ and ISO 9660 compare names their own way, which an overlay refuses.
const UNSTACKABLE: [u32; 6] = [0x4d44, 0x2011_bab0, 0xff53_4d42, 0xfe53_4d42, 0x482b, 0x9660];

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    /// No scratch.
    Read,
    /// The workspace or a `--write` folder: its scratch becomes the change set. For a nested jail
    /// it can be a folder above the workspace, of which only the policy's part is writable.
    Files,
    /// A git folder outside those: its scratch yields only commits.
    Git,
}

pub enum Source<'a> {
    /// The host's folder at the same path.
    Host,
    /// What the enclosing jail sees now: that root's layers under a copy of its live scratch.
    Parent(&'a Root),
    /// A copy of this folder, which only the enclosing jail has. It may change meanwhile.
    Copy(OwnedFd),
}

/// One overlay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Root {
    pub path: PathBuf,
    pub purpose: Purpose,
    /// Topmost first. The last is the host's folder, or a snapshot of it.
    pub lower: Vec<PathBuf>,
    /// The overlay's upper and work folders. The upper one has the mode of the folder itself.
    pub scratch: Option<(PathBuf, PathBuf)>,
    /// The first of `lower` holds the changes of `--from` runs.
    pub(super) inherits: bool,
    /// The folder exists only in an enclosing jail, so its path means nothing on the host.
    pub(super) is_private: bool,
    /// The folder's mode and inode at the start.
    pub(super) mode: u32,
    pub(super) inode: u64,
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
    pub(super) repository: Option<Repository>,
    /// A file of the host with this change time or a later one was changed during the run.
    pub(super) started: i128,
}

/// Where, and on what terms, a run's roots are staged.
pub struct StagingParams<'a> {
    /// The run's folder.
    pub run: &'a Path,
    pub store: &'a Path,
    pub policy: &'a Policy,
    pub repository: Option<&'a Repository>,
    pub snapshot: bool,
    /// A file time that is later than that of any file written so far.
    pub started: i128,
}

impl Staging {
    /// Finds each root's lower layers, and makes those that are copies.
    pub fn new(site: StagingParams, wanted: Vec<RootSpec>) -> Result<Self> {
        let (repository, started) = (site.repository.cloned(), site.started);
        let mut staging = Self { repository, started, ..Self::default() };
        let mut builder = Builder {
            paths: wanted.iter().map(|root| root.path.clone()).collect(),
            room: site.policy.limits.disk_bytes.unwrap_or(u64::MAX),
            site,
        };
        for (index, wanted) in wanted.into_iter().enumerate() {
            let path = wanted.path.clone();
            let root = builder.root(index, wanted).map_err(|cause| builder.explain(&path, cause));
            staging.roots.push(root?);
        }
        Ok(staging)
    }

    /// Gives each writable root its upper and work folders, in the folder `run`.
    pub fn make_scratch(&mut self, run: &Path) -> io::Result<()> {
        self.roots.iter_mut().enumerate().try_for_each(|(index, it)| it.make_scratch(run, index))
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

    /// The copies and `--from` layers that lie in `folder`.
    pub fn layers_in<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        self.roots.iter().flat_map(|root| &root.lower).filter(move |path| path.starts_with(folder))
    }
}

impl Root {
    /// Opens `lower`, less any layer that belonged to a parent's run which is gone.
    pub(super) fn open_lower(&self) -> io::Result<Vec<Layer>> {
        let mut layers = Vec::new();
        for path in &self.lower {
            let folder = if_present(Folder::open(path))?;
            layers.extend(folder.map(|folder| Layer::new(folder, *path != self.path)));
        }
        Ok(layers)
    }

    fn make_scratch(&mut self, run: &Path, index: usize) -> io::Result<()> {
        if self.purpose == Purpose::Read {
            return Ok(());
        }
        let (upper, work) = (run.join(format!("upper{index}")), run.join(format!("work{index}")));
        std::fs::create_dir_all(&upper)?;
        std::fs::create_dir(&work)?;
        rustix::fs::chmod(&upper, self.mode.into())?;
        self.scratch = Some((upper, work));
        Ok(())
    }
}

struct Builder<'a> {
    site: StagingParams<'a>,
    paths: Vec<PathBuf>,
    room: u64,
}

impl Builder<'_> {
    fn root(&mut self, index: usize, wanted: RootSpec) -> io::Result<Root> {
        let RootSpec { path, purpose, source } = wanted;
        let copy = self.site.run.join(format!("copy{index}"));
        let mut root = Root {
            lower: vec![path.clone()],
            path,
            purpose,
            scratch: None,
            inherits: false,
            is_private: false,
            mode: 0,
            inode: 0,
        };
        let mut layers = Vec::new();
        let (mut top, mut parents_scratch) = (root.path.clone(), None);
        match source {
            Source::Host => layers.push(Layer::new(Folder::open(&root.path)?, false)),
            Source::Copy(folder) => {
                // The descriptor may be one that only names the folder.
                layers.push(Layer::new(Folder::from(folder).folder("")?, false));
                root.is_private = true;
            }
            Source::Parent(parent) => {
                if let Some((upper, _)) = &parent.scratch {
                    parents_scratch = Some(Layer::new(Folder::open(upper)?, false));
                }
                layers.extend(parents_scratch.clone().into_iter().chain(parent.open_lower()?));
                (top, root.lower) = (parent.path.clone(), parent.lower.clone());
                root.is_private = parent.is_private;
            }
        }
        let view = LayerStack::whole(&top, &layers);
        let (own, bottom) = match (view.find(&root.path)?, layers.last()) {
            (found, Some(bottom)) if found.node.is_folder() => (found, &bottom.top),
            _ => return Err(io::ErrorKind::NotADirectory.into()),
        };
        let status = Status::of(&**bottom)?;
        (root.mode, root.inode) = (own.source.map_or(status, |(_, own)| own).mode, status.inode);

        let is_on_host = root.lower.last() == Some(&root.path);
        if top != root.path || is_on_host && self.needs_snapshot(&root, bottom, &status)? {
            self.copy(&view, &root.path, &copy, false)?;
            root.lower = vec![copy];
        } else if let Some(scratch) = parents_scratch
            && (status.mode != root.mode || !scratch.top.names()?.is_empty())
        {
            self.copy(&LayerStack::partial(&top, &[scratch]), &root.path, &copy, true)?;
            root.lower.insert(0, copy);
        }
        Ok(root)
    }

    fn needs_snapshot(&self, root: &Root, folder: &Folder, status: &Status) -> io::Result<bool> {
        let is_staged = root.purpose != Purpose::Read;
        let is_asked = self.site.snapshot && (is_staged || root.path == self.site.policy.workspace);
        if is_asked || root.is_private || has_mounts_beneath(&root.path) {
            return Ok(true);
        }
        if UNSTACKABLE.contains(&(fstatfs(folder)?.f_type as u32)) {
            return Ok(true);
        }
        // An overlay cannot copy up what another user or group owns, nor sit above its own scratch.
        let is_foreign = |status: &Status| status.owner != (geteuid().as_raw(), getegid().as_raw());
        Ok(is_staged
            && (self.site.store.starts_with(&root.path)
                || is_foreign(status)
                || folder.status(".git".as_ref())?.as_ref().is_some_and(is_foreign)))
    }

    fn copy(
        &mut self,
        view: &LayerStack,
        top: &Path,
        target: &Path,
        keeps_marks: bool,
    ) -> io::Result<()> {
        let is_covered = |path: &Path| self.paths.iter().any(|root| root != top && root == path);
        let wants = |path: &Path, _: &_| {
            !self.site.policy.hide.covers(path)
                && path != self.site.store
                && !path.parent().is_some_and(is_covered)
        };
        if !keeps_marks {
            Copier { keeps_marks, wants: &wants, room: self.room }.copy(view, top, None)?;
        }
        std::fs::create_dir_all(target)?;
        let mut copier = Copier { keeps_marks, wants: &wants, room: self.room };
        copier.copy(view, top, Some(&Folder::open(target)?))?;
        self.room = copier.room;
        Ok(())
    }

    fn explain(&self, path: &Path, cause: io::Error) -> Error {
        let path = path.display();
        if cause.kind() == io::ErrorKind::QuotaExceeded && cause.raw_os_error().is_none() {
            let limit = Limit::Disk.describe(self.site.policy.limits.disk_bytes);
            return Error::bad_input(
                format!("the run needs a private copy of `{path}`, which does not fit in {limit}"),
                "raise `--disk`, leave large folders out with `--hide`, or work in a subfolder",
            );
        }
        Error::new(subjail_base::ErrorKind::Failed, format!("cannot stage `{path}`: {cause}")).hint(
            format!("check that it is readable and that `{}` has room", self.site.store.display()),
        )
    }
}
