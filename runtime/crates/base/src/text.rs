//! Text from people and children: read as editors save it, shown so that it stays text.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use unicode_general_category::{GeneralCategory, get_general_category};

/// The largest settings, role, schema or task file that is read.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// Reads UTF-8, or whichever Unicode encoding a byte-order mark names.
pub fn read(source: impl Read) -> io::Result<String> {
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut text = String::with_capacity(4096);
    if decoder.take(MAX_FILE_BYTES + 1).read_to_string(&mut text)? as u64 > MAX_FILE_BYTES {
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it is larger than 16 MiB"));
    }
    Ok(text)
}

pub fn read_file(path: &Path) -> io::Result<String> {
    read(File::open(path)?)
}

/// Whether `character` could drive a terminal, or hide or reorder what is around it.
pub fn is_deceptive(character: char) -> bool {
    use GeneralCategory::{Control, Format, LineSeparator, ParagraphSeparator};
    matches!(get_general_category(character), Control | Format | LineSeparator | ParagraphSeparator)
}

/// `text` as one line, with each deceptive character written as an escape.
pub fn inert(text: &str) -> Cow<'_, str> {
    if !text.contains(is_deceptive) {
        return text.into();
    }
    let shown = |c: char| if is_deceptive(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect::<String>().into()
}

/// `bytes` with everything spelled out that could deceive a reader, but for tabs and newlines.
pub fn readable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\t' | '\n' | ' '..='~' => text.push(character),
                _ if is_deceptive(character) => text.extend(character.escape_default()),
                _ => text.push(character),
            }
        }
        text += &chunk.invalid().escape_ascii().to_string();
    }
    text
}

/// "1 file", "2 files".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A flag with its path, ready to paste into a shell.
pub fn path_flag(name: &str, path: &Path) -> Option<String> {
    Some(format!("{name} {}", shlex::try_quote(path.to_str()?).ok()?))
}
