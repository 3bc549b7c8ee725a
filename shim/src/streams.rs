//! The command's standard streams, and the jail's own terminal.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, open};
use rustix::{process, pty, stdio, termios};

use crate::Stream;

pub(crate) struct Terminal {
    pub master: OwnedFd,
    pub slave: OwnedFd,
}

/// Opens a terminal if a stream wants one, and makes it this session's. With the command's parent as
/// the session's leader, the command's process group is not orphaned, so Ctrl-Z stops it.
pub(crate) fn open_terminal(
    streams: &[Stream; 3],
    passed: &[OwnedFd],
) -> io::Result<Option<Terminal>> {
    let model = streams.iter().find_map(|stream| match stream {
        Stream::Terminal(index) => passed.get(*index),
        _ => None,
    });
    let Some(model) = model else { return Ok(None) };
    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let master = pty::openpt(flags)?;
    pty::unlockpt(&master)?;
    let slave = pty::ioctl_tiocgptpeer(&master, flags)?;
    // Other settings are those of a program that has the caller's terminal now, such as a pager.
    let settings = termios::tcgetattr(model)?;
    if settings.local_modes.contains(termios::LocalModes::ICANON) {
        termios::tcsetattr(&slave, termios::OptionalActions::Now, &settings)?;
    }
    termios::tcsetwinsize(&slave, termios::tcgetwinsize(model)?)?;
    process::ioctl_tiocsctty(&slave)?;
    Ok(Some(Terminal { master, slave }))
}

/// The descriptors that a plan's streams stand for.
#[derive(Clone, Copy)]
pub(crate) struct Sources<'a> {
    pub passed: &'a [OwnedFd],
    pub slave: Option<&'a OwnedFd>,
}

impl Sources<'_> {
    /// Gives this process its streams, and a process group of its own in the terminal's foreground.
    pub fn connect(self, streams: [Stream; 3]) -> io::Result<()> {
        process::setpgid(None, None)?;
        self.slave.map(|slave| termios::tcsetpgrp(slave, process::getpid())).transpose()?;
        let null = open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
        let [input, output, error] = streams.map(|stream| {
            let source = match stream {
                Stream::Null => Some(&null),
                Stream::Passed(index) => self.passed.get(index),
                Stream::Terminal(_) => self.slave,
            };
            source.ok_or(io::ErrorKind::InvalidInput)
        });
        stdio::dup2_stdin(input?)?;
        stdio::dup2_stdout(output?)?;
        Ok(stdio::dup2_stderr(error?)?)
    }
}
