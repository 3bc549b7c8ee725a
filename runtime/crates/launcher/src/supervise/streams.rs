//! A jail's standard streams. It is handed pipes and a terminal of its own, and nothing else. Any
//! descriptor of the caller's would reach past the jail: even a pipe can be opened again through
//! `/proc`, from its other end.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, fstat, makedev};
use subjail_base::Result;
use subjail_base::error::Context;
use subjail_base::threads::lock;
use subjail_policy::Policy;
use subjail_shim::Stream;

use super::inbox::{Ending, Message, Sender};
use super::input::Input;
use super::relay::{Cutoff, Meter, Output, open_slave};
use super::tree::Node;
use crate::Stdio;
use crate::store::open_log;

/// How long an ended run waits for the thread that reads its input. A read can block although the
/// source was ready, as when another reader was quicker.
const INPUT_PATIENCE: Duration = Duration::from_secs(5);

/// The launcher's ends of the streams, before the jail exists.
#[derive(Default)]
pub struct Streams {
    input: Option<Input>,
    outputs: Vec<(OwnedFd, Option<OwnedFd>)>,
    /// Where the output of the jail's terminal goes.
    screen: Option<OwnedFd>,
    is_logged: bool,
    meter: Arc<Meter>,
    command: Option<Sender>,
}

/// The threads that carry the streams.
#[derive(Default)]
pub struct Relays {
    /// Each pipe that the command has not written to yet, and its sink. Those need no thread.
    dormant: Vec<(OwnedFd, Option<OwnedFd>)>,
    is_logged: bool,
    log: PathBuf,
    /// For a command that `exec` started, its inbox.
    command: Option<Sender>,
    /// How many will still send [`Message::Drained`].
    pub(super) outputs: usize,
    pub(super) meter: Arc<Meter>,
    /// Closing the pipe stops the thread, and the channel then closes.
    input: Option<(PipeWriter, mpsc::Receiver<Infallible>)>,
    /// Closing these tells the relays that have a [`Cutoff`] that the command has ended.
    cutoffs: Vec<PipeWriter>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Null,
    Terminal,
    File,
    Other,
}

fn kind(descriptor: Option<&OwnedFd>) -> Kind {
    let Some((descriptor, Ok(found))) =
        descriptor.map(|descriptor| (descriptor, fstat(descriptor)))
    else {
        return Kind::Null;
    };
    match FileType::from_raw_mode(found.st_mode) {
        FileType::CharacterDevice if found.st_rdev == makedev(1, 3) => Kind::Null,
        FileType::CharacterDevice if rustix::termios::isatty(descriptor) => Kind::Terminal,
        FileType::RegularFile => Kind::File,
        _ => Kind::Other,
    }
}

fn is_same_file(one: Option<&OwnedFd>, other: Option<&OwnedFd>) -> bool {
    let identity = |descriptor: Option<&OwnedFd>| {
        descriptor.and_then(|fd| fstat(fd).ok()).map(|found| (found.st_dev, found.st_ino))
    };
    identity(one) == identity(other)
}

impl Streams {
    /// Also returns the plan's streams, and the descriptors that they refer to.
    pub fn prepare(stdio: Stdio, policy: &Policy) -> Result<(Self, [Stream; 3], Vec<OwnedFd>)> {
        let is_watched = stdio.log || policy.limits.max_output_bytes.is_some();
        let mut streams = Self { is_logged: stdio.log, ..Self::default() };
        let mut passed = Vec::new();
        let wiring =
            streams.wire(stdio, is_watched, &mut passed).cannot("connect the standard streams")?;
        Ok((streams, wiring, passed))
    }

    fn wire(
        &mut self,
        stdio: Stdio,
        is_watched: bool,
        passed: &mut Vec<OwnedFd>,
    ) -> io::Result<[Stream; 3]> {
        // One pipe for both keeps their order.
        let is_merged = is_same_file(stdio.stdout.as_ref(), stdio.stderr.as_ref());
        let mut wiring = [Stream::Null; 3];
        for (number, given) in [stdio.stdin, stdio.stdout, stdio.stderr].into_iter().enumerate() {
            let is_input = number == 0;
            let (stream, descriptor): (fn(usize) -> Stream, _) = match (kind(given.as_ref()), given)
            {
                _ if number == 2 && is_merged => {
                    wiring[2] = wiring[1];
                    continue;
                }
                (Kind::Terminal, Some(terminal)) => {
                    if number < 2 || !matches!(wiring[1], Stream::Terminal(_)) {
                        self.screen = Some(terminal.try_clone()?);
                    }
                    (Stream::Terminal, terminal)
                }
                (Kind::Null, _) if is_input || !is_watched => continue,
                (_, Some(source)) if is_input => {
                    let (reader, writer) = io::pipe()?;
                    self.input = Some(Input {
                        source: source.into(),
                        unread: reader.try_clone()?,
                        pipe: writer,
                    });
                    (Stream::Passed, reader.into())
                }
                (_, sink) => {
                    let (reader, writer) = io::pipe()?;
                    self.outputs.push((reader.into(), sink));
                    (Stream::Passed, writer.into())
                }
            };
            wiring[number] = stream(passed.len());
            passed.push(descriptor);
        }
        Ok(wiring)
    }

