//! Messages for the person at the terminal.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use clap::error::{ContextKind, ErrorKind as Usage};
use serde::Serialize;
use subjail_base::error::Context;
use subjail_base::text::inert;
use subjail_base::{Error, Result};

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// Silences [`note`] from now on.
pub(super) fn be_quiet() {
    IS_QUIET.store(true, Ordering::Relaxed);
}

pub(super) fn is_quiet() -> bool {
    IS_QUIET.load(Ordering::Relaxed)
}

/// As [`warn`], for a line that `--quiet` leaves out.
pub(super) fn note(line: &str) {
    if !is_quiet() {
        warn(line);
    }
}

/// Prints one line on stderr, inert. A closed stderr is no reason to stop.
pub(super) fn warn(line: &str) {
    let _ = io::stderr().write_all(format!("{}\n", inert(line)).as_bytes());
}

pub(super) fn error(error: &Error) {
    warn(&format!("error: {}", error.message));
    error.hints.iter().for_each(|hint| warn(&format!("hint: {hint}")));
}

/// Prints `text` on stdout as it is. A reader that has left, such as `head`, is no error.
pub(super) fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.cannot("write to stdout"),
    }
}

pub(super) fn print_json(value: &impl Serialize) -> Result<()> {
    print(&json(value)?)
}

/// Indented JSON in which no string can drive a terminal.
pub(super) fn json(value: &impl Serialize) -> Result<String> {
    let plain = serde_json::to_string_pretty(value).cannot("write JSON")?;
    let mut safe = String::with_capacity(plain.len() + 1);
    for character in plain.chars().chain(['\n']) {
        if character != '\n' && subjail_base::text::is_deceptive(character) {
            let mut units = [0; 2];
            safe.extend(
                character.encode_utf16(&mut units).iter().map(|unit| format!("\\u{unit:04x}")),
            );
        } else {
            safe.push(character);
        }
    }
    Ok(safe)
}

/// Prints help, or turns a mistake on the command line into a cause and a fix.
pub(super) fn usage(error: clap::Error) -> Result<u8> {
    if !error.use_stderr() || error.kind() == Usage::DisplayHelpOnMissingArgumentOrSubcommand {
        let _ = error.print();
        return Ok(if error.use_stderr() { super::FAILED } else { 0 });
    }
    if let (Some(fix), Some(flag), Some(value)) = (
        std::error::Error::source(&error),
        error.get(ContextKind::InvalidArg),
        error.get(ContextKind::InvalidValue),
    ) {
        let is_number = fix.is::<std::num::ParseIntError>();
        let fix = if is_number {
            "write a whole number above zero; a port is at most 65535".into()
        } else {
            fix.to_string()
        };
        return Err(Error::bad_input(format!("invalid value `{value}` for `{flag}`"), fix));
    }
    let rendered = error.render().to_string();
    let one_line = |paragraph: &str| paragraph.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut paragraphs = rendered.split("\n\n").map(one_line);
    let cause = paragraphs.next().unwrap_or_default().replacen("error: ", "", 1);
    let fix = paragraphs.next().unwrap_or_default().replacen("tip: ", "", 1);
    Err(Error::bad_input(cause, fix))
}
