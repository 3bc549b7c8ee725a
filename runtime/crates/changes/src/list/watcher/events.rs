//! Turns the kernel's events into the folders that must be listed again.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use subjail_base::threads::lock;

use crate::folder::Folder;
use crate::list::walk::Stale;

/// Closing a file tells of the writes that were made to it through a mapping.
const CHANGES: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE)
    .union(WatchFlags::MODIFY)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CLOSE_WRITE);

pub(super) struct Events {
    inotify: OwnedFd,
    /// The folder of each watch. `None` once a folder could not be watched.
    folders: Mutex<Option<HashMap<i32, PathBuf>>>,
    max_watches: usize,
}

impl Events {
    pub fn new() -> io::Result<Self> {
        let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")?;
        Ok(Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            folders: Some(HashMap::new()).into(),
            // The user's editor needs some too.
            max_watches: limit.trim().parse::<usize>().map_err(io::Error::other)? / 3,
        })
    }

    pub fn watch(&self, folder: &Folder, path: &Path) {
        let by_descriptor = format!("/proc/self/fd/{}", folder.as_fd().as_raw_fd());
        let mut all = lock(&self.folders);
        let Some(folders) = &mut *all else { return };
        match inotify::add_watch(&self.inotify, by_descriptor, CHANGES) {
            Ok(watch) if folders.len() < self.max_watches => {
                drop(folders.insert(watch, path.into()))
            }
            _ => *all = None,
        }
    }

    /// Whether every folder that `watch` was given is watched.
    pub fn is_complete(&self) -> bool {
        lock(&self.folders).is_some()
    }

    /// Adds what has happened since the last call to `stale`.
    pub fn read(&self, stale: &mut Stale) -> io::Result<()> {
        let mut buffer = [MaybeUninit::uninit(); 32 << 10];
        let (mut reader, mut all) =
            (inotify::Reader::new(&self.inotify, &mut buffer), lock(&self.folders));
        let Some(folders) = &mut *all else { return Ok(()) };
        // A writer that never rests must not keep this from ending. Events from before the call
        // are all among those that wait now.
        let mut waiting = rustix::io::ioctl_fionread(&self.inotify)?;
        while waiting > 0 || !reader.is_buffer_empty() {
            let event = match reader.next() {
                Err(rustix::io::Errno::AGAIN) => break,
                event => event?,
            };
            let name = OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes());
            waiting = waiting.saturating_sub(16 + name.len() as u64);
            match (event.events(), folders.get(&event.wd())) {
                (what, _) if what.intersects(ReadFlags::QUEUE_OVERFLOW | ReadFlags::UNMOUNT) => {
                    stale.add_tree(Path::new(""));
                }
                (what, _) if what.contains(ReadFlags::IGNORED) => drop(folders.remove(&event.wd())),
                (what, Some(folder)) => note(stale, folder, name, what),
                (_, None) => {}
            }
        }
        Ok(())
    }
}

impl AsFd for Events {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

fn note(stale: &mut Stale, folder: &Path, name: &OsStr, what: ReadFlags) {
    let is_replaced = what.intersects(
        ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO,
    );
    let is_git = folder.iter().any(|name| name == ".git");
    stale.add_folder(folder);
    stale.has_new_index |= is_git && name == "index";
    if name == ".gitignore" || name == ".git" && is_replaced {
        stale.add_tree(folder);
    } else if is_git && (name == "exclude" || name == "config") {
        stale.add_tree(Path::new(""));
    } else if what.contains(ReadFlags::ISDIR) && is_replaced {
        stale.add_tree(&folder.join(name));
    }
}
