//! Makes renaming a folder work on an overlay, which refuses it for folders of its lower layers.
//!
//! PID 1 hears of each rename. For such a folder it moves the content into a new one, which the
//! overlay does rename. This is a convenience and no guard: PID 1 has no privilege by then, and
//! acts through the same mounts as the command.

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, RenameFlags, Statx, StatxFlags};
use rustix::io::Errno;

#[cfg(target_arch = "x86_64")]
pub(crate) const CALLS: &[libc::c_long] =
    &[libc::SYS_renameat2, libc::SYS_renameat, libc::SYS_rename];
#[cfg(target_arch = "aarch64")]
pub(crate) const CALLS: &[libc::c_long] = &[libc::SYS_renameat2, libc::SYS_renameat];

/// Each level holds two descriptors. A deeper folder is left to fail as it would have.
pub const MAX_DEPTH: usize = 400;
pub const SPARE_PREFIX: &str = ".subjail-moving-";
const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Asked throughout the slow part, during which nothing has moved yet. False calls the rename off.
pub(crate) type GoesOn<'a> = &'a mut dyn FnMut() -> bool;

/// The folder that takes the content of the one called `name`. If the jail is killed meanwhile, the
/// launcher tells by this where the content belongs.
pub fn spare_name(name: &OsStr) -> OsString {
    let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    format!("{SPARE_PREFIX}{:x}", name.as_bytes().iter().fold(0xcbf2_9ce4_8422_2325, mix)).into()
}

/// Does the rename if it is of a folder on an overlay. On any error the kernel gets the call.
pub(crate) fn rename_folder(call: &libc::seccomp_notif, goes_on: GoesOn) -> io::Result<()> {
    let here = libc::AT_FDCWD as u64;
    let [a, b, c, d, e, _] = call.data.args;
    let (from, to, flags) = match call.data.nr.into() {
        libc::SYS_renameat2 => ((a, b), (c, d), RenameFlags::from_bits_retain(e as u32)),
        libc::SYS_renameat => ((a, b), (c, d), RenameFlags::empty()),
        _ => ((here, a), (here, b), RenameFlags::empty()),
    };
    let from = argument_path(call.pid, from)?;
    if !from.symlink_metadata()?.is_dir() {
        return Err(Errno::NOTDIR.into());
    }
    let (from, to) = (Entry::at(&from)?, Entry::at(&argument_path(call.pid, to)?)?);
    let mount = describe(&from.parent, OsStr::new(""))?.stx_mnt_id;
    let is_overlay = fs::fstatfs(&from.parent)?.f_type == libc::OVERLAYFS_SUPER_MAGIC;
    if !is_overlay || describe(&to.parent, OsStr::new(""))?.stx_mnt_id != mount {
        return Err(Errno::XDEV.into());
    }
    let rename = || fs::renameat_with(&from.parent, &from.name, &to.parent, &to.name, flags);
    match rename() {
        Err(Errno::XDEV) => from.make_movable(mount, goes_on)?,
        renamed => return Ok(renamed?),
    }
    if flags.contains(RenameFlags::EXCHANGE) {
        to.make_movable(mount, goes_on)?;
    }
    Ok(rename()?)
}

/// The path that a process means by a folder descriptor and the address of a string.
fn argument_path(pid: u32, (folder, address): (u64, u64)) -> io::Result<PathBuf> {
    let mut bytes = [0; libc::PATH_MAX as usize];
    let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
    let process = nix::unistd::Pid::from_raw(pid.cast_signed());
    let length = process_vm_readv(process, &mut [IoSliceMut::new(&mut bytes)], &remote)?;
    let text = std::ffi::CStr::from_bytes_until_nul(&bytes[..length]).map_err(io::Error::other)?;
    let path = Path::new(OsStr::from_bytes(text.to_bytes()));
    // These mean something else to PID 1 than to the caller.
    if path.starts_with("/proc") || path.starts_with("/dev/fd") || path.as_os_str().is_empty() {
        return Err(Errno::INVAL.into());
    }
    let start = match folder as i32 {
        libc::AT_FDCWD => format!("/proc/{pid}/cwd"),
        number => format!("/proc/{pid}/fd/{number}"),
    };
    Ok(Path::new(&start).join(path))
}

struct Entry {
    parent: OwnedFd,
    name: OsString,
}

