//! Standard output for text that a child wrote: exact in a pipe, and inert on a terminal.

use std::io::{self, IsTerminal, Write};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use anstyle::{AnsiColor, Style};
use subjail_base::text::readable;

/// A longer line is shown in pieces.
const MAX_LINE_BYTES: usize = 64 << 10;

pub(super) struct PagedOutput {
    is_terminal: bool,
    is_patch: bool,
    has_colour: bool,
    /// Started with the first line, so that an error or an empty patch needs none.
    wants_pager: bool,
    pager: Option<Child>,
    line: Vec<u8>,
    is_in_hunk: bool,
}

impl PagedOutput {
    pub fn for_log() -> Self {
        Self::new(false)
    }

    pub fn for_patch() -> Self {
        Self::new(true)
    }

    fn new(is_patch: bool) -> Self {
        let is_capable = is_patch && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        Self {
            is_terminal: io::stdout().is_terminal(),
            is_patch,
            has_colour: is_capable && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()),
            wants_pager: is_capable,
            pager: None,
            line: Vec::new(),
            is_in_hunk: false,
        }
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    fn show_line(&mut self) -> io::Result<()> {
        let line = std::mem::take(&mut self.line);
        let body = line.strip_suffix(b"\n");
        let end = if body.is_some() { "\n" } else { "" };
        let body = body.unwrap_or(&line);
        // A program that logs to a terminal ends its lines with both characters.
        let text = readable(body.strip_suffix(b"\r").filter(|_| !self.is_patch).unwrap_or(body));
        let style = if self.has_colour { self.style(&text) } else { Style::new() };
        if std::mem::take(&mut self.wants_pager) {
            self.pager = start_pager();
        }
        let shown = format!("{style}{text}{style:#}{end}");
        match self.pager.as_mut().and_then(|pager| pager.stdin.as_mut()) {
            Some(pager) => pager.write_all(shown.as_bytes()),
            None => io::stdout().write_all(shown.as_bytes()),
        }
    }

    fn style(&mut self, line: &str) -> Style {
        if line.starts_with(['@', 'd']) {
            self.is_in_hunk = line.starts_with('@');
        }
        match line.bytes().next() {
            Some(b'#') if line.starts_with("# sensitive") => {
                AnsiColor::Red.on_default().bold().invert()
            }
            Some(b'#') => AnsiColor::Yellow.on_default(),
            Some(b'@') => AnsiColor::Cyan.on_default(),
            Some(b'+') if self.is_in_hunk => AnsiColor::Green.on_default(),
            Some(b'-') if self.is_in_hunk => AnsiColor::Red.on_default(),
            Some(b' ' | b'\\') | None => Style::new(),
            _ => Style::new().bold(),
        }
    }
}

fn start_pager() -> Option<Child> {
    let named = ["SUBJAIL_PAGER", "PAGER"].into_iter().find_map(std::env::var_os);
    let pager = named.or_else(|| which::which("less").ok().map(|_| "less".into()))?;
    if pager.is_empty() {
        return None;
    }
    let options = std::env::var_os("LESS").unwrap_or("FRX".into());
    let mut shell = Command::new("/bin/sh");
    let child =
        shell.arg("-c").arg(pager).env("LESS", options).stdin(Stdio::piped()).spawn().ok()?;
    // Ctrl-C is now the pager's, which must not be left behind on the terminal.
    let _ = signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default());
    Some(child)
}

impl Write for PagedOutput {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_terminal {
            return io::stdout().write(bytes);
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece);
            if piece.ends_with(b"\n") || self.line.len() > MAX_LINE_BYTES {
                self.show_line()?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.line.is_empty() {
            self.show_line()?;
        }
        io::stdout().flush()
    }
}

impl Drop for PagedOutput {
    fn drop(&mut self) {
        let _ = self.flush();
        if let Some(mut pager) = self.pager.take() {
            let _ = pager.wait();
        }
    }
}
