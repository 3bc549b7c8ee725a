//! A jail's standard streams. It is handed anonymous pipes and its own terminal, and nothing else:
//! a descriptor of a host file, socket or terminal would reach past the jail.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{FileType, fstat, fstatfs, makedev};
use subjail_policy::{Limit, Policy};
use subjail_shim::Stream;

use super::inbox::{Ending, Message};
use super::tree::Node;
use crate::error::Context;
use crate::store::LiveRun;
use crate::{Result, Stdio};

const PIPEFS_MAGIC: u64 = 0x5049_5045;
const BUFFER_BYTES: usize = 64 << 10;

/// The launcher's ends of the streams, before the jail exists.
#[derive(Default)]
pub(crate) struct Streams {
    input: Option<Input>,
    outputs: Vec<(OwnedFd, Option<OwnedFd>)>,
    /// Where the output of the jail's terminal goes.
    screen: Option<OwnedFd>,
    log: Option<Arc<File>>,
}

/// The threads that carry the streams.
#[derive(Default)]
pub(crate) struct Relays {
    /// How many will still send [`Message::Drained`].
    pub(super) outputs: usize,
    pub(super) meter: Arc<Meter>,
    /// Closing the pipe stops the thread.
    input: Option<(PipeWriter, std::thread::JoinHandle<()>)>,
}

#[derive(Default)]
pub(super) struct Meter {
    printed: AtomicU64,
    /// The part that went to the log or the caller's files, and so counts towards `--disk`.
    pub to_files: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Null,
    Pipe,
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
        FileType::Fifo if fstatfs(descriptor).is_ok_and(|on| on.f_type as u64 == PIPEFS_MAGIC) => {
            Kind::Pipe
        }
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
    pub fn prepare(
        stdio: Stdio,
        policy: &Policy,
        run: &LiveRun,
    ) -> Result<(Self, [Stream; 3], Vec<OwnedFd>)> {
        let log = stdio.log.then(|| run.open_log()).transpose()?.map(Arc::new);
        let is_watched = log.is_some() || policy.limits.max_output_bytes.is_some();
        let mut streams = Self { log, ..Self::default() };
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
                (Kind::Pipe, Some(pipe)) if is_input || !is_watched => (Stream::Passed, pipe),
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

    /// Starts a thread for each stream that is not passed straight through.
    pub fn relay(mut self, terminal: Option<&OwnedFd>, node: &Arc<Node>) -> Result<Relays> {
        let mut relays = Relays::default();
        if let Some(master) = terminal {
            self.outputs
                .push((master.try_clone().cannot("read the jail's terminal")?, self.screen));
        }
        for (source, sink) in self.outputs {
            let output = Output {
                is_file: kind(sink.as_ref()) == Kind::File,
                sink: sink.map(File::from),
                log: self.log.clone(),
                meter: relays.meter.clone(),
            };
            let (inbox, most) = (node.inbox.clone(), node.limits.max_output_bytes);
            super::spawn(move || {
                if output.carry(source.into(), most) {
                    inbox.send(Message::End(Ending::Limit(Limit::MaxOutput)));
                }
                inbox.send(Message::Drained);
            })?;
            relays.outputs += 1;
        }
        if let Some(input) = self.input {
            let (stopped, stop) = io::pipe().cannot("create a pipe")?;
            relays.input = Some((stop, super::spawn(move || input.carry(&stopped))?));
        }
        Ok(relays)
    }
}

impl Relays {
    pub(super) fn stop_input(&mut self) {
        if let Some((stop, thread)) = self.input.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

struct Output {
    sink: Option<File>,
    is_file: bool,
    log: Option<Arc<File>>,
    meter: Arc<Meter>,
}

impl Output {
    /// Returns whether the output went past `most`. If the sink fails, the source is closed, so the
    /// command sees a broken pipe as it would have.
    fn carry(self, mut source: File, most: Option<u64>) -> bool {
        let mut buffer = vec![0; BUFFER_BYTES];
        while let Ok(length @ 1..) =
            patiently(&mut source, PollFlags::IN, |source| source.read(&mut buffer))
        {
            let before = self.meter.printed.fetch_add(length as u64, Ordering::Relaxed);
            let allowed =
                most.map_or(length, |most| most.saturating_sub(before).min(length as u64) as usize);
            let is_delivered = self.deliver(&buffer[..allowed]).is_ok();
            if allowed < length || !is_delivered {
                return allowed < length;
            }
        }
        false
    }

    fn deliver(&self, mut bytes: &[u8]) -> io::Result<()> {
        if let Some(log) = &self.log {
            (&**log).write_all(bytes)?;
        }
        let copies = u64::from(self.is_file) + u64::from(self.log.is_some());
        self.meter.to_files.fetch_add(copies * bytes.len() as u64, Ordering::Relaxed);
        while let (Some(mut sink), [_, ..]) = (self.sink.as_ref(), bytes) {
            bytes = &bytes[patiently(&mut sink, PollFlags::OUT, |sink| sink.write(bytes))?..];
        }
        Ok(())
    }
}

/// Retries `transfer` on a descriptor that its other users may have made non-blocking.
fn patiently<F: AsFd>(
    file: &mut F,
    ready: PollFlags,
    mut transfer: impl FnMut(&mut F) -> io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match transfer(file) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                let _ = poll(&mut [PollFd::new(file, ready)], None);
            }
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            done => return done,
        }
    }
}

struct Input {
    source: File,
    pipe: PipeWriter,
    /// The pipe's other end, to learn how much the command left in it.
    unread: PipeReader,
}

impl Input {
    /// Afterwards a file stands where the command stopped reading, as a shell loop expects.
    fn carry(self, stopped: &PipeReader) {
        let Self { mut source, mut pipe, unread } = self;
        let _ = rustix::io::ioctl_fionbio(&pipe, true);
        let is_ready = |descriptor: &dyn AsFd, flags| {
            let mut both = [
                PollFd::from_borrowed_fd(descriptor.as_fd(), flags),
                PollFd::new(stopped, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| poll(&mut both, None)).is_ok()
                && both[1].revents().is_empty()
        };
        let (mut buffer, mut pending) = (vec![0; BUFFER_BYTES], 0..0);
        loop {
            let moved = if pending.is_empty() {
                is_ready(&source, PollFlags::IN)
                    .then(|| source.read(&mut buffer).inspect(|&length| pending = 0..length))
            } else {
                is_ready(&pipe, PollFlags::OUT).then(|| {
                    pipe.write(&buffer[pending.clone()]).inspect(|length| pending.start += length)
                })
            };
            match moved {
                Some(Ok(1..)) => {}
                Some(Err(error))
                    if matches!(
                        error.kind(),
                        io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                    ) => {}
                _ => break,
            }
        }
        drop(pipe);
        is_ready(stopped, PollFlags::IN);
        let left = pending.len() as u64 + rustix::io::ioctl_fionread(&unread).unwrap_or(0);
        let _ = source.seek_relative(-left.cast_signed());
    }
}
