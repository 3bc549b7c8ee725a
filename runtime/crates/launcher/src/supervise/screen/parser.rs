//! Splits a jail's terminal output into text and whole escape sequences.
//!
//! Terminals disagree about malformed input, so only what is well-formed comes out of here. The
//! parsers of terminal libraries would not do: they recover from errors as one terminal does, and
//! lose the bytes that a sequence was written with.

const BELL: u8 = 0x07;
pub(super) const CANCEL: u8 = 0x18;
const SUBSTITUTE: u8 = 0x1a;
const ESCAPE: u8 = 0x1b;
const DELETE: u8 = 0x7f;
/// Enough for a sixel image that fills a screen.
const MAX_SEQUENCE_BYTES: usize = 8 << 20;
const REPLACEMENT: &[u8] = "\u{fffd}".as_bytes();

pub(super) enum Token<'a> {
    /// One character, or one control byte.
    Text(&'a [u8]),
    /// From the `ESC` up to and with the final byte or the terminator.
    Sequence(&'a [u8]),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    /// Amid the bytes of a UTF-8 character.
    Character,
    Escape,
    /// After `ESC [`.
    Control,
    /// In a sequence that runs up to a terminator.
    String,
    /// After an `ESC` in a string.
    StringEnd,
}

#[derive(Default)]
pub(super) struct Parser {
    state: State,
    pending: Vec<u8>,
}

impl Parser {
    pub fn advance(&mut self, byte: u8, emit: &mut impl FnMut(Token)) {
        match (self.state, byte) {
            (State::Character, 0x80..=0xbf) => self.continue_character(byte, emit),
            (State::Character, _) => {
                emit(Token::Text(REPLACEMENT));
                self.state = State::Text;
                self.advance(byte, emit);
            }
            (State::StringEnd, b'\\') => self.finish(&[ESCAPE, byte], emit),
            (State::StringEnd, _) => {
                self.begin(State::Escape, ESCAPE);
                self.advance(byte, emit);
            }
            (State::String, ESCAPE) => self.state = State::StringEnd,
            (_, ESCAPE) => self.begin(State::Escape, byte),
            (_, CANCEL | SUBSTITUTE) => self.state = State::Text,
            (State::String, BELL) => self.finish(&[byte], emit),
            (State::String, _) => self.collect(byte),
            // A terminal obeys a control byte amid a sequence, and then goes on with the sequence.
            (_, ..0x20 | DELETE) | (State::Text, ..0x80) => emit(Token::Text(&[byte])),
            (_, 0x80..) => {
                self.state = State::Character;
                self.pending.clear();
                self.continue_character(byte, emit);
            }
            (State::Escape, b'[') if self.pending.len() == 1 => self.enter(State::Control, byte),
            // `ESC k` sets a title in tmux and screen.
            (State::Escape, b']' | b'P' | b'X' | b'^' | b'_' | b'k') if self.pending.len() == 1 => {
                self.enter(State::String, byte);
            }
            (State::Escape, ..0x30) | (State::Control, ..0x40) => self.collect(byte),
            (State::Escape | State::Control, _) => self.finish(&[byte], emit),
        }
    }

    /// Bytes from 0x80 to 0x9f, alone or as characters, start sequences too on some terminals.
    fn continue_character(&mut self, byte: u8, emit: &mut impl FnMut(Token)) {
        self.pending.push(byte);
        match std::str::from_utf8(&self.pending) {
            Err(error) if error.error_len().is_none() => return,
            Ok(character) if !character.contains(char::is_control) => {
                emit(Token::Text(&self.pending));
            }
            _ => emit(Token::Text(REPLACEMENT)),
        }
        self.state = State::Text;
    }

    fn begin(&mut self, state: State, byte: u8) {
        self.pending.clear();
        self.enter(state, byte);
    }

    fn enter(&mut self, state: State, byte: u8) {
        self.state = state;
        self.collect(byte);
    }

    fn collect(&mut self, byte: u8) {
        if self.pending.len() < MAX_SEQUENCE_BYTES {
            self.pending.push(byte);
        }
    }

    fn finish(&mut self, end: &[u8], emit: &mut impl FnMut(Token)) {
        self.state = State::Text;
        if self.pending.len() < MAX_SEQUENCE_BYTES {
            self.pending.extend(end);
            emit(Token::Sequence(&self.pending));
        }
    }
}
