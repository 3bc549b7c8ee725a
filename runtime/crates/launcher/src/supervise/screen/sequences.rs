//! The escape sequences that a jail may send to the terminal, and what each does to it.
//!
//! Whatever is not listed is dropped: writing or reading the clipboard, titles, colours of the
//! palette, fonts, printing, file transfers, notifications, and passing through tmux or screen.

/// What a sequence does.
#[derive(Debug, PartialEq)]
pub(super) enum Effect {
    /// It draws or moves the cursor, and nothing of it lasts.
    Draws,
    /// The terminal answers it by typing.
    Asks,
    /// It changes a setting, or with `false` puts the setting back.
    Sets(Setting, bool),
    /// It switches these private modes on or off.
    Switches(Vec<u32>, bool),
    /// It brings back a saved cursor, and with it the style and the character set of that time.
    RestoresCursor,
    /// It pushes onto the stack of the kitty keyboard protocol.
    PushesKeyboard,
    PopsKeyboard(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Setting {
    Style,
    Link,
    CharacterSet,
    Margins,
    Insertion,
    Keypad,
    CursorShape,
    OtherKeys,
    KeyboardFlags,
}

impl Setting {
    /// The sequence that puts it back.
    pub fn reset(self) -> &'static str {
        match self {
            Self::Style => "\x1b[m",
            Self::Link => "\x1b]8;;\x1b\\",
            Self::CharacterSet => "\x1b(B\x0f",
            // New margins move the cursor, so it is saved and restored.
            Self::Margins => "\x1b7\x1b[r\x1b8",
            Self::Insertion => "\x1b[4l",
            Self::Keypad => "\x1b>",
            Self::CursorShape => "\x1b[0 q",
            Self::OtherKeys => "\x1b[>4m",
            Self::KeyboardFlags => "\x1b[=0u",
        }
    }
}

pub(super) const ALTERNATE_SCREEN_MODES: &[u32] = &[47, 1047, 1049];
/// Wrapping at the margin, and a visible cursor.
pub(super) const MODES_ON_BY_DEFAULT: &[u32] = &[7, 25];
/// In these a terminal types reports of the mouse, its focus, its colours or its size.
pub(super) const REPORTING_MODES: &[u32] = &[9, 1000, 1001, 1002, 1003, 1004, 2031, 2048];
/// Cursor keys, reverse video, origin, blinking, keypad, side margins, encodings of the mouse,
/// bracketed paste, synchronised output and grapheme clusters.
const OTHER_MODES: &[u32] = &[1, 5, 6, 12, 66, 69, 1005, 1006, 1007, 1015, 1016, 2004, 2026, 2027];
/// The final bytes of the control sequences that only draw or move.
const DRAWING: &str = "@ABCDEFGHIJKLMPSTXZ`abdefs";

/// `None` for a sequence that must not reach the terminal.
pub(super) fn effect(sequence: &[u8]) -> Option<Effect> {
    let sequence = std::str::from_utf8(sequence).ok()?.strip_prefix('\x1b')?;
    match sequence.split_at_checked(1)? {
        ("[", rest) => of_control(rest),
        ("]", rest) => {
            of_command(content(rest.strip_suffix('\x07').or(rest.strip_suffix("\x1b\\"))?)?)
        }
        ("P", rest) => of_device_control(content(rest.strip_suffix("\x1b\\")?)?),
        ("8", "") => Some(Effect::RestoresCursor),
        ("7" | "D" | "E" | "M" | "c", "") | (")", "0" | "B") => Some(Effect::Draws),
        (key @ ("=" | ">"), "") => Some(Effect::Sets(Setting::Keypad, key == "=")),
        ("(", set @ ("0" | "B")) => Some(Effect::Sets(Setting::CharacterSet, set == "0")),
        _ => None,
    }
}

/// Some terminals end a string at a control character, and would take the rest for something else.
fn content(string: &str) -> Option<&str> {
    (!string.contains(char::is_control)).then_some(string)
}

fn of_control(sequence: &str) -> Option<Effect> {
    let marked = sequence.strip_prefix(['?', '>', '<', '=']);
    let (marker, rest) = sequence.split_at(usize::from(marked.is_some()));
    let (parameters, action) = rest.split_at(rest.find(|c| !matches!(c, '0'..=';'))?);
    let sets = |setting, is_changed| Some(Effect::Sets(setting, is_changed));
    let is_default = matches!(parameters, "" | "0" | "00");
    match (marker, action) {
        ("", "m") => sets(Setting::Style, !is_default),
        ("", "u") => Some(Effect::RestoresCursor),
        ("", "r") => sets(Setting::Margins, !parameters.is_empty()),
        ("", "h" | "l") if parameters == "4" => sets(Setting::Insertion, action == "h"),
        ("", " q") => sets(Setting::CursorShape, !is_default),
        (">", "m") if parameters.split(';').next() == Some("4") => {
            sets(Setting::OtherKeys, !matches!(parameters, "4" | "4;" | "4;0"))
        }
        ("=", "u") => sets(Setting::KeyboardFlags, !is_default),
        (">", "u") => Some(Effect::PushesKeyboard),
        ("<", "u") if is_default => Some(Effect::PopsKeyboard(1)),
        ("<", "u") => parameters.parse().ok().map(Effect::PopsKeyboard),
        ("?", "h" | "l") => {
            let lists = [ALTERNATE_SCREEN_MODES, MODES_ON_BY_DEFAULT, REPORTING_MODES, OTHER_MODES];
            let modes = parameters.split(';').filter_map(|mode| mode.parse().ok());
            let known = modes.filter(|mode| lists.iter().any(|list| list.contains(mode)));
            Some(Effect::Switches(known.collect(), action == "h"))
        }
        ("", _) if action.len() == 1 && DRAWING.contains(action) => Some(Effect::Draws),
        ("?", "J" | "K") | ("", "!p") => Some(Effect::Draws),
        // The sizes of the window and of a cell. Other numbers move the window or report its title.
        ("", "t") if matches!(parameters, "14" | "16" | "18") => Some(Effect::Asks),
        ("" | ">" | "=", "c") | ("" | "?", "n" | "$p") | ("?", "u" | "m") | (">", "q") => {
            Some(Effect::Asks)
        }
        _ => None,
    }
}

fn of_command(command: &str) -> Option<Effect> {
    let (number, argument) = command.split_once(';')?;
    let is_number = |text: &str| text.parse::<u8>().is_ok();
    match number {
        "8" => Some(Effect::Sets(Setting::Link, !argument.split_once(';')?.1.is_empty())),
        // The marks of a shell's prompt.
        "133" => Some(Effect::Draws),
        // Which colours the terminal has.
        "10" | "11" | "12" if argument == "?" => Some(Effect::Asks),
        "4" if argument.strip_suffix(";?").is_some_and(is_number) => Some(Effect::Asks),
        _ => None,
    }
}

fn of_device_control(string: &str) -> Option<Effect> {
    if string.starts_with("$q") || string.starts_with("+q") {
        return Some(Effect::Asks);
    }
    let is_sixel_image =
        string.trim_start_matches(|c| matches!(c, '0'..='9' | ';')).starts_with('q');
    is_sixel_image.then_some(Effect::Draws)
}
