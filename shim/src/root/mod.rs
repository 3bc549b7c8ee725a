//! Builds the jail's root from a plan's steps, and moves into it.

mod others_view;
mod overlay;
mod places;

pub use others_view::as_seen_by_others;

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};

use crate::error::During;
use crate::{Access, Place, SetupError, Stage, Step, sys};
use places::{Kind, Places, Tree};

/// The staging tmpfs covers a folder that every host has and no plan needs. It is detached with the
/// host's root, and lives on only through its binds.
const STAGING_TMPFS: &str = "/proc/sys";
const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV);

pub(crate) struct Root {
    places: Places,
    /// The caller's, put back for the command.
    umask: Mode,
    steps_taken: usize,
}

impl Root {
    pub fn empty() -> Result<Self, SetupError> {
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount::mount_change("/", private).during(Stage::Namespaces, "make the mounts private")?;
        let umask = rustix::process::umask(Mode::empty());
        // From here, a descriptor's number is a path to it, which `by_descriptor` relies on.
        rustix::process::chdir("/proc/self/fd").during(Stage::Proc, "enter /proc")?;
        let places = mount_staging_tmpfs().during(Stage::Mounts, "mount the jail's tmpfs")?;
        Ok(Self { places, umask, steps_taken: 0 })
    }

    pub fn resize(&self, bytes: u64) -> Result<(), SetupError> {
        mount::mount_remount(STAGING_TMPFS, INERT, format!("size={bytes}").as_str())
            .during(Stage::Mounts, "size the jail's tmpfs")
    }

    pub fn build(&mut self, steps: &[Step], passed: &[OwnedFd]) -> Result<(), SetupError> {
        steps.iter().try_for_each(|step| {
            self.steps_taken += 1;
            self.perform(step, passed).map_err(|cause| {
                let (stage, verb, place) = describe(step);
                SetupError::new(stage, format!("{verb} `{}`", place.path().display()), cause)
            })
        })
    }

    /// Makes the root this namespace's `/`, and returns it.
    pub fn enter(self) -> Result<OwnedFd, SetupError> {
        rustix::process::umask(self.umask);
        pivot(&self.places.jail.top).during(Stage::Mounts, "enter the jail's root")?;
        Ok(self.places.jail.top)
    }

    fn perform(&mut self, step: &Step, passed: &[OwnedFd]) -> io::Result<()> {
        let places = &mut self.places;
        match step {
            Step::Folder { at, mode } => places.create(at, &Kind::Folder(*mode)).map(drop),
            Step::File { at, content } => places.create(at, &Kind::File(content, 0o644)).map(drop),
            Step::Copy { from, at } => {
                let content = std::fs::read(by_descriptor(&places.open(from)?))?;
                places.create(at, &Kind::File(&content, 0o644)).map(drop)
            }
            Step::Link { at, target } => places.create(at, &Kind::Link(target)).map(drop),
            Step::Bind { from, to, access } => {
                let tree = clone_tree(&places.open(from)?, *access)?;
                attach(places, &tree, to)
            }
            Step::BindIfPresent { from, at } => match (places.find(from)?, places.find(at)?) {
                (Some(source), Some(found)) if is_folder(&source)? && is_folder(&found)? => {
                    bind_over(&source, &found, Access::Unchanged)
                }
                _ => Ok(()),
            },
            Step::Attach { tree, to } => {
                attach(places, passed.get(*tree).ok_or(io::ErrorKind::InvalidInput)?, to)
            }
            Step::Overlay(wanted) => overlay::mount(places, wanted, self.steps_taken),
            Step::Shadow { from, at } => places
                .find(at)?
                .map_or(Ok(()), |found| bind_over(&places.open(from)?, &found, Access::ReadOnly)),
            Step::Cover(at) => places.find(at)?.map_or(Ok(()), |found| cover(places, &found)),
            Step::Proc { to, access } => {
                let read_only = if *access == Access::ReadOnly {
                    MountFlags::RDONLY
                } else {
                    MountFlags::empty()
                };
                mount_fresh(places, "proc", to, INERT | MountFlags::NOEXEC | read_only, "")
            }
            Step::Terminals(to) => mount_fresh(
                places,
                "devpts",
                to,
                MountFlags::NOSUID,
                "ptmxmode=0666,mode=0620,max=256",
            ),
        }
    }
}

