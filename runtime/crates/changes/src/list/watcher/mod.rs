//! A process that keeps the list of one large workspace, so that launches need not walk it.
//!
//! It knows names and stat data, and no variable but those that locate git's settings. A launch
//! that gets no answer from it walks.

mod events;
mod server;

pub use server::main;

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use subjail_base::paths::by_short_path;
use subjail_shim::Channel;

use super::stamp::{Clock, hash, hash_bytes};
use super::tree::{Saved, Tree, TreeFile};
use super::{FileList, store_folder};
use crate::folder::{if_present, split};
use crate::ignore::VARIABLES;

/// The first argument of a watcher. A binary that sees it must call [`main`].
pub const ARGUMENT: &str = concat!("--watcher-", env!("CARGO_PKG_VERSION"));
/// Set to anything, it keeps launches from starting or asking a watcher.
const SWITCH: &str = "SUBJAIL_NO_WATCHER";
pub(crate) const SOCKET_EXTENSION: &str = "watcher";
/// About 2,000 entries, which take 2 ms to walk.
const MIN_LIST_BYTES: u64 = 64 << 10;
/// How long a launch waits for a watcher that is stopped or busy.
const PATIENCE: Duration = Duration::from_secs(1);

/// How a watcher is to find what has changed. It is the first byte of a request.
#[derive(Clone, Copy)]
pub(super) enum Look {
    AtEvents,
    AtEveryFile,
}

impl FileList {
    /// Starts `binary` as the watcher of this list's folder, if that is large and has none.
    pub fn keep_watched(&self, binary: &Path, store: &Path) {
        let is_local = || File::open(&self.top).is_ok_and(|top| Clock::of(top).is_local);
        // The kernel hears of no change that another machine makes.
        if self.lacks_watcher
            && self.tree.summary().list_bytes >= MIN_LIST_BYTES
            && is_on()
            && is_local()
            && let Err(error) = start(binary, &self.top, store)
        {
            log::debug!("`{}` gets no watcher: {error}", self.top.display());
        }
    }
}

/// `None` if `top` has no watcher. One that cannot tell answers with no tree.
pub(super) fn ask(top: &Path, store: &Path, look: Look) -> Option<Option<Tree>> {
    let socket = socket_path(top, store);
    if !is_on() || !socket.exists() {
        return None;
    }
    let answer = request(&socket, top, look);
    answer.inspect_err(|error| log::debug!("the watcher does not answer: {error}")).ok()
}

fn request(socket: &Path, top: &Path, look: Look) -> io::Result<Option<Tree>> {
    let channel = Channel::from(by_short_path(socket, connect)?);
    channel.socket().set_read_timeout(Some(PATIENCE))?;
    channel.send_bytes(&[&[look as u8][..], &identity(top)?.to_le_bytes()].concat(), &[])?;
    let (answer, mut files) = channel.receive_bytes(1024, 1)?;
    let saved: Option<Saved> = serde_json::from_slice(&answer)?;
    Ok(saved.zip(files.pop()).map(|(saved, file)| TreeFile::new(file.into()).open(saved)))
}

/// Fails where a plain `connect` would wait for a stopped watcher whose queue is full.
fn connect(socket: &Path) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let stream = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&stream, &SocketAddrUnix::new(socket)?)?;
    let stream = UnixStream::from(stream);
    stream.set_nonblocking(false).map(|()| stream)
}

/// A watcher that had the socket's name leaves when it loses it.
fn start(binary: &Path, top: &Path, store: &Path) -> io::Result<()> {
    let socket = socket_path(top, store);
    fs::create_dir_all(split(&socket).0)?;
    if_present(fs::remove_file(&socket))?;
    let listener = by_short_path(&socket, |short| UnixListener::bind(short))?;
    let variables = VARIABLES.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut watcher = Command::new(binary)
        .arg(ARGUMENT)
        .args([top, store])
        .env_clear()
        .envs(variables)
        .current_dir("/")
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    let reaper = subjail_base::threads::spawn_deaf(move || drop(watcher.wait()));
    reaper.map(drop).map_err(io::Error::other)
}

fn is_on() -> bool {
    std::env::var_os(SWITCH).is_none_or(|value| value.is_empty())
}

fn socket_path(top: &Path, store: &Path) -> PathBuf {
    store_folder(store, top).with_extension(SOCKET_EXTENSION)
}

/// All that a launch and a watcher must share for their lists to be the same.
fn identity(top: &Path) -> io::Result<u64> {
    let wanted = StatxFlags::INO | StatxFlags::MNT_ID | StatxFlags::BTIME;
    let folder = statx(CWD, top, AtFlags::empty(), wanted)?;
    let texts = VARIABLES.map(|name| std::env::var_os(name).unwrap_or_default());
    let texts = texts.iter().map(|it| it.as_bytes()).chain([ARGUMENT.as_bytes()]).map(hash_bytes);
    let group = rustix::process::getegid().as_raw().into();
    let born = folder.stx_btime.tv_nsec.into();
    Ok(hash(texts.chain([folder.stx_mnt_id, folder.stx_ino, born, group])))
}
