//! Runs on disk: ids, locks, reports and clean-up. `docs/store.md` describes the layout.

mod budget;
mod catalog;
mod checkpoint;
mod ending;
mod history;
mod index;
mod journal;
mod live;
mod lock;
mod names;
mod place;
mod record;
mod run;
mod space;
mod sweep;
mod tasks;
mod trash;

pub use catalog::Catalog;
pub use checkpoint::Checkpoint;
pub use journal::{Journal, NewRef, Undo};
pub use live::LiveRun;
pub(crate) use live::open_log;
pub(crate) use lock::tell_of_wait;
pub use lock::{Claim, Lock, Patience, on_wait};
pub use place::is_in_memory;
pub use run::{Applied, Listing, Run};
pub use sweep::Freed;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use subjail_base::error::Context;
use subjail_base::{Error, ErrorKind, Result};

/// How long `gc` keeps undo data, sessions and runs with nothing to apply, by default.
pub const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 60 * 60);

const FORMAT: u32 = 2;
const FOLDERS: [&str; 5] = ["applies", "live", "names", "runs", "trash"];
const ID_DIGITS: usize = 12;
/// How the name of a file starts that is renamed once it is whole.
const DRAFT: &str = "draft-";

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
}

impl Store {
    /// Opens the store, making it if need be, and rolls back the applies that a crash cut short.
    pub fn open(root: &Path) -> Result<Self> {
        let mut format = [0; 16];
        match File::open(root.join("format")).and_then(|mut file| file.read(&mut format)) {
            Ok(length) => check_format(root, &format[..length])?,
            Err(_) => {
                if let Some(substitute) = initialize(root)? {
                    return Self::open(&substitute);
                }
            }
        }
        let store = Self { root: root.canonicalize().cannot("open the store")? };
        store.recover();
        Ok(store)
    }

    /// The store's folder, with symlinks resolved.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Holds a folder for each agent session. `gc` goes by its time, and spares one that is locked or
    /// whose `record.json` lists a pending run under `runs`.
    pub fn sessions(&self) -> PathBuf {
        self.root.join("sessions")
    }

    pub fn run_folder(&self, id: &str) -> PathBuf {
        self.root.join("runs").join(id)
    }

    pub fn apply_folder(&self, id: &str) -> PathBuf {
        self.root.join("applies").join(id)
    }

    fn history_path(&self) -> PathBuf {
        self.root.join("history")
    }

    fn draft(&self) -> io::Result<tempfile::NamedTempFile> {
        tempfile::Builder::new().prefix(DRAFT).tempfile_in(&self.root)
    }

    fn live_file(&self, id: &str) -> PathBuf {
        self.root.join("live").join(id)
    }

    /// The names in one of the store's own folders that are ids.
    fn ids_in(&self, folder: &str) -> impl Iterator<Item = String> + use<> {
        let entries = fs::read_dir(self.root.join(folder)).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|it| is_id(it))
    }
}

pub fn new_id() -> String {
    let mut bytes = fastrand::u64(..).to_le_bytes();
    // The generator's own seed is only the time and the thread, which processes can share.
    let _ = rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::INSECURE);
    format!("{:0ID_DIGITS$x}", u64::from_le_bytes(bytes) >> 16)
}

fn is_id(text: &str) -> bool {
    text.len() == ID_DIGITS && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

pub fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// FNV-1a. Unlike the standard library's hash, it is the same in every build.
fn stable_hash(parts: &[&[u8]]) -> u64 {
    let bytes = parts.iter().flat_map(|part| part.iter().chain(&[0xff]));
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

fn is_older(path: &Path, age: Duration) -> bool {
    let modified = path.symlink_metadata().and_then(|status| status.modified());
    modified.is_ok_and(|time| time.elapsed().unwrap_or_default() >= age)
}

/// Whether the machine has restarted since `time_ms`.
fn predates_boot(time_ms: u64) -> bool {
    let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    time_ms < now_ms().saturating_sub((uptime.tv_sec as u64 + 1) * 1000)
}

fn check_format(root: &Path, text: &[u8]) -> Result<()> {
    let found = String::from_utf8_lossy(text.trim_ascii());
    match found.parse() {
        Ok(FORMAT) => return Ok(()),
        Ok(1) => return upgrade(root).cannot_with(|| format!("upgrade `{}`", root.display())),
        _ => {}
    }
    let age =
        if found.parse().is_ok_and(|it: u32| it > FORMAT) { "the newer" } else { "the unknown" };
    let cause = format!(
        "the store `{}` has {age} format version `{found}`; this subjail reads versions 1 to {FORMAT}",
        root.display()
    );
    Err(Error::new(ErrorKind::Unsupported, cause)
        .hint("upgrade subjail, or set `SUBJAIL_HOME` to another folder"))
}

/// Version 2 only adds to version 1, so the upgrade is one digit, which no crash can tear and which
/// needs no room. It keeps out older programs, which would miss the new locks and bases.
fn upgrade(root: &Path) -> io::Result<()> {
    // An apply of version 1 holds this lock.
    let folder = File::open(root)?;
    if folder.try_lock_shared().is_err() {
        tell_of_wait("an older subjail, which is applying changes");
        folder.lock_shared()?;
    }
    let mut format = File::options().write(true).open(root.join("format"))?;
    write!(format, "{FORMAT}")?;
    format.sync_data()
}

/// Makes a store in `root`, or returns the folder to use in its place.
fn initialize(root: &Path) -> Result<Option<PathBuf>> {
    let unusable = |cause: &io::Error| {
        let message = format!("cannot keep runs in `{}`: {cause}", root.display());
        Error::new(ErrorKind::Unsupported, message).with_errno(cause.raw_os_error()).hint(
            "set `SUBJAIL_HOME` to a new folder on a local file system such as ext4, XFS or Btrfs; \
             in a container, add `--volume /var/tmp`",
        )
    };
    DirBuilder::new().recursive(true).mode(0o700).create(root).map_err(|it| unusable(&it))?;
    let is_ours = |name: &str| FOLDERS.contains(&name) || name.starts_with("format");
    let mut entries = fs::read_dir(root).map_err(|it| unusable(&it))?.flatten();
    // Another command may be making the store too, and be further on.
    if entries.any(|it| !is_ours(&it.file_name().to_string_lossy()))
        && !root.join("format").exists()
    {
        return Err(unusable(&io::Error::other("it holds other files")));
    }
    if place::can_hold_scratch(root).map_err(|it| unusable(&it))? {
        return lay_out(root).map(|()| None).map_err(|it| unusable(&it));
    }
    log::debug!("`{}` cannot hold an overlay's upper layer", root.display());
    let cause =
        "neither its file system nor a temporary folder's can hold an overlay's upper layer";
    place::substitute(root).map(Some).ok_or_else(|| unusable(&io::Error::other(cause)))
}

fn lay_out(root: &Path) -> io::Result<()> {
    fs::set_permissions(root, fs::Permissions::from_mode(0o700))?;
    FOLDERS.iter().try_for_each(|folder| fs::create_dir_all(root.join(folder)))?;
    let mut format = tempfile::Builder::new().prefix("format").tempfile_in(root)?;
    writeln!(format, "{FORMAT}")?;
    format.as_file().sync_all()?;
    format.persist(root.join("format"))?;
    Ok(())
}
