//! What a jail prints on its terminal, made fit for the caller's.
//!
//! A terminal answers some escape sequences by typing. The answer must never reach the caller's shell.

use std::os::fd::AsFd;

use rustix::termios::{self, OutputModes};

const ENQUIRY: u8 = 0x05;
const CANCEL: u8 = 0x18;
const SUBSTITUTE: u8 = 0x1a;
const ESCAPE: u8 = 0x1b;
/// The last bytes of the control sequences that only draw or move.
const DRAWING: &[u8] = b"@ABCDEFGHIJKLMPSTXZ`abdefgmrs";
/// The modes in which a terminal reports the mouse, its focus, its colours or its size.
const REPORTING_MODES: &[u32] = &[9, 1000, 1001, 1002, 1003, 1004, 2031, 2048];
/// The commands that set a title, a folder, a link or a prompt's mark.
const SILENT_COMMANDS: &[u32] = &[0, 1, 2, 7, 8, 133];

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Text,
    /// After the first byte of what may be an 8-bit control in UTF-8.
    Lead,
    Escape,
    Control {
        is_private: bool,
        number: u32,
        is_reporting: bool,
    },
    Command {
        number: u32,
    },
}

#[derive(Default)]
pub(super) struct Screen {
    state: State,
    pub has_asked: bool,
    /// Set while the run is suspended, when an answer would go to the shell.
    pub is_frozen: bool,
}

impl Screen {
    pub fn adapt(&mut self, bytes: &[u8], terminal: impl AsFd) -> Vec<u8> {
        // Both terminals would put a carriage return before each line feed.
        let returns = OutputModes::OPOST | OutputModes::ONLCR;
        let adds_returns =
            termios::tcgetattr(&terminal).is_ok_and(|set| set.output_modes.contains(returns));
        let is_in_background = self.is_frozen || crate::supervise::is_in_background(&terminal);
        let mut adapted = Vec::with_capacity(bytes.len());
        for &byte in bytes {
            let is_question = self.is_question(byte);
            self.has_asked |= is_question && !is_in_background;
            if byte == b'\n' && adds_returns {
                adapted.pop_if(|last| *last == b'\r');
            }
            adapted.push(if is_question && is_in_background { CANCEL } else { byte });
        }
        adapted
    }

    /// Whether `byte` makes a sequence that a terminal might answer. An unknown one might.
    fn is_question(&mut self, byte: u8) -> bool {
        let grown = |number: u32| number.saturating_mul(10).saturating_add((byte - b'0').into());
        let is_question;
        (self.state, is_question) = match (self.state, byte) {
            (_, ESCAPE) => (State::Escape, false),
            (_, ENQUIRY) | (State::Lead, 0x80..=0x9f) => (State::Text, true),
            (_, CANCEL | SUBSTITUTE) => (State::Text, false),
            (State::Text | State::Lead, 0xc2) => (State::Lead, false),
            (State::Text | State::Lead, _) => (State::Text, false),
            (State::Command { number }, b'0'..=b'9') => {
                (State::Command { number: grown(number) }, false)
            }
            (State::Command { number }, _) => {
                (State::Text, byte != b';' || !SILENT_COMMANDS.contains(&number))
            }
            // A terminal carries these out, and goes on with the sequence.
            (state, ..0x20 | 0x7f) => (state, false),
            (State::Escape, b'[') => {
                (State::Control { is_private: false, number: 0, is_reporting: false }, false)
            }
            (State::Escape, b']') => (State::Command { number: 0 }, false),
            (State::Escape, _) => (State::Text, matches!(byte, b'P' | b'Z' | b'_' | 0x80..)),
            (State::Control { is_private, number, is_reporting }, b'0'..=b'9') => {
                (State::Control { is_private, number: grown(number), is_reporting }, false)
            }
            (State::Control { is_private, number, is_reporting }, _) => {
                let is_reporting = is_reporting || REPORTING_MODES.contains(&number);
                let is_private = is_private || !matches!(byte, b';' | b':' | 0x40..);
                match byte {
                    ..0x40 => (State::Control { is_private, number: 0, is_reporting }, false),
                    b'h' => (State::Text, is_reporting),
                    b'l' => (State::Text, false),
                    _ => (State::Text, is_private || !DRAWING.contains(&byte)),
                }
            }
        };
        is_question
    }
}

#[cfg(test)]
mod tests {
    fn asks(text: &str) -> bool {
        let mut screen = super::Screen::default();
        text.bytes().any(|byte| screen.is_question(byte))
    }

    #[test]
    fn questions_are_told_from_drawing() {
        for drawing in
            ["é § \x1b[1;38:5:9mred\x1b[0m", "\x1b[2J\x1b[?2004h\x1b[?1000l", "\x1b]0;why?\x07"]
        {
            assert!(!asks(drawing), "{drawing:?}");
        }
        let questions = [
            "\x1b[6n",
            "\x1b[\n>c",
            "\x1b[21t",
            "\x1b[?4m",
            "\x1b[?25;1004h",
            "\x1b]52;c;?\x07",
            "\x1bP$q",
            "\u{9b}c",
            "\x05",
        ];
        for question in questions {
            assert!(asks(question), "{question:?}");
        }
    }
}
