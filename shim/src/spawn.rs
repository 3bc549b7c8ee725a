//! Where jails come from: a fork of a process that has one thread and holds no secret.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use nix::sched::CloneFlags;
use rustix::process::Pid;
use rustix::thread::{sched_getaffinity, sched_getcpu, sched_setaffinity};

use crate::error::During;
use crate::identity::Identity;
use crate::{Channel, EmptyJail, Network, SetupError, Stage, setup, sys};

/// PID 1 makes the others itself, while the launcher goes on.
const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER.union(CloneFlags::CLONE_NEWPID);

impl EmptyJail {
    /// Forks this process, which must still have one thread and must not have read a credential.
    pub fn fork(network: Network) -> Result<Self, SetupError> {
        let (channel, theirs) = Channel::pair().during(Stage::Process, "create a socket")?;
        let identity = Identity::current();
        match sys::fork(NAMESPACES).during(Stage::Namespaces, "create a user namespace")? {
            Some((pid, pidfd)) => {
                start_elsewhere(pid);
                Ok(Self { channel, pidfd })
            }
            None => setup::main(theirs.as_fd(), identity, network),
        }
    }
}

/// Some schedulers queue a new process behind its maker, and the two halves of a launch would then
/// run one after the other.
fn start_elsewhere(process: Pid) {
    let Ok(allowed) = sched_getaffinity(None) else { return };
    let mut others = allowed;
    others.unset(sched_getcpu());
    if sched_setaffinity(Some(process), &others).is_ok() {
        let _ = sched_setaffinity(Some(process), &allowed);
    }
}

/// A helper process that forks jails for a launcher that has threads. It ends with the launcher.
pub struct ForkServer {
    channel: Channel,
    process: Child,
}

impl ForkServer {
    /// The only argument of a nursery. A binary that sees it must call [`fork_server_main`].
    pub const ARGUMENT: &str = concat!("--nursery-", env!("CARGO_PKG_VERSION"));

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
        self.channel.send(&network, &[]).during(Stage::Process, "ask for a jail")?;
        let (forked, descriptors): (Result<(), SetupError>, _) =
            self.channel.receive().during(Stage::Process, "receive a jail")?;
        forked?;
        let [socket, pidfd] = crate::jail::exactly(descriptors)?;
        Ok(EmptyJail { channel: socket.into(), pidfd })
    }
}

impl Drop for ForkServer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Serves a [`ForkServer`] on standard input, until the launcher closes it.
pub fn fork_server_main() -> io::Result<()> {
    // A session of its own keeps Ctrl-C and Ctrl-Z, which are the launcher's to handle, away.
    rustix::process::setsid()?;
    std::env::set_current_dir("/")?;
    sys::reap_automatically(true)?;
    let launcher = Channel::from(sys::close_all_except(io::stdin().as_fd())?);
    loop {
        match EmptyJail::fork(launcher.receive()?.0) {
            Ok(blank) => launcher
                .send(&Ok::<_, SetupError>(()), &[blank.channel.as_fd(), blank.pidfd.as_fd()])?,
            Err(error) => launcher.send(&Err::<(), _>(error), &[])?,
        }
    }
}
