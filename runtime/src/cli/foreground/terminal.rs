//! The caller's terminal, and the settings that must be put back on it.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{self, LocalModes, OptionalActions, Termios};

/// Every terminal answers this, and after all that was asked before.
const STATUS_QUESTION: &[u8] = b"\x18\x1b[5n";
const STATUS_ANSWER: &[u8] = b"\x1b[0n";
const ANSWER_TIME: Duration = Duration::from_millis(500);
/// The jail may have asked for the status too, so answers are over only after this much silence.
const SILENCE: Duration = Duration::from_millis(25);
const LONGEST_DISCARD: Duration = Duration::from_secs(3);

pub(super) struct Terminal {
    pub file: File,
    /// The settings from before it was made raw.
    saved: Option<Termios>,
}

impl Terminal {
    /// The first standard stream that is a terminal.
    pub fn open() -> io::Result<Self> {
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let stream =
            streams.into_iter().find(IsTerminal::is_terminal).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { file: stream.try_clone_to_owned()?.into(), saved: None })
    }

    pub fn is_in_background(&self) -> bool {
        subjail_launcher::supervise::is_in_background(&self.file)
    }

    pub fn is_raw(&self) -> bool {
        self.saved.is_some()
    }

    pub fn make_raw(&mut self) {
        // A shell resets the terminal when a signal stops its job.
        if self.is_raw() && !has_modes(&self.file, LocalModes::ICANON) {
            return;
        }
        if let Ok(mut settings) = termios::tcgetattr(&self.file) {
            self.saved = Some(settings.clone());
            settings.make_raw();
            let _ = termios::tcsetattr(&self.file, OptionalActions::Now, &settings);
        }
    }

    /// In the background the settings are the shell's, and are left alone.
    pub fn restore(&mut self) {
        if let Some(saved) = self.saved.take().filter(|_| !self.is_in_background()) {
            let _ = termios::tcsetattr(&self.file, OptionalActions::Now, &saved);
        }
    }

    /// Reads away the answers to whatever the terminal was asked, also those still on their way.
    pub fn discard_answers(&mut self) {
        self.make_raw();
        let (start, mut heard) = (Instant::now(), Vec::new());
        let mut is_answered = self.file.write_all(STATUS_QUESTION).is_err();
        let mut bytes = [0; 4096];
        while start.elapsed() < LONGEST_DISCARD
            && is_readable(
                &self.file,
                if is_answered {
                    SILENCE
                } else {
                    ANSWER_TIME.saturating_sub(start.elapsed()).max(SILENCE)
                },
            )
            && let Ok(length @ 1..) = self.file.read(&mut bytes)
        {
            heard.extend(&bytes[..length]);
            is_answered |= memchr::memmem::find(&heard, STATUS_ANSWER).is_some();
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.restore();
    }
}

pub(super) fn has_modes(terminal: impl AsFd, modes: LocalModes) -> bool {
    termios::tcgetattr(terminal).is_ok_and(|settings| settings.local_modes.contains(modes))
}

pub(super) fn is_readable(terminal: impl AsFd, within: Duration) -> bool {
    let timeout = Timespec::try_from(within).unwrap_or_default();
    poll(&mut [PollFd::new(&terminal, PollFlags::IN)], Some(&timeout)) == Ok(1)
}
