//! An open folder. Nothing beneath it is reached through a symlink, or refused for its mode.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, ResolveFlags, StatxFlags};
use rustix::io::Errno;

/// The mode bits that a change carries.
const PERMISSIONS: u32 = 0o1777;
const OPAQUE: &str = "user.overlay.opaque";
const PATH_MAX: usize = 4096;

pub struct Folder(OwnedFd);

/// What `statx` says of an entry. Times are nanoseconds since the epoch.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    pub kind: FileType,
    pub is_whiteout: bool,
    pub mode: u32,
    pub size: u64,
    pub inode: u64,
    pub links: u32,
    pub owner: (u32, u32),
    pub modified: i128,
    pub changed: i128,
    pub born: Option<i128>,
}

impl Status {
    pub fn of(open: impl AsFd) -> io::Result<Self> {
        Ok(Self::at(open.as_fd(), OsStr::new(""))?)
    }

    fn at(folder: BorrowedFd, name: &OsStr) -> rustix::io::Result<Self> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH | AtFlags::NO_AUTOMOUNT;
        let raw = fs::statx(folder, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let time = |time: fs::StatxTimestamp| {
            i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec)
        };
        let kind = FileType::from_raw_mode(raw.stx_mode.into());
        let device = (raw.stx_rdev_major, raw.stx_rdev_minor);
        Ok(Self {
            kind,
            is_whiteout: kind == FileType::CharacterDevice && device == (0, 0),
            mode: u32::from(raw.stx_mode) & PERMISSIONS,
            size: raw.stx_size,
            inode: raw.stx_ino,
            links: raw.stx_nlink,
            owner: (raw.stx_uid, raw.stx_gid),
            modified: time(raw.stx_mtime),
            changed: time(raw.stx_ctime),
            born: (raw.stx_mask & StatxFlags::BTIME.bits() != 0).then(|| time(raw.stx_btime)),
        })
    }

    /// Whether `later` describes the same file, not written since.
    pub fn still_holds(&self, later: &Self) -> bool {
        // Renaming one hard link moves the change time of the others.
        let changed = |status: &Self| (self.links == 1).then_some(status.changed);
        let stamp = |it: &Self| (it.inode, it.size, it.mode, it.modified, changed(it));
        stamp(self) == stamp(later)
    }
}

impl From<OwnedFd> for Folder {
    fn from(open: OwnedFd) -> Self {
        Self(open)
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Folder {
    /// Opens an absolute, resolved path.
    pub fn open(path: &Path) -> io::Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        owning(|| fs::openat2(fs::CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS))
            .map(Self)
    }

    /// Opens a relative path of any length.
    fn beneath(&self, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
        if path.as_os_str().len() >= PATH_MAX {
            let mut rest = path.iter();
            let first: PathBuf = rest.by_ref().take(PATH_MAX / 256 - 1).collect();
            if first.as_os_str().len() < PATH_MAX {
                return self.folder(&first)?.beneath(rest.as_path(), flags);
            }
        }
        let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
        let mode = if flags.contains(OFlags::CREATE) { Mode::from(0o600) } else { Mode::empty() };
        let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        owning(|| fs::openat2(self, path, flags | OFlags::CLOEXEC, mode, resolve))
    }

    pub fn folder(&self, path: impl AsRef<Path>) -> io::Result<Self> {
        self.beneath(path.as_ref(), OFlags::DIRECTORY).map(Self)
    }

    /// Opens for reading. A FIFO that took the file's place does not block.
    pub fn file(&self, path: impl AsRef<Path>) -> io::Result<File> {
        self.beneath(path.as_ref(), OFlags::NONBLOCK | OFlags::NOCTTY).map(File::from)
    }

    pub fn status(&self, name: &OsStr) -> io::Result<Option<Status>> {
        if_present(owning(|| Status::at(self.as_fd(), name)))
    }

    pub fn link_target(&self, name: &OsStr) -> io::Result<OsString> {
        let target = owning(|| fs::readlinkat(self, name, Vec::new()))?;
        Ok(OsString::from_vec(target.into_bytes()))
    }

    pub fn names(&self) -> io::Result<Vec<OsString>> {
        fs::seek(self, fs::SeekFrom::Start(0))?;
        let mut buffer = Vec::with_capacity(32 << 10);
        let mut entries = fs::RawDir::new(self, buffer.spare_capacity_mut());
        let mut names = Vec::new();
        while let Some(entry) = entries.next() {
            match entry?.file_name().to_bytes() {
                b"." | b".." => {}
                name => names.push(OsStr::from_bytes(name).to_owned()),
            }
        }
        Ok(names)
    }

    /// Whether, as part of an overlay's layer, it hides the layers below.
    pub fn is_opaque(&self) -> io::Result<bool> {
        Ok(attribute(self, OPAQUE)? == Some(b'y'))
    }

    pub fn make_opaque(&self) -> io::Result<()> {
        owning(|| fs::fsetxattr(self, OPAQUE, b"y", fs::XattrFlags::empty()))
    }

    pub fn make_whiteout(&self, name: &OsStr) -> io::Result<()> {
        owning(|| fs::mknodat(self, name, FileType::CharacterDevice, Mode::empty(), 0))
    }

    pub fn make_file(&self, name: impl AsRef<Path>) -> io::Result<File> {
        self.beneath(name.as_ref(), OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL).map(File::from)
    }

    /// The new folder is private until its mode is set.
    pub fn make_folder(&self, name: &OsStr) -> io::Result<()> {
        owning(|| fs::mkdirat(self, name, Mode::RWXU))
    }

    pub fn make_link(&self, name: &OsStr, target: &OsStr) -> io::Result<()> {
        owning(|| fs::symlinkat(target, self, name))
    }

    /// Gives `source`'s file `from` a second name here.
    pub fn hard_link(&self, name: &OsStr, source: &Self, from: &OsStr) -> io::Result<()> {
        owning(|| fs::linkat(source, from, self, name, AtFlags::empty()))
    }

    /// Sets the permission bits, and keeps a set-group-id bit that the folder has.
    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        let kept = fs::fstat(self)?.st_mode & Mode::SGID.bits();
        Ok(fs::fchmod(self, Mode::from(mode | kept))?)
    }