impl Entry {
    fn at(path: &Path) -> io::Result<Self> {
        let last =
            path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/').find(|part| !part.is_empty());
        match (path.parent(), path.components().next_back()) {
            (Some(parent), Some(Component::Normal(name))) if last != Some(b".") => {
                let parent = fs::open(parent, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
                Ok(Self { parent, name: name.to_owned() })
            }
            _ => Err(Errno::INVAL.into()),
        }
    }

    /// Replaces the folder with an equal one that lives wholly in the upper layer.
    fn make_movable(&self, mount: u64, goes_on: GoesOn) -> io::Result<()> {
        // Whatever can fail for want of space or ownership fails here, before anything has moved.
        copy_up(self.parent.as_fd(), &self.name, mount, MAX_DEPTH, goes_on)?;
        let spare = spare_name(&self.name);
        move_entry(self.parent.as_fd(), &self.name, self.parent.as_fd(), &spare)?;
        Ok(fs::renameat(&self.parent, &spare, &self.parent, &self.name)?)
    }
}

fn copy_up(
    parent: BorrowedFd,
    name: &OsStr,
    mount: u64,
    depth_left: usize,
    goes_on: GoesOn,
) -> io::Result<()> {
    let entry = describe(parent, name)?;
    if entry.stx_mnt_id != mount || depth_left == 0 {
        return Err(Errno::XDEV.into());
    }
    restore_times(parent, name, &entry)?;
    if !goes_on() {
        return Err(Errno::INTR.into());
    }
    if FileType::from_raw_mode(entry.stx_mode.into()).is_dir() {
        let (folder, names) = unlock_and_list(parent, name, &entry)?;
        let copied = names.iter().try_for_each(|name| {
            copy_up(
                folder.as_fd(),
                OsStr::from_bytes(name.to_bytes()),
                mount,
                depth_left - 1,
                goes_on,
            )
        });
        fs::fchmod(&folder, Mode::from_raw_mode(entry.stx_mode.into()))?;
        copied?;
    }
    Ok(())
}

fn move_entry(
    parent: BorrowedFd,
    name: &OsStr,
    new_parent: BorrowedFd,
    new_name: &OsStr,
) -> io::Result<()> {
    match fs::renameat_with(parent, name, new_parent, new_name, RenameFlags::NOREPLACE) {
        // A folder that its owner may not write cannot change parents either.
        Err(Errno::XDEV | Errno::ACCESS) => {}
        moved => return Ok(moved?),
    }
    let entry = describe(parent, name)?;
    let (old, names) = unlock_and_list(parent, name, &entry)?;
    fs::mkdirat(new_parent, new_name, Mode::RWXU)?;
    let new = fs::openat(new_parent, new_name, FOLDER, Mode::empty())?;
    for name in names.iter().map(|name| OsStr::from_bytes(name.to_bytes())) {
        move_entry(old.as_fd(), name, new.as_fd(), name)?;
    }
    fs::fchmod(&new, Mode::from_raw_mode(entry.stx_mode.into()))?;
    restore_times(new_parent, new_name, &entry)?;
    Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

fn unlock_and_list(
    parent: BorrowedFd,
    name: &OsStr,
    entry: &Statx,
) -> io::Result<(OwnedFd, Vec<CString>)> {
    let mode = Mode::from_raw_mode(entry.stx_mode.into());
    if FileType::from_raw_mode(entry.stx_mode.into()).is_dir() && !mode.contains(Mode::RWXU) {
        fs::chmodat(parent, name, mode | Mode::RWXU, AtFlags::empty())?;
    }
    let folder = fs::openat(parent, name, FOLDER, Mode::empty())?;
    let names =
        fs::Dir::read_from(&folder)?.map(|entry| entry.map(|entry| entry.file_name().to_owned()));
    let mut names = names.collect::<Result<Vec<_>, _>>()?;
    names.retain(|name| ![c".", c".."].contains(&name.as_c_str()));
    Ok((folder, names))
}

fn describe(parent: impl AsFd, name: &OsStr) -> io::Result<Statx> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
    Ok(fs::statx(parent, name, flags, StatxFlags::BASIC_STATS | StatxFlags::MNT_ID)?)
}

/// Setting an entry's times, even to what they are, makes the overlay copy it up.
fn restore_times(parent: BorrowedFd, name: &OsStr, entry: &Statx) -> io::Result<()> {
    let time = |time: fs::StatxTimestamp| fs::Timespec {
        tv_sec: time.tv_sec,
        tv_nsec: time.tv_nsec.into(),
    };
    let times = fs::Timestamps {
        last_access: time(entry.stx_atime),
        last_modification: time(entry.stx_mtime),
    };
    Ok(fs::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
