//! A layer of whiteouts that lets only chosen paths of a live folder show in a jail.
//!
//! An overlay cannot show `target/` from a lower layer without showing that layer's other names in
//! the same folder. So each of those gets a whiteout, and a thread adds one for each new name.
//! A folder with a whiteout needs no watching, as nothing beneath it can show.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use subjail_base::secrets;
use subjail_base::threads::{Worker, close_in_background, lock};

use crate::copy::unless_out_of_reach;
use crate::folder::{Folder, make_folders, split, unless_taken};

/// How often the folders are listed again where the kernel will not watch them.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

#[derive(Clone, PartialEq)]
pub(crate) struct Screen {
    /// The folder that others write to.
    live: PathBuf,
    /// The layer that lies on it.
    pub layer: PathBuf,
    /// Each folder that leads to a chosen path, and its names that need no whiteout.
    open: BTreeMap<PathBuf, HashSet<OsString>>,
}

impl Screen {
    /// `live` and `layer` stand for `top`, which holds each of the paths `shown`.
    pub fn new<'a>(
        top: &Path,
        live: &Path,
        layer: &Path,
        shown: impl Iterator<Item = &'a Path>,
    ) -> Self {
        let mut open: BTreeMap<PathBuf, HashSet<OsString>> = BTreeMap::new();
        for (folder, name) in shown.filter_map(|path| path.strip_prefix(top).ok()).map(split) {
            if !open.contains_key(folder) {
                folder.ancestors().for_each(|it| _ = open.entry(it.into()).or_default());
            }
            open.entry(folder.into()).or_default().insert(name.into());
        }
        Self { live: live.into(), layer: layer.into(), open }
    }

    /// Leaves more names without a whiteout: those that `names` gives for each open folder.
    pub fn spare(&mut self, names: impl Fn(&Path) -> Vec<OsString>) {
        self.open.iter_mut().for_each(|(folder, spared)| spared.extend(names(folder)));
    }

    /// Covers the usual names of secrets at the top before they exist. A child that keeps listing
    /// the folder could otherwise open a new one in the moment before the thread covers it.
    pub fn cover_ahead(&self) -> io::Result<()> {
        let names = ["secret file", "secret folder"].into_iter().flat_map(secrets::listed);
        let names = names.map(|name| name.trim_end_matches('/')).chain([".env.local"]);
        let (layer, shown) = (Folder::open(&self.layer)?, self.open.get(Path::new("")));
        let is_shown = |name: &&OsStr| {
            self.open.contains_key(Path::new(name)) || shown.is_some_and(|it| it.contains(*name))
        };
        let plain = names.filter(|name| name.starts_with('.') && !name.contains(['*', '/']));
        plain.map(OsStr::new).filter(|name| !is_shown(name)).try_for_each(|it| cover(&layer, it))
    }

    /// As `raise`. A user has few inotify instances, so the runs of a fan-out share one.
    pub fn raise_shared(self) -> io::Result<Arc<RaisedScreen>> {
        static RAISED: Mutex<Vec<(Screen, Weak<RaisedScreen>)>> = Mutex::new(Vec::new());
        let mut raised = lock(&RAISED);
        raised.retain(|(_, running)| running.strong_count() > 0);
        if let Some(running) =
            raised.iter().find_map(|it| (it.0 == self).then(|| it.1.upgrade()).flatten())
        {
            return Ok(running);
        }
        let running = Arc::new(self.clone().raise()?);
        raised.push((self, Arc::downgrade(&running)));
        Ok(running)
    }

    /// Covers the names that are there now, and those that appear until the result is dropped.
    pub fn raise(self) -> io::Result<RaisedScreen> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .inspect_err(|error| log::debug!("no inotify ({error}), so new names are polled for"));
        let layer = Folder::open(&self.layer)?;
        // A jail keeps to the layers that had a folder when it first looked there.
        self.open.keys().try_for_each(|folder| make_folders(&layer, folder).map(drop))?;
        let (must_poll, watched) = (events.is_err(), HashMap::new());
        let mut watcher = Watcher { screen: self, layer, events: events.ok(), watched, must_poll };
        watcher.sweep(Path::new(""))?;
        Worker::start(move |stopped| watcher.serve(stopped)).map_err(io::Error::other)
    }
}

pub(crate) type RaisedScreen = Worker;

struct Watcher {
    screen: Screen,
    layer: Folder,
    events: Option<OwnedFd>,
    watched: HashMap<i32, PathBuf>,
    must_poll: bool,
}

impl Watcher {
    fn serve(mut self, stopped: UnixStream) {
        loop {
            let sources =
                [stopped.as_fd()].into_iter().chain(self.events.as_ref().map(AsFd::as_fd));
            let mut polled: Vec<_> =
                sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
            let _ = poll(&mut polled, self.must_poll.then_some(&POLL_INTERVAL));
            if !polled[0].revents().is_empty() {
                return self.events.map_or((), close_in_background);
            }
            if let Err(error) = self.catch_up() {
                log::debug!("cannot hide a new name in `{}`: {error}", self.screen.live.display());
                self.must_poll = true;
            }
        }
    }

    fn catch_up(&mut self) -> io::Result<()> {
        let (mut buffer, mut added) = ([MaybeUninit::uninit(); 8192], Vec::new());
        let mut has_missed = std::mem::replace(&mut self.must_poll, self.events.is_none());
        if let Some(events) = &self.events {
            let mut reader = inotify::Reader::new(events, &mut buffer);
            while let Ok(event) = reader.next() {
                has_missed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                added.extend(
                    self.watched.get(&event.wd()).zip(name).map(|(it, name)| it.join(name)),
                );
                if reader.is_buffer_empty() {
                    break;
                }
            }
        }
        for path in added {
            let (folder, name) = split(&path);
            if self.screen.open.contains_key(&path) {
                self.sweep(&path)?;
            } else if self.screen.open.get(folder).is_some_and(|spared| !spared.contains(name)) {
                cover(&self.layer.folder(folder)?, name)?;
            }
        }
        if has_missed { self.sweep(Path::new("")) } else { Ok(()) }
    }

    /// Watches each open folder at or beneath `top`, and then covers what is in it.
    fn sweep(&mut self, top: &Path) -> io::Result<()> {
        let Some(live) = unless_out_of_reach(Folder::open(&self.screen.live))? else {
            return Ok(());
        };
        for (path, spared) in self.screen.open.iter().filter(|(path, _)| path.starts_with(top)) {
            let Some(folder) = unless_out_of_reach(live.folder(path))? else { continue };
            if let Some(events) = &self.events {
                let by_descriptor = format!("/proc/self/fd/{}", folder.as_fd().as_raw_fd());
                match inotify::add_watch(
                    events,
                    by_descriptor,
                    WatchFlags::CREATE | WatchFlags::MOVED_TO,
                ) {
                    Ok(watch) => drop(self.watched.insert(watch, path.clone())),
                    Err(_) => self.must_poll = true,
                }
            }
            let layer = self.layer.folder(path)?;
            let covered: HashSet<_> = layer.names()?.into_iter().collect();
            let names = unless_out_of_reach(folder.names())?.unwrap_or_default();
            let mut bare =
                names.iter().filter(|it| !spared.contains(*it) && !covered.contains(*it));
            bare.try_for_each(|name| cover(&layer, name))?;
        }
        Ok(())
    }
}

/// Another run's thread may have been quicker.
fn cover(layer: &Folder, name: &OsStr) -> io::Result<()> {
    unless_taken(layer.make_whiteout(name))
}
