//! Opens and creates the paths of a plan. No symlink is ever followed, because a child may have
//! made any that lies in an overlay.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::{Component, Path};

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::Place;

pub(super) struct Places {
    pub host: Tree,
    pub staging_tmpfs: Tree,
    pub jail: Tree,
}

pub(super) struct Tree {
    pub top: OwnedFd,
    /// The folders down to where the last entry was made. Steps come sorted, so most are reused.
    open_folders: Vec<(OsString, OwnedFd)>,
}

pub(super) enum Kind<'a> {
    Folder(u32),
    File(&'a [u8], u32),
    Link(&'a OsStr),
    /// Tells an overlay that a lower entry of this name is not there.
    Whiteout,
}

impl Kind<'_> {
    pub fn empty(is_folder: bool, mode: u32) -> Self {
        if is_folder { Self::Folder(mode) } else { Self::File(&[], mode) }
    }
}

impl Places {
    /// A symlink at the very end is opened as itself.
    pub fn open(&mut self, place: &Place) -> io::Result<OwnedFd> {
        Ok(open_beneath(&self.tree(place).top, place.path())?)
    }

    /// `None` if nothing is there, or only by way of a symlink.
    pub fn find(&mut self, place: &Place) -> io::Result<Option<OwnedFd>> {
        let tree = self.tree(place);
        // The caller mounts over what is found, which may be one of the open folders.
        tree.open_folders.clear();
        match open_beneath(&tree.top, place.path()) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    /// On the host, nothing is ever created.
    pub fn open_or_create(&mut self, place: &Place, kind: &Kind) -> io::Result<OwnedFd> {
        if matches!(place, Place::Host(_)) {
            return self.open(place);
        }
        let (parent, name) = self.create(place, kind)?;
        Ok(open_beneath(parent, name.as_ref())?)
    }

    pub fn create<'a>(
        &mut self,
        place: &'a Place,
        kind: &Kind,
    ) -> io::Result<(&OwnedFd, &'a OsStr)> {
        self.tree(place).create(place.path(), kind, |_| Ok(0o755))
    }

    fn tree(&mut self, place: &Place) -> &mut Tree {
        match place {
            Place::Host(_) => &mut self.host,
            Place::StagingTmpfs(_) => &mut self.staging_tmpfs,
            Place::Jail(_) => &mut self.jail,
        }
    }
}

impl Tree {
    pub fn new(top: OwnedFd) -> Self {
        Self { top, open_folders: Vec::new() }
    }

    /// Leaves alone whatever is at `path` already. Returns the folder that it is in, and its name.
    /// `mode_of` is asked about each folder above it, by depth.
    pub fn create<'a>(
        &mut self,
        path: &'a Path,
        kind: &Kind,
        mode_of: impl Fn(usize) -> io::Result<u32>,
    ) -> io::Result<(&OwnedFd, &'a OsStr)> {
        let mut folders = names(path);
        let name = folders.pop().ok_or(Errno::INVAL)?;
        let known =
            self.open_folders.iter().zip(&folders).take_while(|((open, _), name)| open == *name);
        self.open_folders.truncate(known.count());
        for (depth, &folder) in folders.iter().enumerate().skip(self.open_folders.len()) {
            make(self.innermost(), folder, &Kind::Folder(mode_of(depth + 1)?))?;
            self.open_folders
                .push((folder.into(), open_beneath(self.innermost(), folder.as_ref())?));
        }
        make(self.innermost(), name, kind)?;
        Ok((self.innermost(), name))
    }

    fn innermost(&self) -> &OwnedFd {
        self.open_folders.last().map_or(&self.top, |(_, folder)| folder)
    }
}

/// With no symlink followed, `..` only takes back the name before it.
fn names(path: &Path) -> Vec<&OsStr> {
    let mut names = Vec::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => names.push(name),
            Component::ParentDir => drop(names.pop()),
            _ => {}
        }
    }
    names
}

pub(super) fn open_beneath(top: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat2(top, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)
}

fn make(parent: &OwnedFd, name: &OsStr, kind: &Kind) -> io::Result<()> {
    let node = |kind, mode| fs::mknodat(parent, name, kind, Mode::from_raw_mode(mode), 0);
    let made = match kind {
        Kind::Folder(mode) => fs::mkdirat(parent, name, Mode::from_raw_mode(*mode)),
        Kind::Link(target) => fs::symlinkat(*target, parent, name),
        Kind::Whiteout => node(FileType::CharacterDevice, 0),
        Kind::File([], mode) => node(FileType::RegularFile, *mode),
        Kind::File(content, mode) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            match fs::openat(parent, name, flags, Mode::from_raw_mode(*mode)) {
                Ok(file) => return File::from(file).write_all(content),
                Err(error) => Err(error),
            }
        }
    };
    if made == Err(Errno::EXIST) { Ok(()) } else { Ok(made?) }
}
