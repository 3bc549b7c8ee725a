//! Unix sockets in the store, by which one launcher reaches another.

use std::fs;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use subjail_base::paths::by_short_path;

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
