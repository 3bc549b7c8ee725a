//! Carries standard input, and leaves in it what the command does not read, as a shell loop expects.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, Write};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, splice, tee};

use super::relay::BUFFER_BYTES;

/// A command that has read this much of a pipe is assumed to want all of it, so from there on the
/// pipe is read ahead, which is faster.
const PEEKED_BYTES: usize = 1 << 20;

pub(super) struct Input {
    pub source: File,
    pub pipe: PipeWriter,
    /// The pipe's other end, to learn how much the command left in it.
    pub unread: PipeReader,
}

/// False once `stopped` is closed.
fn is_ready(descriptor: &dyn AsFd, flags: PollFlags, stopped: &PipeReader) -> bool {
    let mut both =
        [PollFd::from_borrowed_fd(descriptor.as_fd(), flags), PollFd::new(stopped, PollFlags::IN)];
    rustix::io::retry_on_intr(|| poll(&mut both, None)).is_ok() && both[1].revents().is_empty()
}

impl Input {
    pub fn carry(self, stopped: &PipeReader) {
        let _ = rustix::io::ioctl_fionbio(&self.pipe, true);
        if rustix::pipe::fcntl_getpipe_size(&self.source).is_ok() {
            let _ = self.peek(stopped);
            let _ = fcntl_setpipe_size(&self.pipe, BUFFER_BYTES);
        }
        self.feed(stopped);
    }

    /// A pipe cannot be rewound. So its bytes are copied with `tee`, and removed from it only once
    /// the command has read them.
    fn peek(&self, stopped: &PipeReader) -> io::Result<()> {
        let nowhere = File::options().write(true).open("/dev/null")?;
        // With room for one piece, the pipe is writable just when it is empty.
        fcntl_setpipe_size(&self.pipe, 1)?;
        let mut total = 0;
        while total < PEEKED_BYTES && is_ready(&self.source, PollFlags::IN, stopped) {
            let copied @ 1.. = tee(&self.source, &self.pipe, BUFFER_BYTES, SpliceFlags::NONBLOCK)?
            else {
                break;
            };
            let goes_on = is_ready(&self.pipe, PollFlags::OUT, stopped);
            let read =
                if goes_on { copied } else { copied.saturating_sub(unread_in(&self.unread)) };
            splice(&self.source, None, &nowhere, None, read, SpliceFlags::NONBLOCK)?;
            total += copied;
        }
        Ok(())
    }

    /// Afterwards a file stands where the command stopped reading.
    fn feed(self, stopped: &PipeReader) {
        let Self { mut source, mut pipe, unread } = self;
        let (mut buffer, mut pending, mut total) = (vec![0; BUFFER_BYTES], 0..0, 0);
        loop {
            let moved = if pending.is_empty() {
                is_ready(&source, PollFlags::IN, stopped).then(|| {
                    source
                        .read(&mut buffer)
                        .inspect(|&length| (pending, total) = (0..length, total + length))
                })
            } else {
                is_ready(&pipe, PollFlags::OUT, stopped).then(|| {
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
        is_ready(stopped, PollFlags::IN, stopped);
        // The command can add to its own pipe, which must not wind the file back past its start.
        let left = total.min(pending.len() + unread_in(&unread));
        let _ = source.seek_relative(-(left as i64));
    }
}

fn unread_in(pipe: &PipeReader) -> usize {
    rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize
}
