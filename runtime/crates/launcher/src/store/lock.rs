//! Who may do what to which workspace, so that work in one never waits for work in another.
//!
//! A process announces what it does by shared locks on byte ranges of the store's folder, and then
//! looks for the announcements that conflict with its own. Two that come at once both see each
//! other and both try again. The kernel keeps such locks in memory, so they work on a full disk and
//! end with their holder. The length of a range is the holder's process id.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use serde::{Deserialize, Serialize};
use subjail_base::error::{Cause, Context};
use subjail_base::{ErrorKind, Result};

use super::{Listing, Store, stable_hash};

/// Linux gives no process an id of more bits.
const PID_BITS: u32 = 22;
/// A shorter wait is not worth a word.
const QUIET_WAIT: Duration = Duration::from_millis(300);
const BRIEF_WAIT: Duration = Duration::from_secs(2);
const MAX_PAUSE: Duration = Duration::from_millis(20);

static ON_WAIT: OnceLock<fn(&str)> = OnceLock::new();

/// Has `tell` called with a line for the user whenever this process has to wait for another.
pub fn on_wait(tell: fn(&str)) {
    ON_WAIT.get_or_init(|| tell);
}

pub(crate) fn tell_of_wait(what: &str) {
    ON_WAIT.get().inspect(|tell| tell(&format!("subjail: waiting for {what}")));
}

/// A right that excludes some others. A jail's id stands for that jail's own view of a path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Claim {
    /// To change the stored runs that one parent started in one workspace.
    Runs(Option<String>, PathBuf),
    /// To write to a folder and all beneath it.
    Write(Option<String>, PathBuf),
    /// To read a folder while no apply is half done in it.
    Read(Option<String>, PathBuf),
    /// To hand a run's name to another.
    Name(PathBuf),
    /// To write the undo data of this id.
    UndoData(String),
    /// To free runs of any workspace.
    Sweep,
}

/// How long to wait for a claim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Patience {
    None,
    /// For this process's other threads, but only briefly for another process, which may be
    /// suspended. A run's end waits for work that is done with this patience.
    Brief,
    Endless,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Activity {
    ChangingRuns,
    Writing,
    WritingBeneath,
    Reading,
    ReadingBeneath,
    Naming,
    Sweeping,
}

/// One announcement, which has a byte range of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Mark<'a>(Activity, Option<&'a str>, &'a Path);

impl Mark<'_> {
    fn range(self, kind: libc::c_int, length: u32) -> libc::flock {
        let Self(activity, jail, path) = self;
        let jail = jail.unwrap_or_default().as_bytes();
        let hash = stable_hash(&[&[activity as u8], jail, path.as_os_str().as_bytes()]);
        libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: (hash << (PID_BITS + 2) >> 2) as _,
            l_len: length.into(),
            l_pid: 0,
        }
    }

    fn describe(self, pid: i32) -> String {
        let Self(activity, _, path) = self;
        let path = path.display();
        let doing = match activity {
            Activity::ChangingRuns => format!("applying or discarding a run of `{path}`"),
            Activity::Writing => format!("applying changes to `{path}`"),
            Activity::WritingBeneath => format!("applying changes beneath `{path}`"),
            Activity::Reading => format!("starting a run in `{path}`"),
            Activity::ReadingBeneath => format!("starting a run beneath `{path}`"),
            Activity::Naming => "starting a run of the same name".into(),
            Activity::Sweeping => "cleaning up the store".into(),
        };
        let status = procfs::process::Process::new(pid).and_then(|process| process.stat());
        match status.is_ok_and(|status| matches!(status.state, 'T' | 't')) {
            true => format!(
                "process {pid}, which was suspended while {doing}; `kill -CONT {pid}` resumes it"
            ),
            false => format!("process {pid}, which is {doing}"),
        }
    }
}

impl Claim {
    pub fn of_run(run: &Listing) -> Self {
        Self::Runs(run.parent.clone(), run.workspace.clone())
    }

    /// What its holder announces.
    fn marks(&self) -> Vec<Mark<'_>> {
        match self {
            Self::Runs(jail, path) => vec![Mark(Activity::ChangingRuns, jail.as_deref(), path)],
            Self::Write(jail, path) => {
                along(jail, path, Activity::Writing, Activity::WritingBeneath)
            }
            Self::Read(jail, path) => {
                along(jail, path, Activity::Reading, Activity::ReadingBeneath)
            }
            Self::Name(link) => vec![Mark(Activity::Naming, None, link)],
            Self::UndoData(id) => vec![Mark(Activity::Writing, None, id.as_ref())],
            Self::Sweep => vec![Mark(Activity::Sweeping, None, "".as_ref())],
        }
    }

    /// What nobody else may have announced.
    fn rivals(&self) -> Vec<Mark<'_>> {
        let overlapping = |jail, path, whole, beneath| {
            let mut marks = along(jail, path, whole, whole);
            marks.push(Mark(beneath, jail.as_deref(), path));
            marks
        };
        let writers =
            |jail, path| overlapping(jail, path, Activity::Writing, Activity::WritingBeneath);
        match self {
            Self::Runs(..) => [self.marks(), Self::Sweep.marks()].concat(),
            Self::Read(jail, path) => writers(jail, path),
            Self::Write(jail, path) => {
                let readers = overlapping(jail, path, Activity::Reading, Activity::ReadingBeneath);
                [writers(jail, path), readers].concat()
            }
            _ => self.marks(),
        }
    }

    pub(super) fn excludes(&self, other: &Self) -> bool {
        self.rivals().iter().any(|rival| other.marks().contains(rival))
    }
}

