//! The launcher's end of a jail, and what the two say to each other.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Signal, pidfd_send_signal};
use serde::{Deserialize, Serialize};

use crate::cover::Namespaces;
use crate::error::During;
use crate::exec::Spawner;
use crate::messages::{Event, Order};
use crate::{Channel, Plan, SetupError, Stage, Step};

/// Fresh namespaces that wait for a plan. Dropping it ends them.
pub struct EmptyJail {
    pub(crate) channel: Channel,
    pub(crate) pidfd: OwnedFd,
}

/// A jail whose command has started. Dropping it ends every process in it.
pub struct Jail {
    /// It comes first, so that it is closed first and PID 1 is the last to let go of the mounts.
    namespaces: Namespaces,
    process: EmptyJail,
}

/// What the launcher gets from a jail once its command runs.
pub struct Started {
    pub landlock_abi: u32,
    /// Whether the command is in the cgroup that [`Plan::cgroup`] names.
    pub is_in_cgroup: bool,
    /// The jail's `/`. Close it before the [`Jail`], or unmounting becomes the launcher's work.
    pub root: OwnedFd,
    /// The jail's `/proc`, which the command cannot take away.
    pub proc: OwnedFd,
    /// Bound at [`Plan::listener`].
    pub listener: UnixListener,
    /// The jail's `/proc/sysvipc/shm`, which lists the segments of whoever opened it.
    pub segments: Option<OwnedFd>,
    /// The master side, if a stream is a terminal.
    pub terminal: Option<OwnedFd>,
    /// What the network's set-up made.
    pub sockets: Vec<OwnedFd>,
}

/// The part of [`Started`] that is not descriptors. Those follow the jail's namespaces, in the
/// order of its fields.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Confirmation {
    pub landlock_abi: u32,
    pub is_in_cgroup: bool,
    pub has_segments: bool,
    pub has_terminal: bool,
}

/// What a jail is told before its command starts. It is sent borrowed and received owned.
#[derive(Serialize, Deserialize)]
pub(crate) enum Instruction<Steps, Whole> {
    Build(Steps),
    Launch(Whole),
}

impl EmptyJail {
    /// False if it has ended, or has already failed.
    pub fn is_waiting(&self) -> bool {
        poll(&mut [PollFd::new(&self.channel, PollFlags::IN)], Some(&Default::default())) == Ok(0)
    }

    /// The number of its PID 1, as this process sees it.
    pub fn pid(&self) -> Option<u32> {
        let facts =
            std::fs::read_to_string(format!("/proc/self/fdinfo/{}", self.pidfd.as_raw_fd()));
        facts.ok()?.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok())
    }

    /// Has the jail carry out `steps` ahead of its plan, without waiting. A failure shows at the launch.
    pub fn build(&self, steps: &[Step], trees: &[BorrowedFd]) {
        if self.channel.send(&Instruction::<_, ()>::Build(steps), trees).is_err() {
            let _ = self.channel.socket().shutdown(std::net::Shutdown::Write);
        }
    }

    /// Builds the rest of the jail and starts its command. A plan with no command starts a
    /// [`Spawner`] instead, whose socket is the first of `descriptors`.
    pub fn launch(
        self,
        plan: &Plan,
        descriptors: &[BorrowedFd],
    ) -> Result<(Jail, Started), SetupError> {
        // If the jail failed early and left, its own account of why is the one to give.
        let sent = self.channel.send(&Instruction::<(), _>::Launch(plan), descriptors);
        if sent.is_err() {
            let _ = self.channel.socket().shutdown(std::net::Shutdown::Write);
        }
        let (answer, mut descriptors): (Result<Confirmation, SetupError>, _) = self
            .channel
            .receive()
            .map_err(|error| sent.err().unwrap_or(error))
            .during(Stage::Process, "hear from the jail")?;
        let Confirmation { landlock_abi, is_in_cgroup, has_segments, has_terminal } = answer?;
        let mut sockets = descriptors.split_off(descriptors.len().min(5));
        let [user, mounts, root, proc, listener] = exactly(descriptors)?;
        let [segments, terminal] = [has_segments, has_terminal]
            .map(|is_sent| (is_sent && !sockets.is_empty()).then(|| sockets.remove(0)));
        let started = Started {
            landlock_abi,
            is_in_cgroup,
            root,
            proc,
            listener: listener.into(),
            segments,
            terminal,
            sockets,
        };
        Ok((Jail { namespaces: Namespaces([user, mounts]), process: self }, started))
    }
}

impl Jail {
    /// Blocks for the next event. The jail's descriptor is readable when there is one.
    pub fn next_event(&self) -> io::Result<Event> {
        self.process.channel.receive().map(|(event, _)| event)
    }

    /// Signals the command's process group or, as a key would, its terminal's foreground group.
    /// `SIGSTOP` and the `SIGCONT` after it go to every process.
    pub fn signal(&self, signal: i32) {
        self.tell(&Order::Signal(signal));
    }

    /// Asks PID 1 to kill everything else. [`Event::Exited`] follows.
    pub fn end(&self) {
        self.tell(&Order::End);
    }

    /// Kills PID 1 itself, and with it the rest, and waits until they are gone.
    pub fn kill(&self) {
        let _ = pidfd_send_signal(&self.process.pidfd, Signal::KILL);
        let _ = rustix::io::retry_on_intr(|| {
            poll(&mut [PollFd::new(&self.process.pidfd, PollFlags::IN)], None)
        });
    }

    /// The jail's mount namespace. Whoever lets go of it last waits while it is torn down.
    pub fn mounts(&self) -> BorrowedFd<'_> {
        self.namespaces.0[1].as_fd()
    }

    /// Lets PID 1 exit after [`Event::Exited`], and take the jail's cgroup with it.
    pub fn hang_up(&self) {
        let _ = self.process.channel.socket().shutdown(std::net::Shutdown::Write);
    }

    /// Has PID 1 start a spawner. Its commands are in a Landlock domain of their own, beside that
    /// of the jail's earlier processes.
    pub fn new_spawner(&self) -> io::Result<Spawner> {
        let (spawner, theirs) = Spawner::pair()?;
        self.process.channel.send_if_room(&Order::StartSpawner, &[theirs.as_fd()]);
        Ok(spawner)
    }

    /// Makes the file or folder at `path` look empty. `root` is [`Started::root`].
    pub fn cover(&self, root: BorrowedFd, path: &Path) -> io::Result<()> {
        self.namespaces.cover(root, path)
    }

    fn tell(&self, order: &Order) {
        self.process.channel.send_if_room(order, &[]);
    }
}

impl AsFd for Jail {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.process.channel.as_fd()
    }
}

pub(crate) fn exactly<const N: usize>(
    descriptors: Vec<OwnedFd>,
) -> Result<[OwnedFd; N], SetupError> {
    descriptors
        .try_into()
        .map_err(|_| io::ErrorKind::InvalidData)
        .during(Stage::Process, "receive descriptors")
}
