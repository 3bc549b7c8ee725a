//! Whose each run and agent is, kept in the store so that it outlasts the server.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;
use std::{fs, io};

use procfs::process::Process;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sha1::{Digest, Sha1};
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::threads::lock;
use subjail_launcher::store::KEPT_FOR;
use subjail_policy::Policy;

const MAX_ID_BYTES: usize = 64;

/// A caller: one client program at work in one folder.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Owner(String);

impl Owner {
    pub fn new(client: &str, folder: &Path) -> Self {
        let digest = Sha1::digest([folder.as_os_str().as_bytes(), client.as_bytes()].join(&0));
        Self(digest.iter().map(|byte| format!("{byte:02x}")).collect())
    }
}

pub(super) trait Record: Serialize + DeserializeOwned {
    const FOLDER: &'static str;
}

#[derive(Serialize, Deserialize)]
pub(super) struct RunRecord {
    pub policy: Policy,
}

impl Record for RunRecord {
    const FOLDER: &'static str = "runs";
}

/// One run of a server. The start time tells it from a later process with the same id.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Instance {
    pid: i32,
    start_time: u64,
}

impl Instance {
    fn of(process: procfs::ProcResult<Process>) -> Option<Self> {
        let stat = process.ok()?.stat().ok().filter(|stat| stat.state != 'Z')?;
        Some(Self { pid: stat.pid, start_time: stat.starttime })
    }

    fn is_alive(self) -> bool {
        Self::of(Process::new(self.pid)) == Some(self)
    }
}

#[derive(Serialize, Deserialize)]
struct Saved<R> {
    server: Instance,
    record: R,
}

/// A file for each record, as `OWNER/KIND/ID`.
pub(super) struct Archive {
    folder: PathBuf,
    server: Instance,
    /// The records that a full store has not taken yet. Without them, a caller could not even name
    /// the runs to discard.
    unwritten: Mutex<HashMap<PathBuf, Vec<u8>>>,
}

impl Archive {
    pub fn new(folder: PathBuf) -> Result<Self> {
        let server =
            Instance::of(Process::myself()).ok_or("is it mounted?").cannot("read /proc")?;
        Ok(Self { folder, server, unwritten: Mutex::default() })
    }

    pub fn save<R: Record>(&self, owner: &Owner, id: &str, record: &R) -> Result<()> {
        let saved = serde_json::to_vec(&Saved { server: self.server, record });
        let saved = saved.cannot_with(|| format!("keep a record of `{id}`"))?;
        lock(&self.unwritten).insert(self.folder_of::<R>(owner).join(id), saved);
        self.flush();
        Ok(())
    }

    /// Writes the records for which there is room.
    pub fn flush(&self) {
        lock(&self.unwritten).retain(|path, saved| replace(path, saved).is_err());
    }

    /// `None` also while another server holds the record: that one's client is another caller.
    pub fn load<R: Record>(&self, owner: &Owner, id: &str) -> Option<R> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
        if id.len() > MAX_ID_BYTES || !id.bytes().all(is_plain) {
            return None;
        }
        let path = self.folder_of::<R>(owner).join(id);
        let unwritten = lock(&self.unwritten).get(&path).cloned();
        let bytes = unwritten.or_else(|| fs::read(path).ok())?;
        let Saved { server, record } = serde_json::from_slice(&bytes).ok()?;
        (server == self.server || !server.is_alive()).then_some(record)
    }

    /// The ids of an owner's records, the one saved last first.
    pub fn ids<R: Record>(&self, owner: &Owner) -> Vec<String> {
        let (folder, unwritten) = (self.folder_of::<R>(owner), lock(&self.unwritten));
        let written = files(&folder).filter(|(_, path)| !unwritten.contains_key(path));
        let latest = unwritten.keys().filter(|path| path.starts_with(&folder));
        let mut dated: Vec<_> =
            written.chain(latest.map(|it| (SystemTime::now(), it.clone()))).collect();
        dated.sort_unstable();
        let names = dated.into_iter().rev();
        names.filter_map(|(_, path)| Some(path.file_name()?.to_str()?.to_owned())).collect()
    }

    /// Removes every owner's records that are older than what `subjail gc` keeps.
    pub fn prune(&self) {
        let inside = |(_, folder): (_, PathBuf)| files(&folder);
        for (saved, path) in files(&self.folder).flat_map(inside).flat_map(inside) {
            if saved.elapsed().is_ok_and(|age| age > KEPT_FOR) {
                let _ = fs::remove_file(path);
            }
        }
    }

    fn folder_of<R: Record>(&self, owner: &Owner) -> PathBuf {
        self.folder.join(&owner.0).join(R::FOLDER)
    }
}

fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let draft = path.with_extension("new");
    path.parent().map(fs::create_dir_all).transpose()?;
    fs::write(&draft, content)?;
    fs::rename(draft, path)
}

/// The entries of `folder`, each with the time of its last change.
fn files(folder: &Path) -> impl Iterator<Item = (SystemTime, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
}
