//! Hides the secrets that appear on the host while a jail runs.
//!
//! A base has no new file. But a read-only command, a `--read` folder and an ignored folder show
//! the host's files as they are now, so a thread watches those and covers what admission would hide.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use subjail_base::error::Context;
use subjail_base::secrets::{is_package_folder, is_secret_folder};
use subjail_base::threads::{self, Worker, lock};
use subjail_base::{Error, Result};
use subjail_changes::list::Kind;
use subjail_policy::{PathSet, Patterns};
use subjail_shim::Jail;

use super::search::Search;
use super::secrets::Finder;
use super::walk::{Found, Pending, Visitor, Walk};
use crate::caller::{Caller, ParentJail};

/// The user's editor needs inotify watches too. Folders past this many are read again and again.
const MAX_WATCHES: usize = 4096;
const FOLDERS_AT_ONCE: usize = 64;
/// After reading folders, the thread rests this many times as long, so that it takes little CPU.
const REST_FACTOR: u32 = 20;
/// The same for folders that are read again, which goes on for as long as the run does.
const REPEAT_REST_FACTOR: u32 = 100;
/// The commonest new secrets. The jail's overlay remembers a name that it has found missing, so
/// looking these up ahead leaves no moment in which they could be read.
const LOOKED_UP: [&str; 2] = [".env", ".env.local"];
/// The shortest time between two readings of a folder that has no watch.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Dropping it ends the watch.
pub struct Watch {
    _thread: Worker,
}

impl Watch {
    /// `None` if nothing that the jail sees could change. `fail` ends the run.
    pub fn start(
        caller: &Caller,
        (jail, process): (&Arc<ParentJail>, &Arc<Jail>),
        fail: impl FnOnce(Error) + Send + 'static,
    ) -> Result<Option<Self>> {
        let live = jail.layout.roots.iter().flat_map(|root| root.live_paths()).collect::<PathSet>();
        let live = live.intersection(&jail.policy.readable());
        let hides = jail.layout.secrets.named.is_some() || !jail.policy.patterns.hide.is_empty();
        if !hides || live.is_empty() {
            return Ok(None);
        }
        let host = Caller { host: caller.host.clone(), parent: None };
        let (jail, process) = (jail.clone(), process.clone());
        let _thread = Worker::start(move |stopped| {
            let events =
                inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).inspect_err(|error| {
                    log::debug!("no inotify ({error}), so secrets are polled for")
                });
            let (folders, unseen) = Default::default();
            let mut watcher =
                Watcher { host, jail, process, live, events: events.ok(), folders, unseen };
            watcher.serve(&stopped).unwrap_or_else(fail);
            watcher.events.into_iter().for_each(threads::close_in_background);
        })?;
        Ok(Some(Self { _thread }))
    }
}

struct Watcher {
    host: Caller,
    jail: Arc<ParentJail>,
    process: Arc<Jail>,
    live: PathSet,
    events: Option<OwnedFd>,
    folders: Folders,
    /// Secrets that the jail cannot find yet, because its kernel remembers that they were missing.
    unseen: Vec<PathBuf>,
}

#[derive(Default)]
struct Folders {
    watched: HashMap<i32, Pending>,
    /// Those that are still to be read, the shallowest first.
    unread: VecDeque<Pending>,
    /// Those with no watch, which go back to `unread`.
    polled: Vec<Pending>,
    known: HashSet<PathBuf>,
}

