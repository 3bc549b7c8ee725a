//! Filters what a jail prints on its terminal before it reaches the caller's.
//!
//! Only listed escape sequences pass. The settings that they change are noted, so that they can be
//! put back when the run ends or is suspended. A terminal answers some sequences by typing, and
//! since the answer must never reach the caller's shell, those are noted too.

mod parser;
mod sequences;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Write;

use rustix::termios::{self, OutputModes};

use parser::{CANCEL, Parser, Token};
use sequences::{ALTERNATE_SCREEN_MODES, Effect, MODES_ON_BY_DEFAULT, REPORTING_MODES, Setting};

const ENQUIRY: u8 = 0x05;
const SHIFT_OUT: u8 = 0x0e;
const SHIFT_IN: u8 = 0x0f;

#[derive(Default)]
pub(super) struct Screen {
    filter: Filter,
    /// The caller's terminal, once the jail has printed on it.
    terminal: Option<File>,
    /// Set while the run is suspended, when the terminal is the shell's.
    is_frozen: bool,
}

impl Screen {
    pub fn adapt(&mut self, bytes: &[u8], terminal: &File) -> Vec<u8> {
        if self.terminal.is_none() {
            self.terminal = terminal.try_clone().ok();
        }
        let is_in_background = self.is_frozen || super::is_in_background(terminal);
        let mut passed = self.filter.pass(bytes, is_in_background);
        // Both terminals would put a carriage return before each line feed.
        let returns = OutputModes::OPOST | OutputModes::ONLCR;
        if termios::tcgetattr(terminal).is_ok_and(|set| set.output_modes.contains(returns)) {
            passed.dedup_by(|next, last| {
                let is_line_end = (*last, *next) == (b'\r', b'\n');
                if is_line_end {
                    *last = b'\n';
                }
                is_line_end
            });
        }
        passed
    }

    /// Whether the terminal may have typed an answer.
    pub fn has_asked(&self) -> bool {
        self.filter.changes.has_asked
    }

    pub fn set_frozen(&mut self, is_frozen: bool) {
        self.is_frozen = is_frozen;
        if is_frozen && let Some(terminal) = &mut self.terminal {
            let _ = terminal.write_all(&self.filter.restore());
        }
    }

    /// The sequences that put back what the jail has changed on the terminal.
    pub fn take_resets(&mut self) -> Vec<u8> {
        self.filter.restore()
    }
}

/// The part that does no I/O.
#[derive(Default)]
pub struct Filter {
    parser: Parser,
    changes: Changes,
}

impl Filter {
    /// What may reach the terminal of `bytes`. The start of a sequence is held until its end comes.
    pub fn pass(&mut self, bytes: &[u8], is_in_background: bool) -> Vec<u8> {
        let mut passed = Vec::with_capacity(bytes.len());
        let mut take = |token: Token| self.changes.take(token, is_in_background, &mut passed);
        bytes.iter().for_each(|&byte| self.parser.advance(byte, &mut take));
        passed
    }

    /// The sequences that undo every change so far.
    pub fn restore(&mut self) -> Vec<u8> {
        let has_asked = self.changes.has_asked;
        std::mem::replace(&mut self.changes, Changes { has_asked, ..Changes::default() }).resets()
    }
}

#[derive(Default)]
struct Changes {
    settings: BTreeSet<Setting>,
    /// The private modes that are not as they are by default.
    modes: BTreeSet<u32>,
    is_shifted_out: bool,
    /// Whether the style or the character set was ever changed, and so may have been saved.
    was_styled: bool,
    /// How many entries the jail has on the keyboard's stack, of the main and the alternate screen.
    keyboard_pushes: [u32; 2],
    has_asked: bool,
}

