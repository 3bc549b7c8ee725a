//! What a launcher script needs: its interpreter, the program that it hands over to, and the
//! neighbours that it finds from its own path.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use subjail_base::secrets::{is_secret_name, strip};

/// Launchers are short, and say early what they need.
const MAX_BYTES: u64 = 8192;
/// How a script asks for its own path.
const OWN_PATH: [&str; 6] = ["dirname", "${0%", "BASH_SOURCE", "__file__", "__dir", "FindBin"];
const CODE_EXTENSIONS: [&str; 13] =
    ["sh", "bash", "py", "pl", "rb", "js", "mjs", "cjs", "jar", "phar", "awk", "sed", "so"];

pub(super) struct Script(String);

impl Script {
    /// `None` for a file that does not start with `#!`.
    pub fn read(file: &Path) -> Option<Self> {
        let start = start_of(file)?;
        start.starts_with(b"#!").then(|| Self(String::from_utf8_lossy(&start).into_owned()))
    }

    /// The paths in the `#!` line, and in each line that runs a program in the script's place.
    pub fn commands(&self) -> impl Iterator<Item = &str> {
        let hands_over = |line: &&str| line.contains("exec") || line.contains("\"$@\"");
        let lines = self.0.lines().take(1).chain(self.0.lines().skip(1).filter(hands_over));
        lines.flat_map(paths_in)
    }

    /// Every path in the script.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(paths_in)
    }

    /// The paths in lines such as `PYTHON=/path`, each with its variable.
    pub fn assigned(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.0.lines().map(|line| line.trim_start().trim_start_matches("export "));
        let assignments = lines.filter_map(|line| line.split_once('='));
        let assignments = assignments.filter(|(name, _)| !name.contains(' '));
        assignments.flat_map(|(name, value)| paths_in(value).map(move |path| (name, path)))
    }

    /// What the path `word` may stand for, given the script's own variables and its `folder`.
    pub fn readings(&self, word: &str, folder: &Path) -> Vec<String> {
        let (first, rest) = word.split_once('/').unwrap_or((word, ""));
        let values = self.assigned().filter(|(name, _)| {
            first.starts_with('$') && *name == first.trim_matches(['$', '{', '}'])
        });
        let mut words = Vec::from_iter(values.map(|(_, value)| format!("{value}/{rest}")));
        words.push(word.to_owned());
        // As in `$(dirname "$0")/../share/tool/start`.
        let upward =
            words.iter().filter_map(|word| word.split_once("/../")).filter(|_| self.finds_itself());
        let upward =
            Vec::from_iter(upward.map(|(_, rest)| format!("{}/../{rest}", folder.display())));
        [words, upward].concat()
    }

    pub fn finds_itself(&self) -> bool {
        OWN_PATH.iter().any(|sign| self.0.contains(sign))
    }

    /// Whether a path in the script has a part called `name`.
    pub fn names(&self, name: &OsStr) -> bool {
        let Some(name) = name.to_str().filter(|name| !name.starts_with('.')) else { return false };
        let is_in_name = |c: char| c.is_alphanumeric() || "._-".contains(c);
        let stands_alone = |(at, _)| {
            self.0[..at].ends_with(['/', '"', '\''])
                && !self.0[at + name.len()..].starts_with(is_in_name)
        };
        self.0.match_indices(name).any(stands_alone)
    }
}

fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    let ends_word = |c: char| c.is_whitespace() || "\"'!;=()".contains(c);
    line.split(ends_word).filter(|word| word.contains('/'))
}

/// Shell scripts are long and are read at every launch, so only their assignments are searched.
pub(super) fn holds_secret(file: &Path, text: &str) -> bool {
    let is_assignment = |line: &&str| {
        let name = line.trim_start().trim_start_matches("export ").split_once('=');
        name.is_some_and(|(name, _)| !name.contains(' '))
    };
    match file.extension().is_some_and(|extension| extension == "sh") {
        true => text.lines().filter(is_assignment).any(|line| strip(file, line).had_secrets),
        false => strip(file, text).had_secrets,
    }
}

pub(super) fn is_program(file: &Path) -> bool {
    file.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}

/// Whether `file` is a program, or code for an interpreter. A key or a note is neither.
pub(super) fn is_code(file: &Path) -> bool {
    let has_extension = |extension| CODE_EXTENSIONS.iter().any(|known| extension == *known);
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    let may_set_keys = || stem == "env" || is_secret_name(stem.trim_end_matches('s'));
    is_program(file)
        || file.extension().is_some_and(has_extension) && !may_set_keys() && file.is_file()
}

/// Whether `file` is a compiled `python3.12` or the like in a `bin` folder.
pub(super) fn is_python(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit() || ".t".contains(c));
    ["python", "pypy"].contains(&stem)
        && file.parent().is_some_and(|folder| folder.ends_with("bin"))
        && is_compiled(file)
}

pub(super) fn is_compiled(file: &Path) -> bool {
    start_of(file).is_some_and(|start| start.starts_with(b"\x7fELF"))
}

fn start_of(file: &Path) -> Option<Vec<u8>> {
    let flags = nix::libc::O_NONBLOCK | nix::libc::O_NOCTTY;
    let mut start = Vec::with_capacity(MAX_BYTES as usize);
    let file = File::options().read(true).custom_flags(flags).open(file).ok()?;
    file.take(MAX_BYTES).read_to_end(&mut start).ok().map(|_| start)
}
