//! The network namespace is the slowest to make, so a thread makes it while the root is built.
//! That thread has ended before anything is confined or started.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;

use nix::sched::{CloneFlags, setns, unshare};
use rustix::process::Pid;
use rustix::thread::sched_setaffinity;

use crate::error::During;
use crate::network::{HOSTNAME, Helper, Loopback, Plan};
use crate::{SetupError, Stage, spawn, sys};

pub(crate) struct Builder(JoinHandle<Result<(File, Loopback), SetupError>>);

impl Builder {
    pub fn start() -> Result<Self, SetupError> {
        // Whichever of the two runs first moves the new thread, the second task of this namespace.
        // With only two processors, it then waits for the launcher to finish planning.
        let (thread, elsewhere) = (Pid::from_raw(2), spawn::other_processors());
        let step_aside = move || {
            sys::stop_preempting(thread);
            let _ = sched_setaffinity(thread, &elsewhere);
        };
        let started = std::thread::Builder::new().spawn(move || {
            step_aside();
            build()
        });
        step_aside();
        started.map(Self).during(Stage::Process, "start a thread")
    }

    /// Moves the calling thread into the namespace, and sets that up as `plan` says.
    pub fn join(self, plan: &Plan) -> Result<(Vec<OwnedFd>, Option<Helper>), SetupError> {
        let built = self.0.join().map_err(|_| io::ErrorKind::Other);
        let (namespace, loopback) = built.during(Stage::Process, "make the network")??;
        setns(namespace, CloneFlags::CLONE_NEWNET)
            .during(Stage::Namespaces, "join the jail's network")?;
        loopback.finish(plan)
    }
}

fn build() -> Result<(File, Loopback), SetupError> {
    unshare(CloneFlags::CLONE_NEWNET).during(Stage::Namespaces, "create a network namespace")?;
    let namespace = File::open("/proc/thread-self/ns/net")
        .during(Stage::Namespaces, "open the network namespace")?;
    rustix::system::sethostname(HOSTNAME.as_bytes()).during(Stage::Namespaces, "name the jail")?;
    Ok((namespace, Loopback::raise().during(Stage::Process, "raise the jail's loopback")?))
}
