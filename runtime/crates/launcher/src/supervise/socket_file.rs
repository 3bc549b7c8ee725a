//! Unix sockets in the store, by which one launcher reaches another.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use crate::store::Store;

/// The name of a listening socket. It is removed when this is dropped.
pub struct SocketFile(PathBuf);

impl SocketFile {
    pub fn bind(path: PathBuf) -> io::Result<(Self, UnixListener)> {
        path.parent().map(fs::create_dir_all).transpose()?;
        let listener = by_short_path(&path, |short| UnixListener::bind(short))?;
        Ok((Self(path), listener))
    }

    pub fn connect(path: &Path) -> io::Result<UnixStream> {
        by_short_path(path, |short| UnixStream::connect(short))
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

impl Store {
    /// Where the supervisor of a running jail listens.
    pub fn entrance(&self, id: &str) -> PathBuf {
        self.run_folder(id).join("entrance")
    }
}

/// A socket's address holds 107 bytes, and the store's path may be longer.
fn by_short_path<T>(path: &Path, call: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = File::open(folder)?;
    call(&Path::new("/proc/self/fd").join(folder.as_raw_fd().to_string()).join(name))
}
