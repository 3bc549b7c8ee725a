//! Drives a command through a real pseudo-terminal, as someone at a keyboard would.

use std::fs::File;
use std::io::Write;
use std::process::Child;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, Termios, Winsize};

use crate::command::Capture;
use crate::wait::poll;
use crate::{Cmd, Output};

/// A command on a terminal of 24 rows and 80 columns.
pub struct Terminal {
    command: String,
    child: Child,
    keyboard: File,
    screen: Capture,
    expected_up_to: usize,
}

impl Terminal {
    pub(crate) fn start(command: Cmd) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        set_size(&keyboard, 24, 80);
        let device = pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let child = (command.clone().under(&["setsid", "--ctty"]).to_std())
            .stdin(device.try_clone().unwrap())
            .stdout(device.try_clone().unwrap())
            .stderr(device)
            .spawn()
            .unwrap();
        let screen = Capture::start(keyboard.try_clone().unwrap());
        Self { command: command.to_string(), child, keyboard, screen, expected_up_to: 0 }
    }

    pub fn pid(&self) -> i32 {
        self.child.id().cast_signed()
    }

    /// Types `keys`: `\n` is Enter, `\x03` Ctrl-C, `\x04` Ctrl-D, `\x1a` Ctrl-Z.
    pub fn send(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// Waits for `text` to appear after the last expected text. Typed keys appear too, as the echo.
    #[track_caller]
    pub fn expect(&mut self, text: &str) {
        match self.screen.find(text, self.expected_up_to) {
            Some(end) => self.expected_up_to = end,
            None => panic!("no {text:?} from {}:\n{}", self.command, self.screen().escape_debug()),
        }
    }

    /// All that was written to the terminal, escape sequences included.
    pub fn screen(&self) -> String {
        self.screen.text()
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        set_size(&self.keyboard, rows, columns);
    }

    /// The terminal's settings, such as echo and line mode.
    pub fn settings(&self) -> Termios {
        termios::tcgetattr(&self.keyboard).unwrap()
    }

    /// Waits for the command's end. The result has the screen as its stdout.
    #[track_caller]
    pub fn wait(&mut self) -> Output {
        let status = poll(|| self.child.try_wait().unwrap().filter(|_| self.screen.has_ended()));
        let Some(status) = status else {
            panic!("{} still holds its terminal:\n{}", self.command, self.screen().escape_debug())
        };
        Output::new(self.command.clone(), status, self.screen.bytes(), String::new())
    }
}

fn set_size(terminal: &File, rows: u16, columns: u16) {
    let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    termios::tcsetwinsize(terminal, size).unwrap();
}