    /// Moves an entry to a name that is free.
    pub fn rename(&self, name: &OsStr, target: &Self, to: &OsStr) -> io::Result<()> {
        owning(|| match fs::renameat_with(self, name, target, to, RenameFlags::NOREPLACE) {
            // NFS and some FUSE file systems take no flags; the kernel has found the name free.
            Err(Errno::INVAL) => fs::renameat(self, name, target, to),
            renamed => renamed,
        })
    }

    pub fn remove_file(&self, name: &OsStr) -> io::Result<()> {
        owning(|| fs::unlinkat(self, name, AtFlags::empty()))
    }

    pub fn remove_folder(&self, name: &OsStr) -> io::Result<()> {
        owning(|| fs::unlinkat(self, name, AtFlags::REMOVEDIR))
    }
}

/// The first byte of an overlay's mark on `open`, or zero if the mark is empty.
pub(super) fn attribute(open: impl AsFd, name: &str) -> io::Result<Option<u8>> {
    owning(|| {
        let mut value = [0; 256];
        match fs::fgetxattr(&open, name, &mut value[..]) {
            Ok(_) => Ok(Some(value[0])),
            Err(Errno::NODATA | Errno::NOTSUP) => Ok(None),
            Err(error) => Err(error),
        }
    })
}

/// Makes a system call, and again with the owner's full rights if a mode stood in its way.
fn owning<T>(call: impl Fn() -> rustix::io::Result<T>) -> io::Result<T> {
    Ok(match call() {
        Err(Errno::ACCESS) => subjail_shim::as_owner(call).unwrap_or(Err(Errno::ACCESS)),
        result => result,
    }?)
}

/// `None` if the path is missing, or leads through a file or a symlink.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result.as_ref().err().and_then(Errno::from_io_error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        _ => result.map(Some),
    }
}

/// Takes it for a success if the name exists already.
pub(crate) fn unless_taken(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|it| if it.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(it) })
}

/// Opens `path` beneath `top`, and makes the folders on the way that are missing.
pub(crate) fn make_folders(top: &Folder, path: &Path) -> io::Result<Folder> {
    if let Some(existing) = if_present(top.folder(path))? {
        return Ok(existing);
    }
    path.iter().try_fold(top.folder("")?, |folder, name| {
        if folder.status(name)?.is_none() {
            folder.make_folder(name)?;
        }
        folder.folder(name)
    })
}

/// Adds the path to an error's text.
pub fn at(path: &Path) -> impl FnOnce(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("`{}`: {error}", path.display()))
}

/// A path's folder and its name there.
pub(super) fn split(path: &Path) -> (&Path, &OsStr) {
    (path.parent().unwrap_or(path), path.file_name().unwrap_or_default())
}

/// An absolute path without its `.` and `..`.
pub(super) fn normalize(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut normal, component| {
        match component {
            Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
        normal
    })
}
