//! Entries of `--hide`, `--protect` and `--only` that subjail writes itself, to hand a run's
//! restrictions on to a later run: its follow-up, or its check.

use std::path::{Path, PathBuf};

use subjail_policy::{PathSet, PatternList, Policy};

/// As in a git pathspec, a prefix says how to read the rest of an entry.
const LITERAL: &str = ":(literal)";
const PATTERNS: &str = ":(patterns)";
/// The most patterns that one pattern's braces may stand for.
const MAX_CHOICES: usize = 256;

/// An entry that means the same from any folder, and that no `!` entry can undo.
pub enum Carried {
    Path(PathBuf),
    Patterns(PatternList),
}

impl Carried {
    pub fn parse(entry: &str) -> Option<Self> {
        match entry.strip_prefix(LITERAL) {
            Some(path) => Some(Self::Path(Path::new("/").join(path))),
            None => serde_json::from_str(entry.strip_prefix(PATTERNS)?).ok().map(Self::Patterns),
        }
    }
}

/// The `--hide` entries that hide all that `policy` does.
pub fn hide_entries(policy: &Policy) -> impl Iterator<Item = String> {
    entries(&policy.hide).chain(policy.patterns.hide.iter().map(list_entry))
}

pub fn only_entries(policy: &Policy) -> impl Iterator<Item = PathBuf> {
    let paths = policy.only.iter().flat_map(entries);
    paths.chain(policy.patterns.only.iter().map(list_entry)).map(Into::into)
}

/// An entry is text, and so is a stored policy. Only a pattern can stand for a name that is not.
fn entries(paths: &PathSet) -> impl Iterator<Item = String> {
    paths.iter().map(|path| match path.to_string_lossy() {
        text if text.contains(char::REPLACEMENT_CHARACTER) => {
            list_entry(&PatternList(vec![PatternList::escape(path)]))
        }
        text => format!("{LITERAL}{text}"),
    })
}

fn list_entry(list: &PatternList) -> String {
    format!("{PATTERNS}{}", serde_json::Value::from(list.0.clone()))
}

/// The patterns that `*.{pem,key}` stands for. Git has no such choice, but whoever writes one means
/// it. `None` if a brace is not closed, or there are too many.
pub fn expand_braces(pattern: &str) -> Option<Vec<String>> {
    let (mut done, mut left) = (Vec::new(), vec![pattern.to_owned()]);
    while let Some(text) = left.pop() {
        let is_bare = |&(at, _): &(usize, &str)| !text[..at].ends_with('\\');
        // The last brace to open has no other inside it.
        let Some((start, _)) = text.rmatch_indices('{').find(is_bare) else {
            done.push(text);
            continue;
        };
        let (choices, after) = text[start + 1..].split_once('}')?;
        left.extend(choices.rsplit(',').map(|choice| [&text[..start], choice, after].concat()));
        if done.len() + left.len() > MAX_CHOICES {
            return None;
        }
    }
    Some(done)
}