impl Watcher {
    fn serve(&mut self, stopped: &UnixStream) -> Result<()> {
        self.begin();
        let (mut next_reading, mut rest_factor) = (Instant::now(), REST_FACTOR);
        loop {
            let (started, written) = (Instant::now(), self.take_events());
            let is_due = started >= next_reading;
            let found = self.search(written, is_due);
            self.cover(found)?;
            let Folders { unread, polled, .. } = &mut self.folders;
            if is_due {
                let least = if unread.is_empty() { POLL_INTERVAL } else { Duration::ZERO };
                next_reading = Instant::now() + least.max(started.elapsed() * rest_factor);
            }
            if unread.is_empty() {
                unread.extend(polled.drain(..));
                rest_factor = if unread.is_empty() { REST_FACTOR } else { REPEAT_REST_FACTOR };
            }
            let rest = next_reading.saturating_duration_since(Instant::now());
            let has_work = !unread.is_empty() || !self.unseen.is_empty();
            let timeout = Timespec::try_from(rest).ok().filter(|_| has_work);
            let sources = [stopped.as_fd()].into_iter().chain(self.events.iter().map(AsFd::as_fd));
            let mut sources: Vec<_> =
                sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
            let _ = poll(&mut sources, timeout.as_ref());
            if !sources[0].revents().is_empty() {
                return Ok(());
            }
        }
    }

    fn begin(&mut self) {
        let (policy, folders) = (&self.jail.policy, &mut self.folders);
        folders.known.clear();
        folders.polled.clear();
        for path in self.live.iter().filter(|it| !policy.hide.covers(it) && it.is_dir()) {
            let inner = || path.ancestors().take_while(|it| !policy.workspace.starts_with(it));
            let (is_secret, is_uninteresting) =
                (inner().any(is_secret_folder), inner().any(is_package_folder));
            let path = path.to_owned();
            folders.unread.push_back(Pending {
                path,
                is_secret,
                is_uninteresting,
                is_ignored: false,
            });
        }
    }

    /// Each path that was written, with its folder.
    fn take_events(&mut self) -> Vec<(Pending, PathBuf)> {
        let (mut buffer, mut written) = ([MaybeUninit::uninit(); 8192], Vec::new());
        let Some(events) = &self.events else { return written };
        let (mut reader, mut has_missed) = (inotify::Reader::new(events, &mut buffer), false);
        while let Ok(event) = reader.next() {
            has_missed |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            if event.events().contains(ReadFlags::IGNORED) {
                self.folders.watched.remove(&event.wd());
            }
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            let folder = self.folders.watched.get(&event.wd()).zip(name);
            written.extend(folder.map(|(folder, name)| (folder.clone(), folder.path.join(name))));
            if reader.is_buffer_empty() {
                break;
            }
        }
        if has_missed {
            self.begin();
        }
        written
    }

    /// What must be hidden among the `written` paths, and in the next folders if `reads_on`.
    fn search(&mut self, written: Vec<(Pending, PathBuf)>, reads_on: bool) -> PathSet {
        let (caller, policy, layout) = (&self.host, &self.jail.policy, &self.jail.layout);
        let patterns = Patterns { hide: policy.patterns.hide.clone(), ..Patterns::default() };
        let mut search = Search::new(caller, policy, patterns, layout.secrets.named.is_some());
        let walk = Walk { caller, workspace: &policy.workspace };
        let inside = Caller { host: caller.host.clone(), parent: Some(self.jail.clone()) };
        let mut wanted = if reads_on { FOLDERS_AT_ONCE } else { 0 };
        for (folder, path) in written {
            let kind = match path.symlink_metadata() {
                Ok(status) if status.is_dir() => Kind::Folder,
                Ok(status) if status.is_symlink() => Kind::Link,
                Ok(_) => Kind::File,
                Err(_) => continue,
            };
            // Nothing says yet whether git ignores a new file, so it gets the closer look.
            let in_secret_folder = folder.is_secret;
            let found = Found { path: &path, kind, is_ignored: true, in_secret_folder };
            if path.ends_with(".git/config") {
                search.found.checkouts.extend(folder.path.parent().map(Path::to_owned));
            }
            search.found.checkouts.extend(checkout_of_reflogs(&folder.path).map(Path::to_owned));
            if search.visit(&found) && kind == Kind::Folder {
                // A folder that is made again, or moved here, is new whatever its name.
                self.folders.known.retain(|it| !it.starts_with(&path));
                self.folders.unread.push_front(walk.enter(&folder, &path));
                wanted = FOLDERS_AT_ONCE;
            }
        }
        for _ in 0..wanted {
            let Some(folder) = self.folders.unread.pop_front() else { break };
            let has_reflogs = checkout_of_reflogs(&folder.path).is_some();
            if !folder.is_uninteresting || has_reflogs || search.needs(&folder.path) {
                self.folders.watch(self.events.as_ref(), &folder);
                if has_reflogs && folder.path.ends_with("reftable") {
                    // Git fails on an emptied table. Once looked up, these stay the jail's tables.
                    let tables = folder.path.read_dir().into_iter().flatten().flatten();
                    tables.for_each(|table| drop(inside.resolve(&table.path())));
                }
                for name in LOOKED_UP.iter().filter(|_| layout.secrets.named.is_some()) {
                    let _ = inside.resolve(&folder.path.join(name));
                }
                let mut inner = Vec::new();
                walk.read_one(&folder, &mut search, &mut inner);
                inner.retain(|it| self.folders.known.insert(it.path.clone()));
                self.folders.unread.extend(inner);
            }
        }

        let (mut matches, mut hidden) = (search.found, PathSet::default());
        matches.checkouts.dedup();
        let is_worth_it = !matches.suspects.is_empty() || !matches.checkouts.is_empty();
        if let Some(named) = layout.secrets.named.as_ref().filter(|_| is_worth_it) {
            let finder = Finder { caller, policy, named, files: None };
            let found = finder.find(&matches, layout.repository.as_ref(), &PathSet::default());
            let is_new = |path: &&PathBuf| layout.redacted.iter().all(|it| it.0 != **path);
            hidden.extend(found.redacted.keys().filter(is_new));
            hidden.extend(found.hidden.iter());
        }
        hidden.extend(matches.hidden);
        hidden
    }

