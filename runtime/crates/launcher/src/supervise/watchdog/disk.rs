//! The disk that a run takes up. Adding it up walks its folders, so that has a thread of its own.

use std::collections::HashSet;
use std::ffi::CString;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Instant;

use rustix::fs::{self, AtFlags, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;
use subjail_changes::Staging;
use subjail_policy::{Limit, PathSet};

use super::pace::Pace;
use super::{Probes, processes};
use crate::store::LiveRun;
use crate::supervise::inbox::{Ending, Message};
use crate::supervise::relay::Meter;

/// The least that an entry counts for, so that empty files add up too.
const ENTRY_BYTES: u64 = 4096;
/// How many entries a walk looks at, unless the free space says that it matters. While the run goes,
/// it is one more for each millisecond so far.
const SHORT_WALK: u64 = 1000;
/// The same at the run's end, under a limit of less than half the free space: someone chose that.
const LAST_WALK_IF_CHOSEN: u64 = 20_000;
/// With less than this free, the run that took the rest is ended whatever its limit.
const HOSTS_RESERVE: u64 = 64 << 20;

/// Where a run writes.
pub(in crate::supervise) struct Folders {
    store: PathBuf,
    own: Vec<PathBuf>,
    /// Snapshots and the like, which the jail did not write.
    pub copies: Vec<PathBuf>,
}

impl Folders {
    pub fn of(run: &LiveRun, staging: &Staging, mut own: Vec<PathBuf>) -> Self {
        let (store, run) = (run.store().root().to_owned(), run.folder());
        own.extend(staging.roots.iter().filter_map(|root| Some(root.scratch.as_ref()?.0.clone())));
        own.push(run.join("private"));
        let layers = staging.roots.iter().flat_map(|root| &root.lower);
        Self {
            copies: layers.filter(|layer| layer.starts_with(run)).cloned().collect(),
            own,
            store,
        }
    }
}

pub(in crate::supervise) struct Disk {
    survey: Arc<Survey>,
    /// The thread has it while it walks.
    pace: Option<Pace<1>>,
    walker: Option<JoinHandle<Pace<1>>>,
    started_at: Instant,
}

struct Survey {
    probes: Arc<Probes>,
    folders: Folders,
    meter: Arc<Meter>,
    is_called_off: AtomicBool,
}

impl Disk {
    pub fn new(probes: Arc<Probes>, folders: Folders, meter: Arc<Meter>) -> Self {
        let pace = Some(Pace::starting_at([u64::MAX - probes.free_disk]));
        let survey = Survey { probes, folders, meter, is_called_off: false.into() };
        Self { survey: Arc::new(survey), pace, walker: None, started_at: Instant::now() }
    }

    /// Returns how many more bytes the run can be taken to have left.
    pub(super) fn tick(&mut self) -> u64 {
        if let Some(walker) = self.walker.take_if(|walker| walker.is_finished()) {
            self.pace = Some(walker.join().unwrap_or_default());
        }
        let (gauge, headroom) = self.survey.gauge();
        let [rise] = self.pace.as_ref().map_or([0], |pace| pace.rises(gauge));
        if let Some(mut pace) = self.pace.take_if(|pace| pace.is_due(gauge, headroom)) {
            let survey = self.survey.clone();
            let most = match pace.is_alarmed(gauge, headroom) {
                true => u64::MAX,
                false => SHORT_WALK + self.started_at.elapsed().as_millis() as u64,
            };
            let walk = move || {
                let gives_up_at = |entries| entries > most || survey.is_called_off.load(Relaxed);
                pace.measure(gauge, || survey.measure(&gives_up_at, true).map(|bytes| [bytes]));
                pace
            };
            self.walker = std::thread::Builder::new().spawn(walk).ok();
            self.pace = self.walker.is_none().then(Pace::default);
        }
        headroom[0].saturating_sub(rise)
    }

    pub(super) fn conclude(&mut self) {
        let survey = &self.survey;
        survey.is_called_off.store(true, Relaxed);
        self.walker.take().map(JoinHandle::join);
        let (gauge, headroom) = survey.gauge();
        let limit = survey.probes.node.limits.disk_bytes.unwrap_or(u64::MAX);
        let at_first = u64::MAX - survey.probes.free_disk;
        let is_alarmed = gauge[0].saturating_sub(at_first) > limit
            || self.pace.as_mut().is_some_and(|pace| pace.is_alarmed(gauge, headroom));
        let is_chosen = limit < survey.probes.free_disk / 2;
        let most = if is_chosen { LAST_WALK_IF_CHOSEN } else { SHORT_WALK };
        survey.measure(&|entries| !is_alarmed && entries > most, is_alarmed || is_chosen);
    }
}

impl Survey {
    /// A gauge that rises as the file system fills, and how far it may.
    fn gauge(&self) -> ([u64; 1], [u64; 1]) {
        let free = Probes::free_disk(&self.folders.store);
        let headroom = self.probes.node.headroom(Limit::Disk);
        ([u64::MAX - free], [headroom.min(free.saturating_sub(HOSTS_RESERVE))])
    }

    /// Records the run's use, ends it if that is too much, and returns it if the walk was whole.
    fn measure(&self, gives_up_at: &dyn Fn(u64) -> bool, insists: bool) -> Option<u64> {
        let Probes { jail, proc, .. } = &*self.probes;
        let node = &self.probes.node;
        let mut folders: PathSet = node.billed_folders();
        folders.extend(&self.folders.own);
        let most = node.limits.disk_bytes.unwrap_or(u64::MAX);
        let mut walk = Walk {
            bytes: 0,
            most,
            linked: HashSet::new(),
            entries: 0,
            gives_up_at,
            insists,
            has_given_up: false,
            has_skipped: false,
        };
        for path in folders.iter() {
            if let Some(folder) = walk.open_folder(fs::CWD, path) {
                walk.add_tree(folder);
            }
        }
        let tmpfs = fs::fstat(&jail.root).map_or(0, |root| root.st_dev);
        let has_processes = !self.is_called_off.load(Relaxed);
        let open = if has_processes { processes::nameless_files(proc, tmpfs).on_disk } else { 0 };
        let bytes = walk.bytes.saturating_add(open + self.meter.to_files.load(Relaxed));
        let is_whole = !walk.has_given_up && !walk.has_skipped;
        node.record(|own| {
            own.disk_bytes = if is_whole { bytes } else { bytes.max(own.disk_bytes) }
        });
        node.enforce();
        if bytes > 4 * HOSTS_RESERVE && Probes::free_disk(&self.folders.store) < HOSTS_RESERVE {
            node.inbox.send(Message::End(Ending::HostExhausted(Limit::Disk)));
        }
        is_whole.then_some(bytes)
    }
}

struct Walk<'a> {
    bytes: u64,
    /// There is no need to count on past this.
    most: u64,
    /// Files with several names, whose content counts once.
    linked: HashSet<u64>,
    entries: u64,
    gives_up_at: &'a dyn Fn(u64) -> bool,
    /// Whether to enter shut folders, which costs a process for each call. Every overlay has one.
    insists: bool,
    has_given_up: bool,
    has_skipped: bool,
}

