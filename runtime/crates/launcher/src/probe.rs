//! Looks at the host's files for one launch, which asks about hundreds of paths, many of them twice.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir, lstat, open, stat, statat};

/// A folder's entries, in the order of their names.
pub type Listing = Rc<[(OsString, FileType)]>;

/// Asks the kernel once about each path, and not at all if a listing or a missing folder tells.
#[derive(Default)]
pub struct Probe {
    /// Folders in which so many names are looked for that listing them is cheaper.
    crowded: Vec<PathBuf>,
    /// `None` for a folder that cannot be listed.
    listings: RefCell<BTreeMap<OsString, Option<Listing>>>,
    kinds: RefCell<BTreeMap<OsString, Option<FileType>>>,
}

impl Probe {
    /// Takes `folder` and those above it for folders, and for no symlinks.
    pub fn trust(&mut self, folder: &Path) {
        let known = folder.ancestors().map(|above| (above.into(), Some(FileType::Directory)));
        self.kinds.get_mut().extend(known);
    }

    pub fn expect_many_names_in(&mut self, folders: impl IntoIterator<Item = PathBuf>) {
        self.crowded.extend(folders);
    }

    /// Empty if `folder` cannot be listed.
    pub fn list(&self, folder: &Path) -> Listing {
        self.try_list(folder).unwrap_or_default()
    }

    /// The names in `folder` that `wants`, given each name and its kind.
    pub fn names(&self, folder: &Path, wants: impl Fn(&OsStr, FileType) -> bool) -> Vec<OsString> {
        let entries = self.list(folder);
        let wanted = entries.iter().filter(|(name, kind)| wants(name, *kind));
        wanted.map(|(name, _)| name.clone()).collect()
    }

    fn try_list(&self, folder: &Path) -> Option<Listing> {
        let mut listings = self.listings.borrow_mut();
        if let Some(known) = listings.get(folder.as_os_str()) {
            return known.clone();
        }
        let listing = read(folder, |_, _| true).map(|mut entries| {
            entries.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
            Listing::from(entries)
        });
        listings.insert(folder.into(), listing.clone());
        listing
    }

    /// What is at the absolute `path`, with no last symlink followed.
    pub fn kind(&self, path: &Path) -> Option<FileType> {
        if let Some(known) = self.kinds.borrow().get(path.as_os_str()) {
            return *known;
        }
        let bytes = path.as_os_str().as_bytes();
        let slash = memchr::memrchr(b'/', bytes)?;
        let (folder, name) = (OsStr::from_bytes(&bytes[..slash]), &bytes[slash + 1..]);
        if slash > 0 && !matches!(name, b"" | b"." | b"..") {
            self.kind(folder.as_ref())?;
            let is_crowded = self.crowded.iter().any(|crowded| crowded.as_os_str() == folder);
            let listing = match is_crowded {
                true => self.try_list(folder.as_ref()),
                false => self.listings.borrow().get(folder).cloned().flatten(),
            };
            if let Some(entries) = listing {
                let found = entries.binary_search_by(|(listed, _)| listed.as_bytes().cmp(name));
                return found.ok().map(|index| entries[index].1);
            }
        }
        let kind = lstat(path).ok().map(|status| FileType::from_raw_mode(status.st_mode));
        self.kinds.borrow_mut().insert(path.into(), kind);
        kind
    }

    /// What `path` leads to.
    pub fn target_kind(&self, path: &Path) -> Option<FileType> {
        match self.kind(path)? {
            FileType::Symlink => Some(FileType::from_raw_mode(stat(path).ok()?.st_mode)),
            kind => Some(kind),
        }
    }

    pub fn exists(&self, path: &Path) -> bool {
        self.target_kind(path).is_some()
    }

    pub fn is_folder(&self, path: &Path) -> bool {
        self.target_kind(path) == Some(FileType::Directory)
    }
}

/// The names in `folder` that `wants`, given each name and its kind. Empty if it cannot be listed.
pub fn names_in(folder: &Path, wants: impl Fn(&OsStr, FileType) -> bool) -> Vec<OsString> {
    read(folder, wants).into_iter().flatten().map(|(name, _)| name).collect()
}

fn read(
    folder: &Path,
    wants: impl Fn(&OsStr, FileType) -> bool,
) -> Option<Vec<(OsString, FileType)>> {
    let folder = open(folder, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    entries_of(folder.as_fd(), wants).ok()
}

/// The names in the open `folder` that `wants`, with their kinds.
pub fn entries_of(
    folder: BorrowedFd,
    wants: impl Fn(&OsStr, FileType) -> bool,
) -> io::Result<Vec<(OsString, FileType)>> {
    let (mut found, mut buffer) = (Vec::new(), [MaybeUninit::uninit(); 8192]);
    let mut entries = RawDir::new(folder, &mut buffer);
    while let Some(entry) = entries.next().transpose()? {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let kind = match entry.file_type() {
            // Some file systems leave the kind out of a listing.
            FileType::Unknown => statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(FileType::Unknown, |status| FileType::from_raw_mode(status.st_mode)),
            kind => kind,
        };
        if name != "." && name != ".." && wants(name, kind) {
            found.push((name.to_owned(), kind));
        }
    }
    Ok(found)
}
