//! Tells the program's interface when a launch is slow because of its base.

use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use subjail_base::threads::lock;

const QUIET_FOR: Duration = Duration::from_millis(200);
/// For a wait, or a copy of few files. Those are seldom slow, unless the whole machine is.
const LONG_QUIET_FOR: Duration = Duration::from_secs(3);
const FEW_FILES: usize = 1000;
const INTERVAL: Duration = Duration::from_millis(100);

static LISTENER: OnceLock<fn(Progress)> = OnceLock::new();

/// What holds up a launch.
#[derive(Clone, Copy)]
pub enum Progress<'a> {
    /// Another launch is bringing this folder's base up to date.
    Waiting(&'a Path),
    /// This many of the folder's files are copied.
    Copying { folder: &'a Path, done: usize, total: usize },
    /// What was last reported is over.
    Over,
}

/// Has `listener` hear of every slow launch of this process. Only the first call counts.
pub fn on_progress(listener: fn(Progress)) {
    LISTENER.get_or_init(|| listener);
}

/// Reports on one wait or copy, once it has taken long enough to be noticed.
pub(super) struct Meter<'a> {
    folder: &'a Path,
    total: usize,
    done: AtomicUsize,
    /// When the next report is due, and whether there has been one.
    next: Mutex<(Instant, bool)>,
}

impl<'a> Meter<'a> {
    pub fn new(folder: &'a Path, total: usize) -> Self {
        let quiet_for = if total < FEW_FILES { LONG_QUIET_FOR } else { QUIET_FOR };
        Self { folder, total, done: 0.into(), next: (Instant::now() + quiet_for, false).into() }
    }

    /// Counts one file. Fails if the user has interrupted the launch.
    pub fn count(&self) -> io::Result<()> {
        let done = self.done.fetch_add(1, Relaxed) + 1;
        self.report(Progress::Copying { folder: self.folder, done, total: self.total })
    }

    pub fn wait(&self) -> io::Result<()> {
        std::thread::sleep(Duration::from_millis(1));
        self.report(Progress::Waiting(self.folder))
    }

    fn report(&self, progress: Progress) -> io::Result<()> {
        let (mut next, now) = (lock(&self.next), Instant::now());
        if let Some(listener) = LISTENER.get().filter(|_| now >= next.0) {
            *next = (now + INTERVAL, true);
            listener(progress);
        }
        subjail_base::interrupt::check()
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        if let Some(listener) = LISTENER.get().filter(|_| lock(&self.next).1) {
            listener(Progress::Over);
        }
    }
}
