//! Where jails come from: a fork of a process that has one thread and holds no secret.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use nix::sched::CloneFlags;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, PidfdFlags, WaitId, WaitIdOptions};

use crate::error::During;
use crate::identity::Identity;
use crate::{Channel, EmptyJail, Network, SetupError, Stage, setup, sys};

/// PID 1 makes the other namespaces itself, so that the launcher need not wait for them.
const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER.union(CloneFlags::CLONE_NEWPID);

impl EmptyJail {
    /// Forks this process, which must still have one thread and must not have read a credential.
    pub fn fork(network: Network) -> Result<Self, SetupError> {
        let (channel, theirs) = Channel::pair().during(Stage::Process, "create a socket")?;
        let argument = (Identity::current(), network);
        let become_pid_1 = || sys::start_afresh(theirs.as_fd(), argument, setup::main);
        let pidfd = sys::fork(NAMESPACES, become_pid_1)
            .during(Stage::Namespaces, "create a user namespace")?;
        Ok(Self { channel, pidfd })
    }

    /// For a jail that this process forked itself.
    pub fn reaper(&self) -> io::Result<Reaper> {
        self.pidfd.try_clone().map(Reaper)
    }
}

/// A child to wait for before exiting. An orphan goes to a process above, and if that never reaps,
/// as is common for PID 1 of a container, the orphan stays a zombie for good.
pub struct Reaper(OwnedFd);

impl Reaper {
    /// Returns whether the child ended within `patience`.
    pub fn reap(self, patience: Duration) -> bool {
        let patience = Timespec::try_from(patience).unwrap_or_default();
        let mut ended = [PollFd::new(&self.0, PollFlags::IN)];
        let has_ended = rustix::io::retry_on_intr(|| poll(&mut ended, Some(&patience))) == Ok(1);
        // With `SIGCHLD` ignored, the kernel has reaped it already.
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG;
        let _ = process::waitid(WaitId::PidFd(self.0.as_fd()), options);
        has_ended
    }
}

/// A helper process that forks jails for a launcher that has threads. It ends with the launcher.
pub struct ForkServer {
    channel: Channel,
    process: Child,
}

impl ForkServer {
    /// The only argument of a fork server. A binary that sees it must call [`fork_server_main`].
    pub const ARGUMENT: &str = concat!("--fork-server-", env!("CARGO_PKG_VERSION"));

    pub fn start(binary: &Path) -> io::Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let mut command = Command::new(binary);
        command.arg(Self::ARGUMENT).env_clear().stdout(Stdio::null()).stderr(Stdio::null());
        let process = command.stdin(OwnedFd::from(theirs.socket().try_clone()?)).spawn()?;
        Ok(Self { channel, process })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    pub fn fork(&mut self, network: Network) -> Result<EmptyJail, SetupError> {
        self.channel.send(&Some(network), &[]).during(Stage::Process, "ask for a jail")?;
        let (forked, descriptors): (Result<(), SetupError>, _) =
            self.channel.receive().during(Stage::Process, "receive a jail")?;
        forked?;
        let [socket, pidfd] = crate::jail::exactly(descriptors)?;
        Ok(EmptyJail { channel: socket.into(), pidfd })
    }

    /// Has the server wait until its jails are gone, and then exit. This does not end them.
    pub fn close(&self) -> io::Result<Reaper> {
        self.channel.send(&None::<Network>, &[])?;
        Ok(Reaper(process::pidfd_open(Pid::from_child(&self.process), PidfdFlags::empty())?))
    }
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Serves a [`ForkServer`] on standard input, until the launcher closes it.
pub fn fork_server_main() -> ! {
    sys::start_afresh(io::stdin().as_fd(), (), |socket, ()| {
        // If the launcher has died, this exits at once, and the kernel kills the jails.
        if serve(&Channel::from(socket)).is_ok() {
            // With `SIGCHLD` ignored, this returns when every child is gone.
            let _ = rustix::io::retry_on_intr(|| process::wait(process::WaitOptions::empty()));
        }
    })
}

fn serve(launcher: &Channel) -> io::Result<()> {
    // Ctrl-C and Ctrl-Z are the launcher's to handle, and do not reach another session.
    process::setsid()?;
    std::env::set_current_dir("/")?;
    sys::reap_automatically(true)?;
    while let (Some(network), _) = launcher.receive()? {
        match EmptyJail::fork(network) {
            Ok(jail) => launcher
                .send(&Ok::<_, SetupError>(()), &[jail.channel.as_fd(), jail.pidfd.as_fd()])?,
            Err(error) => launcher.send(&Err::<(), _>(error), &[])?,
        }
    }
    Ok(())
}
