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

#[derive(Default)]
pub(super) struct Meter {
    printed: AtomicU64,
    /// The part that went to the log or the caller's files, and so counts towards `--disk`.
    pub to_files: AtomicU64,
    pub screen: Mutex<Screen>,
}

/// What the relay of the jail's terminal has besides.
pub(super) struct Console {
    /// A terminal's output has no end while anyone holds it, so this pipe closes in its place.
    stopped: PipeReader,
    /// Keeps the terminal up for a command that closes it and opens `/dev/tty` later.
    _slave: OwnedFd,
}

impl Console {
    pub fn new(master: &OwnedFd, stopped: PipeReader) -> io::Result<Self> {
        let slave = ioctl_tiocgptpeer(master, OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        Ok(Self { stopped, _slave: slave })
    }

    fn has_more(&self, master: &File) -> bool {
        let mut both =
            [PollFd::new(master, PollFlags::IN), PollFd::new(&self.stopped, PollFlags::IN)];
        // The last output may have come between the look at the one and at the other.
        let mut is_readable = || {
            rustix::io::retry_on_intr(|| poll(&mut both, None)).is_ok()
                && !both[0].revents().is_empty()
        };
        is_readable() || is_readable()
    }
}

pub(super) struct Output {
    pub sink: Option<File>,
    pub is_file: bool,
    pub console: Option<Console>,
    pub log: Option<File>,
    pub meter: Arc<Meter>,
}

impl Output {
    /// Returns why the run must end, if it must. If the reader leaves, the source is closed, so the
    /// command sees a broken pipe as it would have.
    pub fn carry(self, mut source: File, most: Option<u64>) -> Option<Ending> {
        let mut buffer = vec![0; BUFFER_BYTES];
        while self.console.as_ref().is_none_or(|console| console.has_more(&source))
            && let Ok(length @ 1..) =
                patiently(&mut source, PollFlags::IN, |source| source.read(&mut buffer))
        {
            let before = self.meter.printed.fetch_add(length as u64, Ordering::Relaxed);
            let allowed =
                most.map_or(length, |most| most.saturating_sub(before).min(length as u64) as usize);
            match self.deliver(&buffer[..allowed]) {
                _ if allowed < length => return Some(Ending::Limit(Limit::MaxOutput)),
                Ok(()) => {}
                Err(cause) if self.has_reader_left(&cause) => break,
                Err(cause) => {
                    return Some(Ending::Failed(format!(
                        "cannot write the command's output: {cause}"
                    )));
                }
            }
        }
        None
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
