//! The watcher's own process.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use subjail_shim::Channel;

use super::events::Events;
use super::{Look, PATIENCE, identity, socket_path};
use crate::list::git_folder::Zone;
use crate::list::listing::{LINKED, MATCHED, RACY};
use crate::list::stamp::hash;
use crate::list::tree::{Saved, Tree, TreeFile};
use crate::list::walk::Stale;
use crate::list::{FileList, host_disk, host_rules};

/// With no launch for this long, the watcher leaves.
const IDLE: Duration = Duration::from_secs(30 * 60);
/// The least time between two readings of events, and before the first walk, so that neither a
/// build nor the launch that started the watcher has to share a core with it.
const REST: Duration = Duration::from_millis(100);
/// How often it looks whether its folder and its socket are still there.
const CHECK_EVERY: Duration = Duration::from_secs(2);

/// Serves launches on the socket that is standard input. The further arguments of this process are
/// the workspace and the store.
pub fn main() -> ! {
    let mut arguments = std::env::args_os().skip(2).map(PathBuf::from);
    let served = arguments.next().zip(arguments.next()).map(|(top, store)| serve(&top, store));
    std::process::exit(i32::from(!matches!(served, Some(Ok(())))))
}

fn serve(top: &Path, store: PathBuf) -> io::Result<()> {
    rustix::process::setsid()?;
    // The launcher blocks the signals that it handles, and a new process inherits that.
    nix::sys::signal::SigSet::empty().thread_set_mask()?;
    close_inherited()?;
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let socket = socket_path(top, &store);
    let socket_id = || fs::metadata(&socket).map(|it| (it.ino(), it.ctime_nsec())).ok();
    let (own, own_socket) = (identity(top)?, socket_id());
    let has_socket = || own_socket.is_some() && socket_id() == own_socket;
    // One that cannot watch stays to say so, or each launch would start another.
    let mut watched = Watched::new(top, store).ok();
    let (mut last_launch, mut is_resting) = (Instant::now(), true);
    while last_launch.elapsed() < IDLE && has_socket() && identity(top).is_ok_and(|it| it == own) {
        let events = watched.as_ref().filter(|_| !is_resting).map(|it| it.events.as_fd());
        let sources = [listener.as_fd()].into_iter().chain(events);
        let mut polled: Vec<_> =
            sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)).collect();
        let timeout = Timespec::try_from(if is_resting { REST } else { CHECK_EVERY }).ok();
        rustix::io::retry_on_intr(|| poll(&mut polled, timeout.as_ref()))?;
        is_resting = polled.get(1).is_some_and(|events| !events.revents().is_empty());
        if polled[0].revents().is_empty() {
            watched.take_if(|watched| watched.keep_up().is_err());
            continue;
        }
        let launch = Channel::from(listener.accept()?.0);
        launch.socket().set_read_timeout(Some(PATIENCE))?;
        let Ok((request, _)) = launch.receive_bytes(9, 0) else { continue };
        let Some((&look, _)) = request.split_first().filter(|it| it.1 == own.to_le_bytes()) else {
            return Ok(());
        };
        if let Some(watched) = watched.as_mut().filter(|_| look == Look::AtEveryFile as u8) {
            watched.stale.add_tree(Path::new(""));
        }
        watched.take_if(|watched| watched.update().is_err());
        let answer = serde_json::to_vec(&watched.as_ref().map(|it| it.saved))?;
        let file = watched.as_ref().map(|it| it.file.file.as_fd());
        // The launch may have given up.
        let _ = launch.send_bytes(&answer, file.as_slice());
        last_launch = if watched.is_some() { Instant::now() } else { last_launch };
    }
    if has_socket() { fs::remove_file(&socket) } else { Ok(()) }
}

/// A caller may wait for the end of a pipe that the launcher was handed.
fn close_inherited() -> io::Result<()> {
    let names = fs::read_dir("/proc/self/fd")?.flatten().map(|entry| entry.file_name());
    let open: Vec<RawFd> = names.filter_map(|name| name.to_str()?.parse().ok()).collect();
    open.into_iter().filter(|&number| number > 2).for_each(|it| _ = nix::unistd::close(it));
    Ok(())
}

struct Watched {
    list: FileList,
    store: PathBuf,
    events: Events,
    stale: Stale,
    /// Launches read the list from this file, which is in memory.
    file: Arc<TreeFile>,
    saved: Saved,
    /// What the list was made with, from files that may lie outside it: the ignore rules at the
    /// top, and the index's status.
    made_with: Option<(u64, Option<u64>)>,
}

impl Watched {
    fn new(top: &Path, store: PathBuf) -> io::Result<Self> {
        Ok(Self {
            list: FileList { has_all_of_git: true, ..FileList::empty(top, Zone::Files) },
            store,
            events: Events::new()?,
            stale: Stale::default(),
            file: new_file()?,
            saved: Saved::default(),
            made_with: None,
        })
    }

    /// What is done between launches.
    fn keep_up(&mut self) -> io::Result<()> {
        if self.made_with.is_none() { self.update() } else { self.events.read(&mut self.stale) }
    }

    /// Makes `saved` the list of this moment.
    fn update(&mut self) -> io::Result<()> {
        let mut stale = self.take_stale()?;
        if stale.is_empty() {
            return Ok(());
        }
        let events = &self.events;
        let walk = |stale: &_| {
            self.list.walk_again(&self.store, stale, &|it, path| events.watch(it, path))
        };
        let mut tree = walk(&stale)?;
        // A new link's other names get no event, though a write through it changes them too.
        if has_new_hard_link(&tree, &self.list.tree) {
            stale.add_tree(Path::new(""));
            tree = walk(&stale)?;
        }
        if !events.is_complete() {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        if self.file.is_wasteful(&tree) {
            self.file = new_file()?;
        }
        self.saved = self.file.save(&tree, &self.list.tree)?;
        self.list.tree = self.file.open(self.saved);
        Ok(())
    }

    fn take_stale(&mut self) -> io::Result<Stale> {
        self.events.read(&mut self.stale)?;
        let mut stale = std::mem::take(&mut self.stale);
        let rules = host_rules(&host_disk()?, &self.list.top)?;
        let index = rules.checkout.as_ref().map(|it| it.repository.git_dir.join("index"));
        let index = index.and_then(|path| fs::metadata(path).ok());
        let now = (
            rules.fingerprint(),
            index.map(|it| hash([it.ino(), it.ctime() as u64, it.ctime_nsec() as u64])),
        );
        match self.made_with.replace(now) {
            Some((rules, index)) if rules == now.0 => stale.has_new_index |= index != now.1,
            _ => stale.add_tree(Path::new("")),
        }
        // Whether these have changed cannot be told from events.
        let doubts = RACY | LINKED | if stale.has_new_index { MATCHED } else { 0 };
        self.list.tree.leading_to(doubts).for_each(|(folder, _)| stale.add_folder(folder));
        Ok(stale)
    }
}

fn has_new_hard_link(new: &Tree, old: &Tree) -> bool {
    let count = |tree: &Tree| {
        tree.leading_to(LINKED).flat_map(|(_, it)| it.items()).filter(|it| it.is(LINKED)).count()
    };
    old.get(Path::new("")).is_some() && count(new) > count(old)
}

fn new_file() -> io::Result<Arc<TreeFile>> {
    Ok(TreeFile::new(File::from(memfd_create("list", MemfdFlags::CLOEXEC)?)))
}