fn attach(places: &mut Places, tree: &OwnedFd, to: &Place) -> io::Result<()> {
    let (parent, name) = places.create(to, &Kind::empty(is_folder(tree)?, 0o755))?;
    Ok(mount::move_mount(tree, "", parent, name, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

fn bind_over(source: &OwnedFd, found: &OwnedFd, access: Access) -> io::Result<()> {
    let both = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(clone_tree(source, access)?, "", found, "", both)?)
}

fn cover(places: &mut Places, found: &OwnedFd) -> io::Result<()> {
    let is_folder = is_folder(found)?;
    let blank = Place::staging_tmpfs(if is_folder { "blank-folder" } else { "blank-file" });
    bind_over(&places.open_or_create(&blank, &Kind::empty(is_folder, 0))?, found, Access::ReadOnly)
}

fn mount_staging_tmpfs() -> io::Result<Places> {
    let open = |path: &str| {
        fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map(Tree::new)
    };
    let jail = format!("{STAGING_TMPFS}/root");
    mount::mount("tmpfs", STAGING_TMPFS, "tmpfs", INERT, c"mode=0700")?;
    fs::mkdir(&jail, Mode::from_raw_mode(0o755))?;
    mount::mount_bind(&jail, &jail)?;
    Ok(Places { host: open("/")?, staging_tmpfs: open(STAGING_TMPFS)?, jail: open(&jail)? })
}

fn clone_tree(source: &OwnedFd, access: Access) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = mount::open_tree(source, "", flags)?;
    let attributes = match access {
        Access::ReadOnly => MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
        Access::Device => MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID,
        Access::Unchanged => return Ok(tree),
    };
    sys::set_mount_attributes(tree.as_fd(), attributes, None)?;
    Ok(tree)
}

fn mount_fresh(
    places: &mut Places,
    kind: &str,
    to: &Place,
    flags: MountFlags,
    options: &str,
) -> io::Result<()> {
    let target = places.open_or_create(to, &Kind::Folder(0o755))?;
    Ok(mount::mount(kind, by_descriptor(&target), kind, flags, CString::new(options)?.as_c_str())?)
}

/// A path for `mount` that has no `,` or `:`, and that no symlink can divert.
fn by_descriptor(descriptor: &OwnedFd) -> String {
    descriptor.as_raw_fd().to_string()
}

fn is_folder(descriptor: &OwnedFd) -> io::Result<bool> {
    Ok(FileType::from_raw_mode(fs::fstat(descriptor)?.st_mode).is_dir())
}

/// Stacks the host's root on the new one and detaches it, which needs no folder to park it in.
fn pivot(root: &OwnedFd) -> io::Result<()> {
    rustix::process::fchdir(root)?;
    rustix::process::pivot_root(".", ".")?;
    Ok(mount::unmount(".", mount::UnmountFlags::DETACH)?)
}

fn describe(step: &Step) -> (Stage, &'static str, &Place) {
    match step {
        Step::Folder { at, .. }
        | Step::File { at, .. }
        | Step::Copy { at, .. }
        | Step::Link { at, .. } => (Stage::Mounts, "create", at),
        Step::Bind { to, .. } | Step::Attach { to, .. } | Step::Terminals(to) => {
            (Stage::Mounts, "mount", to)
        }
        Step::Overlay(overlay) => {
            (Stage::Overlay, "mount an overlay on", overlay.lower.last().unwrap_or(&overlay.to))
        }
        Step::Shadow { at, .. } | Step::BindIfPresent { at, .. } => {
            (Stage::Mounts, "mount over", at)
        }
        Step::Cover(at) => (Stage::Mounts, "hide", at),
        Step::Proc { to, .. } => (Stage::Proc, "mount a fresh", to),
    }
}