    fn cover(&mut self, found: PathSet) -> Result<()> {
        let (policy, layout) = (&self.jail.policy, &self.jail.layout);
        // The jail may have written a file of that name itself.
        let is_jails_own = |path: &Path| {
            layout.roots.iter().any(|root| {
                let upper = root.scratch.as_ref().zip(path.strip_prefix(&root.path).ok());
                upper.is_some_and(|((upper, _), inner)| upper.join(inner).is_file())
            })
        };
        let mut added = Vec::new();
        for path in found.iter().filter(|it| self.live.covers(it) && !policy.hide.covers(it)) {
            let mut later = lock(&layout.secrets.later);
            if !later.covers(path) && !is_jails_own(path) {
                later.insert(path.to_owned());
                added.push(path.to_owned());
            }
        }
        for path in std::mem::take(&mut self.unseen).into_iter().chain(added.clone()) {
            if is_jails_own(&path) {
                continue;
            }
            match self.process.cover(self.jail.root.as_fd(), &path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && path.exists() => {
                    self.unseen.push(path);
                }
                // It may come back under this name.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    let mut later = lock(&layout.secrets.later);
                    *later = later.iter().filter(|it| *it != path).collect();
                }
                done => done.cannot_with(|| format!("hide the new `{}`", path.display()))?,
            }
        }
        for path in added {
            log::debug!("`{}` appeared during the run, and is hidden", path.display());
        }
        Ok(())
    }
}

/// The checkout whose reflogs `folder` holds. Git may write a login to one at any time.
fn checkout_of_reflogs(folder: &Path) -> Option<&Path> {
    let is_top = |it: &&Path| it.ends_with(".git/logs") || it.ends_with(".git/reftable");
    folder.ancestors().find(is_top)?.ancestors().nth(2)
}

impl Folders {
    fn watch(&mut self, events: Option<&OwnedFd>, folder: &Pending) {
        let written = WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE;
        let flags = written | WatchFlags::ONLYDIR | WatchFlags::DONT_FOLLOW;
        let events = events.filter(|_| self.watched.len() < MAX_WATCHES);
        match events.and_then(|events| inotify::add_watch(events, &folder.path, flags).ok()) {
            Some(watch) => drop(self.watched.insert(watch, folder.clone())),
            None if folder.path.is_dir() => self.polled.push(folder.clone()),
            None => drop(self.known.remove(&folder.path)),
        }
    }
}
