//! Opens and creates the paths of a plan. No symlink is ever followed, because a child may have
//! made any that lies in an overlay.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

use crate::Place;

pub(super) struct Places {
    pub host: OwnedFd,
    pub backstage: OwnedFd,
    pub jail: OwnedFd,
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
    pub fn open(&self, place: &Place) -> io::Result<OwnedFd> {
        Ok(open_beneath(self.top(place), place.path())?)
    }

    /// `None` if nothing is there, or only by way of a symlink.
    pub fn find(&self, place: &Place) -> io::Result<Option<OwnedFd>> {
        match open_beneath(self.top(place), place.path()) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            opened => Ok(Some(opened?)),
        }
    }

    pub fn open_or_create(&self, place: &Place, kind: &Kind) -> io::Result<OwnedFd> {
        open_or_create(self.top(place), place.path(), kind)
    }

    /// Leaves alone whatever is there already. Returns the folder that it is in, and its name.
    pub fn create<'a>(&self, place: &'a Place, kind: &Kind) -> io::Result<(OwnedFd, &'a OsStr)> {
        create(self.top(place), place.path(), kind)
    }

    fn top(&self, place: &Place) -> &OwnedFd {
        match place {
            Place::Host(_) => &self.host,
            Place::Backstage(_) => &self.backstage,
            Place::Jail(_) => &self.jail,
        }
    }
}

pub(super) fn open_beneath(top: &OwnedFd, path: &Path) -> Result<OwnedFd, Errno> {
    let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat2(top, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)
}

fn open_or_create(top: &OwnedFd, path: &Path, kind: &Kind) -> io::Result<OwnedFd> {
    match open_beneath(top, path) {
        Err(Errno::NOENT) => drop(create(top, path, kind)?),
        opened => return Ok(opened?),
    }
    Ok(open_beneath(top, path)?)
}

pub(super) fn create<'a>(
    top: &OwnedFd,
    path: &'a Path,
    kind: &Kind,
) -> io::Result<(OwnedFd, &'a OsStr)> {
    let (above, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let parent = open_or_create(top, above, &Kind::Folder(0o755))?;
    match make(&parent, name, kind) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok((parent, name)),
    }
}

fn make(parent: &OwnedFd, name: &OsStr, kind: &Kind) -> io::Result<()> {
    match kind {
        Kind::Folder(mode) => fs::mkdirat(parent, name, Mode::from_raw_mode(*mode))?,
        Kind::Link(target) => fs::symlinkat(*target, parent, name)?,
        Kind::Whiteout => fs::mknodat(parent, name, FileType::CharacterDevice, Mode::empty(), 0)?,
        Kind::File(content, mode) => {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            File::from(fs::openat(parent, name, flags, Mode::from_raw_mode(*mode))?)
                .write_all(content)?;
        }
    }
    Ok(())
}