impl Changes {
    fn take(&mut self, token: Token, is_in_background: bool, passed: &mut Vec<u8>) {
        match token {
            Token::Text([ENQUIRY]) => {}
            Token::Text([SHIFT_OUT]) if is_in_background => {}
            Token::Text(&[shift @ (SHIFT_OUT | SHIFT_IN)]) => {
                self.is_shifted_out = shift == SHIFT_OUT;
                self.was_styled |= self.is_shifted_out;
                passed.push(shift);
            }
            Token::Text(text) => passed.extend(text),
            Token::Sequence(sequence) => match sequences::effect(sequence) {
                None => {}
                Some(Effect::Draws) => passed.extend(sequence),
                Some(
                    effect @ (Effect::Sets(Setting::Style | Setting::Link, _)
                    | Effect::RestoresCursor),
                ) => {
                    self.note(effect, sequence, passed);
                }
                // The terminal is the shell's now. It abandons a sequence that ends in `CANCEL`.
                Some(_) if is_in_background => {
                    if let [start @ .., _] = sequence
                        && start.starts_with(b"\x1b[")
                    {
                        passed.extend(start.iter().chain(&[CANCEL]));
                    }
                }
                Some(effect) => self.note(effect, sequence, passed),
            },
        }
    }

    fn note(&mut self, effect: Effect, sequence: &[u8], passed: &mut Vec<u8>) {
        let screen = usize::from(self.is_on_alternate_screen());
        let pushes = &mut self.keyboard_pushes[screen];
        match effect {
            Effect::Draws => {}
            Effect::RestoresCursor => self.note_restored_cursor(),
            Effect::Asks => self.has_asked = true,
            Effect::Sets(setting, true) => {
                self.was_styled |= matches!(setting, Setting::Style | Setting::CharacterSet);
                self.settings.insert(setting);
            }
            Effect::Sets(setting, false) => drop(self.settings.remove(&setting)),
            Effect::PushesKeyboard => *pushes = pushes.saturating_add(1),
            // The entries below the jail's own are the shell's.
            Effect::PopsKeyboard(count) if count > *pushes => return,
            Effect::PopsKeyboard(count) => *pushes -= count,
            Effect::Switches(modes, is_on) => return self.switch(&modes, is_on, passed),
        }
        passed.extend(sequence);
    }

    fn switch(&mut self, modes: &[u32], is_on: bool, passed: &mut Vec<u8>) {
        for mode in modes {
            self.has_asked |= is_on && REPORTING_MODES.contains(mode);
            if is_on == MODES_ON_BY_DEFAULT.contains(mode) {
                self.modes.remove(mode);
            } else {
                self.modes.insert(*mode);
            }
        }
        if modes.contains(&1049) && !is_on {
            self.note_restored_cursor();
        }
        if !modes.is_empty() {
            let modes: Vec<_> = modes.iter().map(u32::to_string).collect();
            passed.extend(switch(&modes.join(";"), is_on).bytes());
        }
    }

    fn note_restored_cursor(&mut self) {
        if self.was_styled {
            self.settings.extend([Setting::Style, Setting::CharacterSet]);
        }
    }

    fn is_on_alternate_screen(&self) -> bool {
        ALTERNATE_SCREEN_MODES.iter().any(|mode| self.modes.contains(mode))
    }

    fn resets(mut self) -> Vec<u8> {
        let pop = |count| if count > 0 { format!("\x1b[<{count}u") } else { String::new() };
        let [on_main, on_alternate] = self.keyboard_pushes;
        let mut resets = String::new();
        if on_alternate > 0 && !self.is_on_alternate_screen() {
            resets += &switch("1049", true);
            self.modes.insert(1049);
        }
        resets += &pop(on_alternate);
        if self.modes.contains(&1049) {
            self.note_restored_cursor();
        }
        if self.is_shifted_out {
            self.settings.insert(Setting::CharacterSet);
        }
        let default = |mode: &u32| switch(&mode.to_string(), MODES_ON_BY_DEFAULT.contains(mode));
        resets.extend(self.modes.iter().rev().map(default));
        resets += &pop(on_main);
        resets.extend(self.settings.iter().map(|setting| setting.reset()));
        resets.into_bytes()
    }
}

fn switch(modes: &str, is_on: bool) -> String {
    format!("\x1b[?{modes}{}", if is_on { 'h' } else { 'l' })
}
