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
    mode: Mode,
    /// The settings from before it was changed.
    saved: Option<Termios>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    AsFound,
    /// Line by line with no echo, as for a password.
    Silent,
    Raw,
}

impl Terminal {
    /// The first standard stream that is a terminal.
    pub fn open() -> io::Result<Self> {
        let streams = [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()];
        let stream =
            streams.into_iter().find(IsTerminal::is_terminal).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { file: stream.try_clone_to_owned()?.into(), mode: Mode::AsFound, saved: None })
    }

    pub fn is_in_background(&self) -> bool {
        subjail_launcher::supervise::is_in_background(&self.file)
    }

    pub fn is_raw(&self) -> bool {
        self.mode == Mode::Raw
    }

    pub fn is_changed(&self) -> bool {
        self.mode != Mode::AsFound
    }

    pub fn was_found_with_lines(&self) -> bool {
        let has_lines = |saved: &Termios| saved.local_modes.contains(LocalModes::ICANON);
        self.saved.as_ref().map_or_else(|| has_modes(&self.file, LocalModes::ICANON), has_lines)
    }

    pub fn set_mode(&mut self, mode: Mode) {
        // A shell resets the terminal when a signal stops its job.
        let was_reset = self.is_changed() && has_modes(&self.file, LocalModes::ECHO);
        if std::mem::replace(&mut self.mode, mode) == mode && !was_reset {
            return;
        }
        let found = self.saved.take().or_else(|| termios::tcgetattr(&self.file).ok());
        let Some(mut settings) = found else { return };
        self.saved = self.is_changed().then(|| settings.clone());
        match mode {
            // In the background the settings are the shell's, and are left alone.
            Mode::AsFound if self.is_in_background() => return,
            Mode::AsFound => {}
            Mode::Silent => settings.local_modes.remove(LocalModes::ECHO),
            Mode::Raw => settings.make_raw(),
        }
        let _ = termios::tcsetattr(&self.file, OptionalActions::Now, &settings);
    }

    /// Reads away the answers to whatever the terminal was asked, also those still on their way.
    pub fn discard_answers(&mut self) {
        self.set_mode(Mode::Raw);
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
        self.set_mode(Mode::AsFound);
    }
}

pub(super) fn has_modes(terminal: impl AsFd, modes: LocalModes) -> bool {
    termios::tcgetattr(terminal).is_ok_and(|settings| settings.local_modes.contains(modes))
}

pub(super) fn is_readable(terminal: impl AsFd, within: Duration) -> bool {
    let timeout = Timespec::try_from(within).unwrap_or_default();
    poll(&mut [PollFd::new(&terminal, PollFlags::IN)], Some(&timeout)) == Ok(1)
}
