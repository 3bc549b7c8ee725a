//! The terminal, for as long as the view has it: its screen and its keys.

use std::collections::VecDeque;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ratatui_core::buffer::Buffer;
use ratatui_core::terminal::Terminal;
use ratatui_termion::TermionBackend;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use rustix::termios::{self, OptionalActions, Termios};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use subjail_base::error::Context;
use subjail_base::{Error, Result};

/// Switches to the alternate screen, and has the terminal mark pasted text.
const ENTER: &str = "\x1b[?1049h\x1b[?2004h\x1b[2J";
const LEAVE: &str = "\x1b[?2004l\x1b[?1049l\x1b[?25h";
const PASTE_START: &[u8] = b"\x1b[200~";
const PASTE_END: &[u8] = b"\x1b[201~";
/// How long the rest of a key's bytes may take. After that, an escape is the Escape key.
const KEY_TIME: Duration = Duration::from_millis(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Key {
    Char(char),
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
    Enter,
    Tab,
    Backspace,
    Escape,
    Interrupt,
    /// Pasted text never counts as commands.
    Paste(String),
    Other,
}

pub(super) struct Screen {
    terminal: Terminal<TermionBackend<BufWriter<Stdout>>>,
    settings: Termios,
    input: VecDeque<u8>,
    is_signalled: Arc<AtomicBool>,
    has_left: Arc<AtomicBool>,
}

impl Screen {
    /// `instead` tells what to use where there is no terminal.
    pub fn open(instead: &str) -> Result<Self> {
        let is_capable = std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        if !is_capable || !io::stdin().is_terminal() || !io::stdout().is_terminal() {
            return Err(Error::bad_input("this command needs a terminal", instead));
        }
        Self::take_over().cannot("set up the terminal")
    }

    fn take_over() -> io::Result<Self> {
        let (is_signalled, has_left) = <(Arc<AtomicBool>, Arc<AtomicBool>)>::default();
        for signal in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register_conditional_default(signal, has_left.clone())?;
            signal_hook::flag::register(signal, is_signalled.clone())?;
        }
        let terminal = Terminal::new(TermionBackend::new(BufWriter::new(io::stdout())))?;
        let settings = termios::tcgetattr(io::stdin())?;
        let mut raw = settings.clone();
        raw.make_raw();
        let screen = Self { terminal, settings, input: VecDeque::new(), is_signalled, has_left };
        // Keys that were typed ahead were meant for the shell.
        termios::tcsetattr(io::stdin(), OptionalActions::Flush, &raw)?;
        io::stdout().write_all(ENTER.as_bytes())?;
        Ok(screen)
    }

    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer)) -> Result<()> {
        self.terminal.draw(|frame| paint(frame.buffer_mut())).map(drop).cannot("draw the screen")
    }

    /// Makes the next `draw` write every cell, in case that something else printed.
    pub fn wipe(&mut self) -> Result<()> {
        let size = self.terminal.size().cannot("draw the screen")?;
        self.terminal.resize(size.into()).cannot("draw the screen")
    }

    pub fn is_signalled(&self) -> bool {
        self.is_signalled.load(Ordering::Relaxed)
    }

    pub fn has_typed_ahead(&self) -> bool {
        !self.input.is_empty()
    }

    pub fn key(&mut self, wait: Duration) -> Result<Option<Key>> {
        let mut wait = if self.input.is_empty() { wait } else { Duration::ZERO };
        loop {
            let has_more = self.read(wait).cannot("read the keyboard")?;
            let input = self.input.make_contiguous();
            let (key, length) = match decode(input) {
                Some(decoded) => decoded,
                None if input.is_empty() || input.starts_with(PASTE_START) && !has_more => {
                    return Ok(None);
                }
                None if has_more || wait != KEY_TIME => {
                    wait = KEY_TIME;
                    continue;
                }
                None => (if input == b"\x1b" { Key::Escape } else { Key::Other }, input.len()),
            };
            self.input.drain(..length);
            return Ok(Some(key));
        }
    }

    /// Returns whether any bytes came.
    fn read(&mut self, wait: Duration) -> io::Result<bool> {
        let (stdin, mut chunk) = (io::stdin(), [0; 4096]);
        match poll(&mut [PollFd::new(&stdin, PollFlags::IN)], wait.try_into().ok().as_ref()) {
            Ok(0) | Err(Errno::INTR) => return Ok(false),
            polled => polled?,
        };
        let length = rustix::io::read(&stdin, &mut chunk)?;
        self.input.extend(&chunk[..length]);
        if length == 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(true) }
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // The terminal may be gone.
        let _ = io::stdout().write_all(LEAVE.as_bytes()).and_then(|()| io::stdout().flush());
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Flush, &self.settings);
        self.has_left.store(true, Ordering::Relaxed);
    }
}

/// The first key of `input` and its length, unless only a part of it has come.
fn decode(input: &[u8]) -> Option<(Key, usize)> {
    if let Some(rest) = input.strip_prefix(PASTE_START) {
        let end = memchr::memmem::find(rest, PASTE_END)?;
        let text = String::from_utf8_lossy(&rest[..end]).replace("\r\n", "\n").replace('\r', "\n");
        return Some((Key::Paste(text), PASTE_START.len() + end + PASTE_END.len()));
    }
    Some(match input {
        [] | [0x1b] => return None,
        [0x1b, b'[' | b'O', rest @ ..] => {
            let last = rest.iter().position(|byte| (0x40..0x7f).contains(byte))?;
            let key = match &rest[..=last] {
                b"A" => Key::Up,
                b"B" => Key::Down,
                b"5~" => Key::PageUp,
                b"6~" => Key::PageDown,
                b"H" | b"1~" | b"7~" => Key::Home,
                b"F" | b"4~" | b"8~" => Key::End,
                _ => Key::Other,
            };
            (key, last + 3)
        }
        [0x1b, ..] => (Key::Escape, 1),
        [b'\r' | b'\n', ..] => (Key::Enter, 1),
        [b'\t', ..] => (Key::Tab, 1),
        [0x08 | 0x7f, ..] => (Key::Backspace, 1),
        [0x03, ..] => (Key::Interrupt, 1),
        _ => match input[..input.len().min(4)].utf8_chunks().next()?.valid().chars().next() {
            Some(character) => (Key::Char(character), character.len_utf8()),
            None if input.len() < 4 => return None,
            None => (Key::Other, 1),
        },
    })
}