impl Walk<'_> {
    /// Goes back up by `..`, so that a tree of any depth takes one descriptor.
    fn add_tree(&mut self, mut folder: OwnedFd) {
        let mut levels = vec![(inode(&folder), self.add_entries(&folder))];
        while let (false, Some((_, unvisited))) = (self.has_given_up, levels.last_mut()) {
            if let Some(name) = unvisited.pop() {
                if let Some(inner) = self.open_folder(&folder, &*name) {
                    folder = inner;
                    levels.push((inode(&folder), self.add_entries(&folder)));
                }
                continue;
            }
            levels.pop();
            let Some((expected, _)) = levels.last() else { return };
            match self.open_folder(&folder, "..").filter(|above| inode(above) == *expected) {
                Some(above) => folder = above,
                // The child has moved the folder meanwhile.
                None => {
                    self.has_skipped = true;
                    return;
                }
            }
        }
    }

    /// Returns the names of the folders among them.
    fn add_entries(&mut self, folder: &OwnedFd) -> Vec<CString> {
        let mut folders = Vec::new();
        let entries = folder.try_clone().ok().and_then(|folder| Dir::new(folder).ok());
        for entry in entries.into_iter().flatten().map_while(Result::ok) {
            let name = entry.file_name();
            self.entries += 1;
            if self.bytes > self.most || (self.gives_up_at)(self.entries) {
                self.has_given_up = true;
                break;
            }
            let stat = || self.attempt(|| fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW));
            let Some(entry) = (name != c"." && name != c"..").then(stat).flatten() else {
                continue;
            };
            if FileType::from_raw_mode(entry.st_mode).is_dir() {
                folders.push(name.to_owned());
            } else if entry.st_nlink > 1 && !self.linked.insert(entry.st_ino) {
                continue;
            }
            // A sparse file counts as it will once it is applied.
            let size = entry.st_size.unsigned_abs().max(entry.st_blocks.unsigned_abs() * 512);
            self.bytes = self.bytes.saturating_add(size.max(ENTRY_BYTES));
        }
        folders
    }

    fn open_folder(
        &self,
        above: impl AsFd,
        name: impl rustix::path::Arg + Copy,
    ) -> Option<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        self.attempt(|| fs::openat(&above, name, flags, Mode::empty()))
    }

    fn attempt<T>(&self, call: impl Fn() -> Result<T, Errno>) -> Option<T> {
        match call() {
            Err(Errno::ACCESS) if self.insists => subjail_shim::as_owner(call).ok()?.ok(),
            done => done.ok(),
        }
    }
}

fn inode(folder: &OwnedFd) -> Option<u64> {
    fs::fstat(folder).ok().map(|found| found.st_ino)
}
