//! Splits Codex's command line into flags and words, without knowing every flag.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Codex's flags that take a value, each with its short form.
const WITH_VALUE: &[(&str, Option<u8>)] = &[
    ("--add-dir", None),
    ("--ask-for-approval", Some(b'a')),
    ("--base", None),
    ("--cd", Some(b'C')),
    ("--color", None),
    ("--commit", None),
    ("--config", Some(b'c')),
    ("--cyber-access-program", None),
    ("--disable", None),
    ("--enable", None),
    ("--env", None),
    ("--image", Some(b'i')),
    ("--listen", None),
    ("--local-provider", None),
    ("--model", Some(b'm')),
    ("--output-last-message", Some(b'o')),
    ("--output-schema", None),
    ("--profile", Some(b'p')),
    ("--remote", None),
    ("--remote-auth-token-env", None),
    ("--sandbox", Some(b's')),
    ("--thread-source", None),
    ("--title", None),
];

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Argument {
    /// A flag by its long name, and its value.
    Valued(&'static str, OsString),
    /// Any other flag, or `--`, as it was written.
    Flag(OsString),
    /// A subcommand, a session or the prompt.
    Word(OsString),
}

impl Argument {
    pub fn into_text(self) -> OsString {
        match self {
            Self::Valued(flag, value) => [flag.as_ref(), value.as_os_str()].join(OsStr::new("=")),
            Self::Flag(text) | Self::Word(text) => text,
        }
    }
}

pub(super) fn split(line: &[OsString]) -> Vec<Argument> {
    let (mut arguments, mut rest) = (Vec::new(), line.iter().cloned());
    while let Some(text) = rest.next() {
        let follows_image = matches!(arguments.last(), Some(Argument::Valued("--image", _)));
        match (with_value(text.as_bytes()), text.as_bytes()) {
            (Some((flag, attached)), _) => arguments.push(match attached.or_else(|| rest.next()) {
                Some(value) => Argument::Valued(flag, value),
                None => Argument::Flag(text),
            }),
            (None, b"--") => {
                arguments.push(Argument::Flag(text));
                arguments.extend(rest.by_ref().map(Argument::Word));
            }
            (None, [b'-', _, ..]) => arguments.push(Argument::Flag(text)),
            _ if follows_image && Path::new(&text).is_file() => {
                arguments.push(Argument::Valued("--image", text));
            }
            _ => arguments.push(Argument::Word(text)),
        }
    }
    arguments
}

/// The flag that `text` is, and its value if written as `--flag=VALUE`, `-f=VALUE` or `-fVALUE`.
fn with_value(text: &[u8]) -> Option<(&'static str, Option<OsString>)> {
    let value = |bytes| Some(OsStr::from_bytes(bytes).to_owned());
    WITH_VALUE.iter().find_map(|&(long, short)| {
        let after_short = short.and_then(|letter| text.strip_prefix(&[b'-', letter]));
        match (text.strip_prefix(long.as_bytes()), after_short) {
            (Some([]), _) | (_, Some([])) => Some((long, None)),
            (Some([b'=', rest @ ..]), _) | (_, Some([b'=', rest @ ..] | rest)) => {
                Some((long, value(rest)))
            }
            _ => None,
        }
    })
}

/// The words before any `--`.
pub(super) fn words(arguments: &[Argument]) -> Vec<String> {
    let before = arguments.iter().take_while(|it| **it != Argument::Flag("--".into()));
    let word = |argument: &Argument| match argument {
        Argument::Word(word) => Some(word.to_string_lossy().into_owned()),
        _ => None,
    };
    before.filter_map(word).collect()
}

pub(super) fn has_flag(arguments: &[Argument], name: &str) -> bool {
    arguments.contains(&Argument::Flag(name.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_flag_is_read_and_a_prompt_is_not() {
        let read = |line: &str| split(&line.split(' ').map(OsString::from).collect::<Vec<_>>());
        for line in ["-s read-only", "-sread-only", "-s=read-only", "--sandbox=read-only"] {
            assert_eq!(read(line), [Argument::Valued("--sandbox", "read-only".into())], "{line}");
        }
        assert_eq!(read("--sandboxed"), [Argument::Flag("--sandboxed".into())]);
        assert_eq!(read("-- --yolo")[1], Argument::Word("--yolo".into()));
        assert_eq!(read("-m --yolo"), [Argument::Valued("--model", "--yolo".into())]);
    }
}
