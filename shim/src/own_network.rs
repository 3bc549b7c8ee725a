//! The network namespace is the slowest to make, so a thread makes it while the root is built.
//! That thread has ended before anything is confined or started.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::mpsc;
use std::thread::JoinHandle;

use nix::sched::{CloneFlags, setns, unshare};
use rustix::process::Pid;
use rustix::thread::sched_setaffinity;

use crate::error::During;
use crate::network::{Helper, Loopback, Plan};
use crate::{SetupError, Stage};

/// The sockets for the launcher, and what PID 1 goes on serving.
type Made = (Vec<OwnedFd>, Option<Helper>);

pub(crate) struct Builder {
    plan: mpsc::SyncSender<Plan>,
    thread: JoinHandle<Result<(File, Made), SetupError>>,
}

impl Builder {
    /// Unless `is_ahead`, the thread waits for the plan, since the launcher needs the other
    /// processor until then.
    pub fn start(is_ahead: bool) -> Result<Self, SetupError> {
        let (plan, awaited) = mpsc::sync_channel(1);
        // Whichever of the two runs first moves the new thread, the second task of this namespace.
        let elsewhere = crate::spawn::other_processors();
        let move_thread =
            move || sched_setaffinity(Pid::from_raw(2), &elsewhere).unwrap_or_default();
        let thread = std::thread::Builder::new().spawn(move || {
            move_thread();
            build(&awaited, is_ahead)
        });
        move_thread();
        Ok(Self { plan, thread: thread.during(Stage::Process, "start a thread")? })
    }

    pub fn furnish(&self, plan: Plan) {
        // If the thread has failed, `join` tells why.
        let _ = self.plan.send(plan);
    }

    /// Moves the calling thread into the finished namespace.
    pub fn join(self) -> Result<Made, SetupError> {
        let built = self.thread.join().map_err(|_| io::ErrorKind::Other);
        let (namespace, made) = built.during(Stage::Network, "make the network")??;
        setns(namespace, CloneFlags::CLONE_NEWNET)
            .during(Stage::Namespaces, "join the jail's network")?;
        Ok(made)
    }
}

fn build(awaited: &mpsc::Receiver<Plan>, is_ahead: bool) -> Result<(File, Made), SetupError> {
    let receive =
        || awaited.recv().map_err(io::Error::other).during(Stage::Process, "receive the plan");
    let early = (!is_ahead).then(receive).transpose()?;
    unshare(CloneFlags::CLONE_NEWNET).during(Stage::Namespaces, "create a network namespace")?;
    let namespace = File::open("/proc/thread-self/ns/net")
        .during(Stage::Namespaces, "open the network namespace")?;
    rustix::system::sethostname(b"subjail").during(Stage::Namespaces, "name the jail")?;
    let loopback = Loopback::raise().during(Stage::Network, "raise the jail's loopback")?;
    let plan = early.map_or_else(receive, Ok)?;
    Ok((namespace, loopback.finish(&plan).during(Stage::Network, "set up the network")?))
}
