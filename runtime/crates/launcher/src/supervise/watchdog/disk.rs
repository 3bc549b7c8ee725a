//! The disk that a run takes up. Adding it up walks its folders, so that has a thread of its own.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::Instant;

use subjail_changes::Staging;
use subjail_policy::{Limit, PathSet};

use super::pace::Pace;
use super::walk::Walk;
use super::{Probes, processes};
use crate::store::LiveRun;
use crate::supervise::inbox::{Ending, Message};
use crate::supervise::relay::Meter;

/// A walk gives up after this many entries, and one more for each millisecond that the run has
/// lasted. It goes on to the end if the free space has shrunk by enough to break the limit.
const SHORT_WALK: u64 = 1000;
/// The same for the last walk of a run whose limit is below half the free space. Such a limit is
/// no default, so it is worth more effort.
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

pub(in crate::supervise) struct DiskMonitor {
    disk_use: Arc<DiskUse>,
    /// The thread has it while it walks.
    pace: Option<Pace<1>>,
    walker: Option<JoinHandle<Pace<1>>>,
    started_at: Instant,
}

struct DiskUse {
    probes: Arc<Probes>,
    folders: Folders,
    meter: Arc<Meter>,
    has_run_ended: AtomicBool,
}

impl DiskMonitor {
    pub fn new(probes: Arc<Probes>, folders: Folders, meter: Arc<Meter>) -> Self {
        let pace = Some(Pace::starting_at([u64::MAX - probes.free_disk]));
        let disk_use = DiskUse { probes, folders, meter, has_run_ended: false.into() };
        Self { disk_use: Arc::new(disk_use), pace, walker: None, started_at: Instant::now() }
    }

    /// Starts a walk if one is due. Returns how many bytes the run has left at least.
    pub(super) fn tick(&mut self) -> u64 {
        if let Some(walker) = self.walker.take_if(|walker| walker.is_finished()) {
            self.pace = Some(walker.join().unwrap_or_default());
        }
        let (gauge, headroom) = self.disk_use.gauge();
        let [rise] = self.pace.as_ref().map_or([0], |pace| pace.rises(gauge));
        if let Some(mut pace) = self.pace.take_if(|pace| pace.is_due(gauge, headroom)) {
            let disk_use = self.disk_use.clone();
            let most = match pace.is_alarmed(gauge, headroom) {
                true => u64::MAX,
                false => SHORT_WALK + self.started_at.elapsed().as_millis() as u64,
            };
            let walk = move || {
                let gives_up_at = |entries| entries > most || disk_use.has_run_ended.load(Relaxed);
                pace.measure(gauge, || disk_use.measure(&gives_up_at, true).map(|bytes| [bytes]));
                pace
            };
            self.walker = std::thread::Builder::new().spawn(walk).ok();
            self.pace = self.walker.is_none().then(Pace::default);
        }
        headroom[0].saturating_sub(rise)
    }

    pub(super) fn conclude(&mut self) {
        let disk_use = &self.disk_use;
        disk_use.has_run_ended.store(true, Relaxed);
        self.walker.take().map(JoinHandle::join);
        let (gauge, headroom) = disk_use.gauge();
        let limit = disk_use.probes.node.limits.disk_bytes.unwrap_or(u64::MAX);
        let at_first = u64::MAX - disk_use.probes.free_disk;
        let is_alarmed = gauge[0].saturating_sub(at_first) > limit
            || self.pace.as_mut().is_some_and(|pace| pace.is_alarmed(gauge, headroom));
        let is_chosen = limit < disk_use.probes.free_disk / 2;
        let most = if is_chosen { LAST_WALK_IF_CHOSEN } else { SHORT_WALK };
        disk_use.measure(&|entries| !is_alarmed && entries > most, is_alarmed || is_chosen);
    }
}

impl DiskUse {
    /// A gauge that rises as the file system fills, and how far it may.
    fn gauge(&self) -> ([u64; 1], [u64; 1]) {
        let free = Probes::free_disk(&self.folders.store);
        let headroom = self.probes.node.headroom(Limit::Disk);
        ([u64::MAX - free], [headroom.min(free.saturating_sub(HOSTS_RESERVE))])
    }

    /// Records the run's use, ends it if that is too much, and returns it if the walk was whole.
    fn measure(&self, gives_up_at: &dyn Fn(u64) -> bool, enters_unreadable: bool) -> Option<u64> {
        let Probes { jail, proc, .. } = &*self.probes;
        let node = &self.probes.node;
        let mut folders: PathSet = node.charged_folders();
        folders.extend(&self.folders.own);
        let most = node.limits.disk_bytes.unwrap_or(u64::MAX);
        let mut walk = Walk::new(most, gives_up_at, enters_unreadable);
        folders.iter().for_each(|folder| walk.add(folder));
        let tmpfs = rustix::fs::fstat(&jail.root).map_or(0, |root| root.st_dev);
        let has_processes = !self.has_run_ended.load(Relaxed);
        let open = if has_processes { processes::unlinked_files(proc, tmpfs).on_disk } else { 0 };
        let bytes = walk.bytes.saturating_add(open + self.meter.to_files.load(Relaxed));
        let is_whole = walk.is_whole();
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