/// A mark of `own` on `path`, and one of `above` on each folder above it.
fn along<'a>(
    jail: &'a Option<String>,
    path: &'a Path,
    own: Activity,
    above: Activity,
) -> Vec<Mark<'a>> {
    let mark = |it| Mark(if it == path { own } else { above }, jail.as_deref(), it);
    path.ancestors().map(mark).collect()
}

/// Another process holds a claim for longer than the caller can wait.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Busy(String);

impl std::fmt::Display for Busy {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "this would have to wait for {}", self.0)
    }
}

impl Cause for Busy {
    const NAME: &'static str = "store-busy";

    fn kind(&self) -> ErrorKind {
        ErrorKind::Failed
    }

    fn hints(&self) -> Vec<String> {
        vec!["try again once that has ended".into()]
    }
}

/// Claims that are held until it is dropped.
pub struct Lock(File);

impl Lock {
    /// One that holds nothing yet.
    pub(super) fn new(store: &Store) -> Result<Self> {
        File::open(&store.root).map(Self).cannot("lock the store")
    }

    pub(super) fn acquire(store: &Store, claims: &[Claim], patience: Patience) -> Result<Self> {
        let (lock, began) = (Self::new(store)?, Instant::now());
        let (mut pause, mut has_told) = (Duration::from_millis(1), false);
        let claims: HashSet<_> = claims.iter().collect();
        loop {
            claims.iter().try_for_each(|claim| lock.announce(claim)).cannot("lock the store")?;
            let rivals = claims.iter().flat_map(|claim| claim.rivals());
            let Some((rival, pid)) = lock.find(rivals).cannot("lock the store")? else {
                return Ok(lock);
            };
            // A writer stays announced while readers finish, or a stream of launches could starve it.
            if !matches!(rival.0, Activity::Reading | Activity::ReadingBeneath) {
                lock.release();
            }
            let (waited, is_own) = (began.elapsed(), pid as u32 == std::process::id());
            match patience {
                Patience::Brief if is_own || waited < BRIEF_WAIT => {}
                Patience::None | Patience::Brief => return Err(Busy(rival.describe(pid)).into()),
                Patience::Endless if has_told || is_own || waited < QUIET_WAIT => {}
                Patience::Endless => {
                    tell_of_wait(&rival.describe(pid));
                    has_told = true;
                }
            }
            std::thread::sleep(pause.mul_f32(0.5 + fastrand::f32()));
            pause = MAX_PAUSE.min(pause * 2);
        }
    }

    /// Adds a claim without looking for its rivals.
    pub(super) fn announce(&self, claim: &Claim) -> io::Result<()> {
        for mark in claim.marks() {
            fcntl(&self.0, FcntlArg::F_OFD_SETLK(&mark.range(libc::F_RDLCK, std::process::id())))?;
        }
        Ok(())
    }

    /// Whether someone else holds just this claim. In doubt, they do.
    pub(super) fn is_held_elsewhere(&self, claim: &Claim) -> bool {
        !matches!(self.find(claim.marks().into_iter()), Ok(None))
    }

    /// The first of `marks` that someone else has announced, with their process id.
    fn find<'a>(
        &self,
        marks: impl Iterator<Item = Mark<'a>>,
    ) -> io::Result<Option<(Mark<'a>, i32)>> {
        for mark in marks {
            let mut range = mark.range(libc::F_WRLCK, 1);
            fcntl(&self.0, FcntlArg::F_OFD_GETLK(&mut range))?;
            if range.l_type != libc::F_UNLCK as libc::c_short {
                return Ok(Some((mark, range.l_len as i32)));
            }
        }
        Ok(None)
    }

    fn release(&self) {
        let any = Mark(Activity::Sweeping, None, "".as_ref()).range(libc::F_UNLCK, 0);
        let _ = fcntl(&self.0, FcntlArg::F_OFD_SETLK(&libc::flock { l_start: 0, ..any }));
    }
}

impl Drop for Lock {
    /// Closing is not enough while a forked process still has a copy of the descriptor.
    fn drop(&mut self) {
        self.release();
    }
}
