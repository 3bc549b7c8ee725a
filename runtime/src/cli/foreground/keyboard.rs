//! Passes keys to the jail's terminal, and takes the caller's only as far as the command needs.
//!
//! While the jail's terminal works line by line, so does the caller's, and a line is taken from it
//! only when the command waits for one. A pager in the same pipeline thus keeps its keys, and the
//! shell what was typed ahead. When the command asks for single keys, the caller's terminal goes raw.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer};
use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex};

use super::readers::is_polled;
use super::terminal::{Mode, Terminal, has_modes, is_readable};

const BY_LINES: LocalModes = LocalModes::ICANON.union(LocalModes::ECHO);
/// How often to check for what raises no event, such as `fg` on a running job.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a line lies before it goes to a command that may want it but is not seen to wait.
const UNCLAIMED: Duration = Duration::from_secs(1);

pub(super) struct Keyboard {
    terminal: Terminal,
    pump: Arc<KeyPump>,
    /// The command's side of the jail's terminal. A jail may not open that of its child.
    slave: Option<OwnedFd>,
    /// Whether the output goes to the terminal, and not down a pipeline that may want the keys.
    is_alone: bool,
    is_stdin: bool,
    /// When the waiting line was first seen.
    line_since: Option<Instant>,
    /// Whether the last line went to a command that was not seen to wait for it.
    gave_unasked: bool,
    /// The command's process group.
    first_job: Option<Pid>,
    /// Whether the command has put another job in the foreground, as a shell does.
    has_job_control: bool,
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
        let first_job = termios::tcgetpgrp(&master).ok();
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
            gave_unasked: false,
            first_job,
            has_job_control: false,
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
        self.terminal.set_mode(Mode::AsFound);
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
            self.line_since = None;
            self.set_edited_elsewhere(!keys.is_empty());
            keys.extend(keys.is_empty().then_some(codes[SpecialCodeIndex::VEOF]));
        }
        Some(KeyBatch { keys, has_suspend_key, is_listening: true })
    }

    /// Whether neither the shell nor another program of the pipeline has the terminal.
    fn is_free(&self) -> bool {
        !self.terminal.is_in_background()
            && (self.is_alone
                || self.terminal.is_changed()
                || has_modes(&self.terminal.file, BY_LINES))
    }

    fn follow_mode(&mut self) {
        let master = &self.pump.master;
        self.has_job_control |= termios::tcgetpgrp(master).ok() != self.first_job;
        let wants_keys = !has_modes(master, LocalModes::ICANON);
        // A shell goes back to lines for each command, but Ctrl-C and Ctrl-Z stay its own affair.
        let is_shell = self.is_alone && self.terminal.is_raw() && self.has_job_control;
        let cannot_use_lines = self.is_alone
            && self.is_stdin
            && (self.slave.is_none() || !self.terminal.was_found_with_lines());
        let mode = match () {
            () if !self.is_free() => Mode::AsFound,
            () if wants_keys || is_shell || cannot_use_lines => Mode::Raw,
            () if !has_modes(master, LocalModes::ECHO) => Mode::Silent,
            () => Mode::AsFound,
        };
        if mode == Mode::Raw {
            if !self.terminal.is_raw() {
                self.copy_size();
            }
            self.set_edited_elsewhere(false);
        }
        self.terminal.set_mode(mode);
    }

    fn is_line_wanted(&mut self) -> bool {
        let waited = self.line_since.get_or_insert_with(Instant::now).elapsed();
        let Some(slave) = &self.slave else { return self.is_stdin && waited >= POLL_INTERVAL };
        if is_readable(slave, Duration::ZERO) {
            return false;
        }
        // Reading nothing fails only while another reader holds the terminal.
        let is_reading = rustix::io::read(slave, &mut [0_u8; 0]) == Err(Errno::AGAIN);
        let is_waiting = if is_reading { Some(true) } else { is_polled(&self.pump.master, slave) };
        // A command that only peeks for input is never seen to wait. The shell will not miss an
        // empty line, so that is passed on anyway, and a command that reads it gets the next too.
        let is_empty =
            rustix::io::ioctl_fionread(&self.terminal.file).is_ok_and(|bytes| bytes <= 1);
        let may_want_it =
            self.gave_unasked || waited >= UNCLAIMED && (is_empty || is_waiting.is_none());
        let is_wanted = is_waiting == Some(true) || self.is_stdin && may_want_it;
        self.gave_unasked = is_wanted && is_waiting != Some(true);
        is_wanted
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
