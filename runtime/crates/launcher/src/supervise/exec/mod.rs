//! Further commands in a running jail. They come in by its *entrance*, a socket in the run's
//! folder that only the user's own launchers can reach.

mod command;
mod start;

pub(super) use start::Starter;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use subjail_base::Result;
use subjail_base::error::Context;

use super::inbox::Ending;
use super::socket_file::SocketFile;
use crate::delegation::Server;

/// How long the watchdog goes on at full pace after an open jail's last command.
const SETTLING: Duration = Duration::from_secs(1);

pub(super) struct Entrance {
    starter: Arc<Starter>,
    /// Until the socket is made.
    path: Option<PathBuf>,
    socket: Option<(SocketFile, Server)>,
    /// For an open jail, how long it may go without a command.
    pub idle_limit: Option<Duration>,
    commands: usize,
    last_active: Instant,
}

impl Entrance {
    pub fn new(starter: Starter, path: PathBuf, idle_limit: Option<Duration>) -> Self {
        let (starter, path, last_active) = (Arc::new(starter), Some(path), Instant::now());
        Self { starter, path, socket: None, idle_limit, commands: 0, last_active }
    }

    /// Starts to listen, the first time. Most runs are over before they get that far.
    pub fn open(&mut self) -> Result<()> {
        let Some(path) = self.path.take() else { return Ok(()) };
        let (file, listener) = SocketFile::bind(path).cannot("listen for `exec`")?;
        self.socket = Some((file, Server::new(listener, self.starter.clone())));
        Ok(())
    }

    /// When this is readable, call [`Entrance::accept`].
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.socket.as_ref().map(|(_, server)| server.as_fd())
    }

    pub fn accept(&mut self) {
        self.socket.iter_mut().for_each(|(_, server)| server.accept());
    }

    pub fn count_commands(&mut self, change: isize) {
        self.commands = self.commands.saturating_add_signed(change);
        self.last_active = Instant::now();
    }

    /// For how long an open jail has had no command.
    fn idle_time(&self) -> Option<Duration> {
        (self.idle_limit.is_some() && self.commands == 0).then(|| self.last_active.elapsed())
    }

    pub fn has_idled_out(&self) -> bool {
        self.idle_time().is_some_and(|time| Some(time) >= self.idle_limit)
    }

    /// How long until the jail has idled out, if it has no process but its spawner, and so cannot use
    /// anything up.
    pub fn time_at_rest(&self) -> Option<Duration> {
        let idle = self.idle_time().filter(|&time| time > SETTLING)?;
        self.starter.has_only_the_spawner().then_some(self.idle_limit?.saturating_sub(idle))
    }

    /// Tells the commands that are running why the jail ends.
    pub fn announce(&self, ending: Option<&Ending>) {
        self.starter.ending.announce(ending);
    }

    /// For a jail that has ended. Waits until each command's caller has been answered.
    pub fn close(mut self, ending: Option<&Ending>) {
        self.announce(ending);
        if let Some((file, server)) = self.socket.take() {
            drop(file);
            server.finish();
        }
    }
}
