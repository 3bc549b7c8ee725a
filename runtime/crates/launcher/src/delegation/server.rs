//! The launcher's side of one jail's socket. Whatever arrives is that jail's, whatever it claims.

use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, fstat};
use subjail_base::threads::spawn;
use subjail_base::{Error, Result};
use subjail_shim::Channel;

use super::operations::OperationSlots;
use super::{Answer, Ask, Handler, answer, receive, send};
use crate::{GroupIds, Progress, Request, Running, Stdio};

/// Room for a command line and an environment of the kernel's largest size, in JSON.
const MAX_REQUEST_BYTES: usize = 16 << 20;
/// For all of a jail's open requests, which the launcher holds outside that jail's `--memory`.
const MAX_OPEN_BYTES: usize = 2 * MAX_REQUEST_BYTES;
const MAX_ORDER_BYTES: usize = 1 << 20;
/// Launches that wait for a slot count too.
const MAX_CONNECTIONS: usize = 256;
const RETRY: Duration = Duration::from_millis(5);
const REQUEST_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Server {
    listener: UnixListener,
    handler: Arc<dyn Handler>,
    open_bytes: Arc<AtomicUsize>,
    slots: Arc<OperationSlots>,
    connections: Vec<(Arc<Channel>, JoinHandle<()>)>,
}

impl Server {
    /// `handler` acts for the jail that can reach `listener`.
    pub fn new(listener: UnixListener, handler: Arc<dyn Handler>) -> Self {
        let _ = listener.set_nonblocking(true);
        Self {
            listener,
            handler,
            open_bytes: Arc::default(),
            slots: Arc::default(),
            connections: Vec::new(),
        }
    }

    pub fn accept(&mut self) {
        // With no descriptor to spare the request stays waiting, and the supervisor would spin.
        let Ok((socket, _)) = self.listener.accept() else { return std::thread::sleep(RETRY) };
        let channel = Arc::new(Channel::from(socket));
        self.connections.retain(|(_, thread)| !thread.is_finished());
        if self.connections.len() >= MAX_CONNECTIONS {
            let busy = format!("this jail has {MAX_CONNECTIONS} requests open, which is the limit");
            let _ = answer(&channel, Err(Error::refused(busy, "wait for some to end")));
            return;
        }
        let (handler, slots, theirs) = (self.handler.clone(), self.slots.clone(), channel.clone());
        let mut budget = ByteBudget { open_bytes: self.open_bytes.clone(), bytes: 0 };
        let thread = spawn(move || {
            if let Err(error) = serve(&*handler, &slots, &theirs, &mut budget) {
                let _ = answer(&theirs, Err(error));
            }
            let _ = theirs.socket().shutdown(Shutdown::Both);
        });
        self.connections.extend(thread.map(|thread| (channel, thread)));
    }

    /// Hangs up, calls `end_children`, and waits for the requests in hand: an apply that is writing
    /// into the jail's scratch must finish before that scratch is frozen.
    pub fn close(&mut self, end_children: impl FnOnce()) {
        for (channel, _) in &self.connections {
            let _ = channel.socket().shutdown(Shutdown::Both);
        }
        // Requests that nobody has accepted may carry the jail's own pipes, and hold them open.
        while self.listener.accept().is_ok() {}
        end_children();
        self.connections.drain(..).for_each(|(_, thread)| drop(thread.join()));
    }

    /// Stops the runs in hand, and waits until their callers have their last answers.
    pub fn finish(self) {
        drop(self.listener);
        for (channel, thread) in self.connections {
            // A caller that does not read must not keep the jail from being stored.
            let _ = channel.socket().set_write_timeout(Some(REQUEST_TIME));
            let _ = channel.socket().shutdown(Shutdown::Read);
            drop(thread.join());
        }
    }
}

