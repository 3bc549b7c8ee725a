//! Passes keys to the jail's terminal, and takes the caller's only as far as the command needs.
//!
//! While the jail's terminal works line by line, the caller's is left as it is, and a line is taken
//! from it when the command reads. A pager in the same pipeline thus keeps its keys, and the shell
//! what was typed ahead. When the command asks for single keys, the caller's terminal goes raw.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex};

use super::terminal::{Terminal, has_modes, is_readable};

const BY_LINES: LocalModes = LocalModes::ICANON.union(LocalModes::ECHO);
/// How often to check for what raises no event, such as `fg` on a running job.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A command that waits in `poll` cannot be seen to, so it gets a line that has lain this long.
const UNCLAIMED: Duration = Duration::from_secs(1);

pub(super) struct Keyboard {
    terminal: Terminal,
    pump: Arc<KeyPump>,
    /// The command's side of the jail's terminal. A jail may not open that of its child.
    slave: Option<OwnedFd>,
    /// Whether the output goes to the terminal, and not down a pipeline that may want the keys.
    is_alone: bool,
    is_stdin: bool,
    line_since: Option<Instant>,
    has_taken_a_line: bool,
}

/// The half that passes keys on and waits. Both can block, so it works without the job's lock.
pub(super) struct KeyPump {
    keys: File,
    master: File,
    /// Readable after the settings of the jail's terminal have changed.
    changes: OwnedFd,
}

#[derive(Default)]
pub(super) struct KeyBatch {
    pub keys: Vec<u8>,
    pub has_suspend_key: bool,
    /// Whether to read again as soon as a key comes, and not only after the interval.
    is_listening: bool,
}

impl Keyboard {
    pub fn new(master: OwnedFd) -> io::Result<Self> {
        let terminal = Terminal::open()?;
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let slave = ioctl_tiocgptpeer(&master, flags).ok();
        let changes = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        if let Some(slave) = &slave {
            rustix::fs::fcntl_setfl(slave, OFlags::NONBLOCK)?;
            // New settings wake a terminal's writers.
            let on_wake = epoll::EventFlags::OUT | epoll::EventFlags::ET;
            epoll::add(&changes, slave, epoll::EventData::new_u64(0), on_wake)?;
        }
        Ok(Self {
            pump: Arc::new(KeyPump {
                keys: terminal.file.try_clone()?,
                master: master.into(),
                changes,
            }),
            terminal,
            slave,
            is_alone: io::stdout().is_terminal(),
            is_stdin: io::stdin().is_terminal(),
            line_since: None,
            has_taken_a_line: false,
        })
    }

    pub fn pump(&self) -> Arc<KeyPump> {
        self.pump.clone()
    }

    pub fn copy_size(&self) {
        let size = termios::tcgetwinsize(&self.terminal.file);
        let _ = size.map(|size| termios::tcsetwinsize(&self.pump.master, size));
    }

    /// Leaves the caller's terminal as it was found, with no answer to the jail waiting in it.
    pub fn release(&mut self, may_have_asked: bool) {
        if may_have_asked && self.is_free() {
            self.terminal.discard_answers();
        }
        self.terminal.restore();
    }

    pub fn resume(&mut self) {
        self.copy_size();
        self.follow_mode();
    }

    /// Reads the keys that are the command's. `None` once the terminal is gone.
    pub fn read_keys(&mut self) -> Option<KeyBatch> {
        self.follow_mode();
        if !self.is_free() {
            return Some(KeyBatch::default());
        }
        if !is_readable(&self.terminal.file, Duration::ZERO) {
            self.line_since = None;
            return Some(KeyBatch { is_listening: true, ..KeyBatch::default() });
        }
        if !self.terminal.is_raw() && !self.is_line_wanted() {
            return Some(KeyBatch::default());
        }
        let mut keys = vec![0; 4096];
        let length = match self.terminal.file.read(&mut keys) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Some(KeyBatch::default());
            }
            read => read.ok()?,
        };
        keys.truncate(length);
        // This fails on a terminal that has hung up.
        let codes = termios::tcgetattr(&self.terminal.file).ok()?.special_codes;
        let has_suspend_key =
            self.terminal.is_raw() && keys.contains(&codes[SpecialCodeIndex::VSUSP]);
        if !self.terminal.is_raw() {
            (self.line_since, self.has_taken_a_line) = (None, true);
            self.set_edited_elsewhere(!keys.is_empty());
            keys.extend(keys.is_empty().then_some(codes[SpecialCodeIndex::VEOF]));
        }
        Some(KeyBatch { keys, has_suspend_key, is_listening: true })
    }

    /// Whether neither the shell nor another program of the pipeline has the terminal.
    fn is_free(&self) -> bool {
        !self.terminal.is_in_background()
            && (self.is_alone || self.terminal.is_raw() || has_modes(&self.terminal.file, BY_LINES))
    }

    fn follow_mode(&mut self) {
        let wants_keys = !has_modes(&self.pump.master, BY_LINES);
        // A shell goes back to lines for each command, and keys must not get lost in between.
        let keeps_keys = self.is_alone && self.terminal.is_raw();
        let cannot_use_lines = self.is_alone
            && self.is_stdin
            && (self.slave.is_none() || !has_modes(&self.terminal.file, LocalModes::ICANON));
        if self.is_free() && (wants_keys || keeps_keys || cannot_use_lines) {
            if !self.terminal.is_raw() {
                self.copy_size();
            }
            self.terminal.make_raw();
            self.set_edited_elsewhere(false);
        } else {
            self.terminal.restore();
        }
    }

    fn is_line_wanted(&mut self) -> bool {
        let waited = self.line_since.get_or_insert_with(Instant::now).elapsed();
        let Some(slave) = &self.slave else { return self.is_stdin && waited >= POLL_INTERVAL };
        // Reading nothing fails only while another reader holds the terminal.
        let is_reading = rustix::io::read(slave, &mut [0_u8; 0]) == Err(Errno::AGAIN);
        let may_be_polling = self.is_stdin && (self.has_taken_a_line || waited >= UNCLAIMED);
        !is_readable(slave, Duration::ZERO) && (is_reading || may_be_polling)
    }

    /// With `EXTPROC`, the jail's terminal does not echo a line that the caller's has echoed.
    fn set_edited_elsewhere(&self, is_so: bool) {
        let Ok(mut settings) = termios::tcgetattr(&self.pump.master) else { return };
        if settings.local_modes.contains(LocalModes::EXTPROC) != is_so {
            settings.local_modes.set(LocalModes::EXTPROC, is_so);
            let _ = termios::tcsetattr(&self.pump.master, OptionalActions::Now, &settings);
        }
    }
}

impl KeyPump {
    /// Passes the keys on, and waits until it is time to read again.
    pub fn pass_on_and_wait(&self, batch: &KeyBatch) {
        let _ = (&self.master).write_all(&batch.keys);
        let sources = [Some(self.changes.as_fd()), batch.is_listening.then(|| self.keys.as_fd())];
        let mut polled: Vec<_> =
            sources.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        let _ = poll(&mut polled, Timespec::try_from(POLL_INTERVAL).ok().as_ref());
        let mut events = [std::mem::MaybeUninit::uninit()];
        let _ = epoll::wait(&self.changes, &mut events, Some(&Timespec::default()));
    }
}
