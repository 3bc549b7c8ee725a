//! Carries the bytes of an output stream.

use std::fs::File;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};
use subjail_base::threads::lock;
use subjail_policy::Limit;

use super::inbox::Ending;
use super::screen::Screen;

pub(super) const BUFFER_BYTES: usize = 64 << 10;
/// Enough to empty the largest pipe, and a terminal, which gives 4 KiB at a time.
const LAST_READS: usize = 64;

#[derive(Default)]
pub(super) struct Meter {
    printed: Arc<AtomicU64>,
    /// The part that went to the log or the caller's files, and so counts towards `--disk`.
    pub to_files: Arc<AtomicU64>,
    pub screen: Mutex<Screen>,
}

impl Meter {
    /// Counts towards the same limits, for another terminal.
    pub fn sibling(&self) -> Self {
        let (printed, to_files) = (self.printed.clone(), self.to_files.clone());
        Self { printed, to_files, screen: Mutex::default() }
    }
}

/// Ends a relay whose source has no end of its own: a terminal, or the pipe of a command that may
/// have left a server running.
pub(super) struct Cutoff {
    /// Its other end closes when the command has ended.
    stopped: PipeReader,
    /// From then on, how many more reads may still find the command's own output.
    reads_left: Option<usize>,
}

impl Cutoff {
    pub fn new(stopped: PipeReader) -> Self {
        Self { stopped, reads_left: None }
    }

    fn has_more(&mut self, source: &File) -> bool {
        let mut both =
            [PollFd::new(source, PollFlags::IN), PollFd::new(&self.stopped, PollFlags::IN)];
        let mut look = || {
            let is_polled = rustix::io::retry_on_intr(|| poll(&mut both, None)).is_ok();
            [0, 1].map(|index| is_polled && !both[index].revents().is_empty())
        };
        // The last output may have come between the look at the one and at the other.
        let [is_readable, is_stopped] = Some(look()).filter(|it| it[0]).unwrap_or_else(look);
        if is_stopped {
            self.reads_left = Some(self.reads_left.unwrap_or(LAST_READS).saturating_sub(1));
        }
        is_readable && self.reads_left != Some(0)
    }
}

/// Keeps a terminal up for a command that closes it and opens `/dev/tty` later.
pub(super) fn open_slave(master: &OwnedFd) -> io::Result<OwnedFd> {
    Ok(ioctl_tiocgptpeer(master, OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?)
}

pub(super) struct Output {
    pub sink: Option<File>,
    pub is_file: bool,
    /// The slave side, if the source is a terminal.
    pub console: Option<OwnedFd>,
    pub cutoff: Option<Cutoff>,
    pub log: Option<File>,
    pub meter: Arc<Meter>,
}

impl Output {
    /// Gives the source back if it was cut off. An error says why the run must end. If the reader
    /// leaves, the source is closed, so the command sees a broken pipe as it would have.
    pub fn carry(mut self, source: File, most: Option<u64>) -> Result<Option<File>, Ending> {
        let result = self.copy(source, most);
        if let (Some(_), Some(mut terminal)) = (&self.console, self.sink.as_ref()) {
            // The write can block, so it is not made under the lock.
            let resets = lock(&self.meter.screen).take_resets();
            let _ = terminal.write_all(&resets);
        }
        result
    }

    fn copy(&mut self, mut source: File, most: Option<u64>) -> Result<Option<File>, Ending> {
        let mut buffer = vec![0; BUFFER_BYTES];
        while self.cutoff.as_mut().is_none_or(|cutoff| cutoff.has_more(&source)) {
            let read = patiently(&mut source, PollFlags::IN, |source| source.read(&mut buffer));
            let Ok(length @ 1..) = read else { return Ok(None) };
            let before = self.meter.printed.fetch_add(length as u64, Ordering::Relaxed);
            let allowed =
                most.map_or(length, |most| most.saturating_sub(before).min(length as u64) as usize);
            match self.deliver(&buffer[..allowed]) {
                _ if allowed < length => return Err(Ending::Limit(Limit::MaxOutput)),
                Ok(()) => {}
                Err(cause) if self.has_reader_left(&cause) => return Ok(None),
                Err(cause) => {
                    return Err(Ending::Failed(format!(
                        "cannot write the command's output: {cause}"
                    )));
                }
            }
        }
        Ok(Some(source))
    }

    fn has_reader_left(&self, error: &io::Error) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionReset};
        let has_hung_up = self.console.is_some() && Errno::from_io_error(error) == Some(Errno::IO);
        has_hung_up || matches!(error.kind(), BrokenPipe | ConnectionReset)
    }

    fn deliver(&self, bytes: &[u8]) -> io::Result<()> {
        if let Some(mut log) = self.log.as_ref() {
            log.write_all(bytes)?;
        }
        let copies = u64::from(self.is_file) + u64::from(self.log.is_some());
        self.meter.to_files.fetch_add(copies * bytes.len() as u64, Ordering::Relaxed);
        let terminal = self.sink.as_ref().filter(|_| self.console.is_some());
        let adapted = terminal.map(|terminal| lock(&self.meter.screen).adapt(bytes, terminal));
        let mut bytes = adapted.as_deref().unwrap_or(bytes);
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