impl AsFd for Server {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// One request's part of [`MAX_OPEN_BYTES`].
struct ByteBudget {
    open_bytes: Arc<AtomicUsize>,
    bytes: usize,
}

impl ByteBudget {
    /// Claims room for the request that is about to arrive.
    fn claim(&mut self, channel: &Channel) -> io::Result<()> {
        self.bytes = channel.next_length()?.min(MAX_REQUEST_BYTES);
        if self.open_bytes.fetch_add(self.bytes, Ordering::Relaxed) + self.bytes > MAX_OPEN_BYTES {
            return Err(io::Error::other("this jail's open requests take more than 32 MiB"));
        }
        Ok(())
    }
}

impl Drop for ByteBudget {
    fn drop(&mut self) {
        self.open_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

fn serve(
    handler: &dyn Handler,
    slots: &OperationSlots,
    channel: &Arc<Channel>,
    budget: &mut ByteBudget,
) -> Result<()> {
    let _ = channel.socket().set_read_timeout(Some(REQUEST_TIME));
    let (ask, descriptors) = budget
        .claim(channel)
        .and_then(|()| receive(channel, MAX_REQUEST_BYTES))
        .map_err(|cause| {
            Error::bad_input(
                format!("cannot read the request: {cause}"),
                "send it with `/.subjail/bin/subjail`, or make it smaller",
            )
        })?;
    let _ = channel.socket().set_read_timeout(None);
    match ask {
        Ask::Start { request, present, log } => {
            launch(handler, channel, *request, streams(descriptors, present, log)?)
        }
        Ask::Perform { operation, arguments } => {
            drop(descriptors);
            let _ = answer(
                channel,
                slots.perform(handler, channel, &operation, arguments.get()).map(Answer::Reply),
            );
            Ok(())
        }
        Ask::Queue(tasks) => {
            drop(descriptors);
            let on_open = |ids: &GroupIds| drop(answer(channel, Ok(Answer::Queued(ids.clone()))));
            handler.keep_group(tasks, channel, &on_open)
        }
    }
}

fn streams(descriptors: Vec<OwnedFd>, present: [bool; 3], log: bool) -> Result<Stdio> {
    // Reading a signalfd, for one, would take the launcher's own signals.
    let is_stream =
        |it| fstat(it).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) != FileType::Unknown);
    if !descriptors.iter().all(is_stream) {
        return Err(Error::bad_input(
            "a standard stream is no file, pipe, socket or terminal",
            "redirect it, as with `< /dev/null`",
        ));
    }
    let mut descriptors = descriptors.into_iter();
    let [stdin, stdout, stderr] =
        present.map(|is_present| is_present.then(|| descriptors.next()).flatten());
    Ok(Stdio { stdin, stdout, stderr, log })
}

fn launch(
    handler: &dyn Handler,
    channel: &Arc<Channel>,
    request: Request,
    stdio: Stdio,
) -> Result<()> {
    let is_connected =
        || poll(&mut [PollFd::new(channel, PollFlags::RDHUP)], Some(&Default::default())) == Ok(0);
    let mut running = handler.start(request, stdio, &is_connected)?.in_background()?;
    let terminal = running.take_terminal();
    let started = Ok::<_, Error>(Answer::Started { id: running.id().to_owned() });
    let _ = send(channel, &started, terminal.as_ref().map(AsFd::as_fd).as_slice());
    drop(terminal);

    let (control, orders) = (running.control(), channel.clone());
    spawn(move || {
        while let Ok((order, _)) = receive(&orders, MAX_ORDER_BYTES) {
            (control.0)(order);
        }
        control.stop();
    })?;
    forward_progress(running, channel)
}

fn forward_progress(mut running: Running, channel: &Channel) -> Result<()> {
    loop {
        let progress = running.progress()?;
        let has_ended = matches!(progress, Progress::Ended(_));
        let _ = answer(channel, Ok(Answer::Progress(progress)));
        if has_ended {
            return Ok(());
        }
    }
}