    /// For a command that `exec` started. It counts on the jail's `meter`, and hears in its own
    /// `inbox` when its output is through. What it leaves running then prints to the jail's log.
    pub(super) fn of_command(self, meter: &Meter, inbox: Sender) -> Self {
        Self { meter: Arc::new(meter.sibling()), command: Some(inbox), ..self }
    }

    /// Starts carrying the terminal and the input. The output pipes wait for [`Relays::wake`].
    pub fn relay(self, terminal: Option<&OwnedFd>, log: PathBuf, node: &Node) -> Result<Relays> {
        let Self { outputs: dormant, is_logged, meter, command, .. } = self;
        let mut relays = Relays { dormant, is_logged, meter, command, log, ..Relays::default() };
        if let Some(master) = terminal {
            let slave = open_slave(master).cannot("open the jail's terminal")?;
            let source = master.try_clone().cannot("read the jail's terminal")?;
            relays.carry((source, self.screen), Some(slave), node)?;
        }
        if let Some(input) = self.input {
            let (stopped, stop) = io::pipe().cannot("create a pipe")?;
            let (alive, ended) = mpsc::channel();
            subjail_base::threads::spawn(move || {
                input.carry(&stopped);
                drop(alive);
            })?;
            relays.input = Some((stop, ended));
        }
        Ok(relays)
    }
}

impl Relays {
    /// The supervisor calls [`Relays::wake`] when one of these is readable.
    pub(super) fn dormant(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.dormant.iter().map(|(source, _)| source.as_fd())
    }

    /// Starts a thread for each pipe that has output or, the last time, may still get some.
    pub(super) fn wake(&mut self, node: &Node, is_last_time: bool) -> Result<()> {
        for (source, sink) in std::mem::take(&mut self.dormant) {
            let mut polled = [PollFd::new(&source, PollFlags::IN)];
            let _ = poll(&mut polled, Some(&Default::default()));
            match polled[0].revents() {
                PollFlags::HUP => {}
                idle if idle.is_empty() && !is_last_time => self.dormant.push((source, sink)),
                _ => self.carry((source, sink), None, node)?,
            }
        }
        Ok(())
    }

    fn carry(
        &mut self,
        (source, sink): (OwnedFd, Option<OwnedFd>),
        console: Option<OwnedFd>,
        node: &Node,
    ) -> Result<()> {
        let has_no_end = console.is_some() || self.command.is_some();
        let output = Output {
            cutoff: has_no_end.then(|| self.new_cutoff()).transpose()?.map(Cutoff::new),
            console,
            is_file: kind(sink.as_ref()) == Kind::File,
            sink: sink.map(File::from),
            log: self.is_logged.then(|| open_log(&self.log)).transpose().cannot("open the log")?,
            meter: self.meter.clone(),
        };
        let (jail, most) = (node.inbox.clone(), node.limits.max_output_bytes);
        // The command's own meter holds its caller's terminal, which a server must not keep open.
        let meter = Arc::new(self.meter.sibling());
        let (command, log) = (self.command.clone(), self.log.clone());
        subjail_base::threads::spawn(move || {
            let carry = |output: Output, source| {
                let end = |ending: Ending| {
                    // One command's broken stdout is no reason to close a jail.
                    let is_jails = matches!(ending, Ending::Limit(_)) || command.is_none();
                    let inboxes = command.iter().chain(is_jails.then_some(&jail));
                    inboxes.for_each(|inbox| inbox.send(Message::End(ending.clone())));
                };
                output.carry(source, most).map_err(end).ok().flatten()
            };
            let rest = carry(output, source.into());
            command.as_ref().unwrap_or(&jail).send(Message::Drained);
            if let Some(source) = rest.filter(|_| command.is_some()) {
                let log = open_log(&log).ok();
                let to_log =
                    Output { sink: None, is_file: false, console: None, cutoff: None, log, meter };
                carry(to_log, source);
            }
        })?;
        self.outputs += 1;
        Ok(())
    }

    fn new_cutoff(&mut self) -> Result<PipeReader> {
        let (stopped, stop) = io::pipe().cannot("create a pipe")?;
        self.cutoffs.push(stop);
        Ok(stopped)
    }

    pub(super) fn has_queried_terminal(&self) -> bool {
        lock(&self.meter.screen).has_asked()
    }

    /// While the command is suspended, the terminal is the shell's. This can block on it.
    pub(super) fn set_suspended(&self, is_suspended: bool) {
        lock(&self.meter.screen).set_frozen(is_suspended);
    }

    /// For when the command has ended. What it printed is still passed on.
    pub(super) fn stop(&mut self) {
        self.cutoffs.clear();
        if let Some((stop, ended)) = self.input.take() {
            drop(stop);
            let _ = ended.recv_timeout(INPUT_PATIENCE);
        }
    }
}
