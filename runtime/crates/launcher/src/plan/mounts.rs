//! Collects a root's steps in any order, and applies what is hidden to each of them.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use subjail_policy::PathSet;
use subjail_shim::{Access, Grant, Mask, Overlay, Place, Step};

#[derive(Default)]
pub(super) struct Mounts {
    /// Left out of every overlay, and covered everywhere else.
    hidden: PathSet,
    /// Files that an overlay shows with other content.
    redacted: Vec<(PathBuf, Vec<u8>)>,
    /// The folders in which the jail sees the host's entries, so that nothing is created there.
    pub mirrored: PathSet,
    steps: Vec<Step>,
    pub grants: Vec<(OsString, Grant)>,
    pub descriptors: Vec<OwnedFd>,
    /// Keeps the foundation's names in the staging tmpfs apart from the plan's.
    staging_prefix: &'static str,
    staging_names: usize,
}

impl Mounts {
    pub fn new(hidden: PathSet, redacted: Vec<(PathBuf, Vec<u8>)>) -> Self {
        Self { hidden, redacted, ..Self::default() }
    }

    pub fn for_foundation() -> Self {
        Self { staging_prefix: "system", ..Self::default() }
    }

    pub fn add(&mut self, step: Step) {
        self.steps.push(step);
    }

    pub fn grant(&mut self, path: impl AsRef<Path>, grant: Grant) {
        if !self.hidden.covers(path.as_ref()) {
            self.grants.push((path.as_ref().into(), grant));
        }
    }

    pub fn new_staging_place(&mut self) -> Place {
        self.staging_names += 1;
        Place::staging_tmpfs(format!("{}{}", self.staging_prefix, self.staging_names))
    }

    pub fn link(&mut self, at: &Path, target: impl Into<OsString>) {
        self.add(Step::Link { at: Place::jail(at), target: target.into() });
    }

    pub fn bind(&mut self, from: Place, to: &Path, access: Access) {
        self.mirrored.insert(to.to_owned());
        self.add(Step::Bind { from, to: Place::jail(to), access });
    }

    /// A regular file, read-only, or the content that stands in for it.
    pub fn show_file(&mut self, from: Place, at: &Path) {
        match self.redacted.iter().find(|(path, _)| path == at) {
            Some((_, content)) => {
                self.add(Step::File { at: Place::jail(at), content: content.clone() })
            }
            None => self.bind(from, at, Access::ReadOnly),
        }
    }

    pub fn hide(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.hidden.extend(paths);
    }

    /// Overlays that are added from now on show `path` with this content.
    pub fn redact(&mut self, path: &Path, content: Vec<u8>) {
        self.redacted.push((path.to_owned(), content));
    }

    pub fn cover(&mut self, path: &Path) {
        self.add(Step::Cover(Place::jail(path)));
    }

    pub fn attach(&mut self, tree: OwnedFd, to: Place) {
        self.add(Step::Attach { tree: self.descriptors.len(), to });
        self.descriptors.push(tree);
    }

    /// An overlay whose layers stand for the host's folder `of`.
    pub fn overlay(
        &mut self,
        of: &Path,
        lower: Vec<Place>,
        scratch: Option<(Place, Place)>,
        to: Place,
    ) {
        let gone = self.hidden.beneath(of).filter(|path| *path != of).map(|path| (path, None));
        let visible = self.redacted.iter().filter(|(path, _)| !self.hidden.covers(path));
        let replaced = visible.map(|(path, content)| (path.as_path(), Some(content.clone())));
        let mask = |(path, content): (&Path, _)| {
            Some(Mask { path: path.strip_prefix(of).ok()?.into(), content })
        };
        let masks = gone.chain(replaced).filter_map(mask).collect();
        if let Place::Jail(at) = &to {
            self.mirrored.insert(at.into());
        }
        self.add(Step::Overlay(Overlay { lower, scratch, masks, to }));
    }

    pub fn replace_system_file(&mut self, path: &Path, content: Vec<u8>) {
        let from = self.new_staging_place();
        self.add(Step::File { at: from.clone(), content });
        self.add(Step::Shadow { from, at: Place::jail(path) });
    }

    /// An empty, writable folder of the jail's own, even inside one that it mirrors.
    pub fn private_folder(&mut self, path: &Path) {
        let at =
            if self.mirrored.covers(path) { self.new_staging_place() } else { Place::jail(path) };
        self.add(Step::Folder { at: at.clone(), mode: 0o700 });
        if matches!(at, Place::StagingTmpfs(_)) {
            self.add(Step::Bind { from: at, to: Place::jail(path), access: Access::Unchanged });
        }
        self.grant(path, Grant::Everything);
    }

    /// The steps so far: those in the staging tmpfs first, and then each folder before what is in it.
    pub fn take_steps(&mut self) -> Vec<Step> {
        let mut steps = std::mem::take(&mut self.steps);
        steps.retain(|step| {
            matches!(step, Step::Cover(_))
                || !target(step).is_some_and(|path| self.hidden.covers(path))
        });
        steps.sort_by(|one, other| {
            target(one).map(Path::as_os_str).cmp(&target(other).map(Path::as_os_str))
        });
        steps
    }

    /// The last steps, which also cover what is hidden in any that were taken before.
    pub fn into_steps(mut self) -> Vec<Step> {
        let covers = self.hidden.iter().filter(|path| self.mirrored.covers(path));
        self.steps.extend(covers.map(|path| Step::Cover(Place::jail(path))));
        self.take_steps()
    }
}

/// The path in the jail that `step` makes. `None` for a step in the staging tmpfs.
fn target(step: &Step) -> Option<&Path> {
    let place = match step {
        Step::Folder { at, .. } | Step::File { at, .. } | Step::Link { at, .. } => at,
        Step::Bind { to, .. } | Step::Attach { to, .. } | Step::Proc { to, .. } => to,
        Step::Copy { at, .. } | Step::Shadow { at, .. } | Step::Cover(at) | Step::Terminals(at) => {
            at
        }
        Step::BindIfPresent { at, .. } => at,
        Step::Overlay(overlay) => &overlay.to,
    };
    matches!(place, Place::Jail(_)).then(|| place.path())
}
