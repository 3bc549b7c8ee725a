//! Tables of file and setting names, kept as text.
//!
//! A table has `[sections]` of names separated by white space, and `#` comments. Letter case is
//! ignored, and `*` stands for any part of one name. `a/b` is a `b` in a folder `a`, at any depth.
//! `a/` is a folder `a` and all that it holds.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The names in the section `wanted` of `text`.
pub fn section(text: &'static str, wanted: &str) -> impl Iterator<Item = &'static str> {
    let heading = format!("[{wanted}]\n");
    let mut starts = memchr::memmem::find_iter(text.as_bytes(), &heading);
    let start = starts.find(|&at| at == 0 || text[..at].ends_with('\n')).unwrap_or(text.len());
    let lines = text[start..].lines().skip(1).take_while(|line| !line.starts_with('['));
    lines.filter(|line| !line.starts_with('#')).flat_map(str::split_ascii_whitespace)
}

/// Some sections of a table, each standing for a value.
///
/// A launch looks up every file of the workspace, so the names are indexed by their last part.
pub struct NameTable<T> {
    values: Vec<T>,
    exact: HashMap<&'static [u8], Vec<Rule>>,
    /// Names with a `*`, under their first byte, or else their last one, or else `*`.
    wild: Vec<Vec<Rule>>,
}

struct Rule {
    name: &'static [u8],
    /// The folders that the name must lie in, innermost first.
    parents: Vec<&'static [u8]>,
    is_folder: bool,
    rank: usize,
}

impl<T: Copy> NameTable<T> {
    /// Of two `sections` that list a name, the first one decides.
    pub fn new(text: &'static str, sections: &[(&str, T)]) -> Self {
        let values = sections.iter().map(|(_, value)| *value).collect();
        let wild = (0..=u8::MAX).map(|_| Vec::new()).collect();
        let mut table = Self { values, exact: HashMap::new(), wild };
        for (rank, (heading, _)) in sections.iter().enumerate() {
            for written in section(text, heading) {
                let mut parts = written.trim_end_matches('/').rsplit('/').map(str::as_bytes);
                let name = parts.next().unwrap_or_default();
                let is_folder = written.ends_with('/');
                let rule = Rule { name, parents: parts.collect(), is_folder, rank };
                match name {
                    _ if !name.contains(&b'*') => table.exact.entry(name).or_default().push(rule),
                    [b'*', .., byte] | [byte, ..] => table.wild[usize::from(*byte)].push(rule),
                    [] => {}
                }
            }
        }
        table
    }

    /// What the table says of `path` itself, whatever it says of the folders above.
    pub fn get(&self, path: &Path, is_folder: bool) -> Option<T> {
        let mut parts = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/');
        let (written, lowered);
        written = parts.next()?;
        let name = if written.iter().any(u8::is_ascii_uppercase) {
            lowered = written.to_ascii_lowercase();
            &lowered
        } else {
            written
        };
        let keys = [*name.first()?, *name.last()?, b'*'];
        let wild = keys.iter().flat_map(|&key| &self.wild[usize::from(key)]);
        let wild = wild.filter(|rule| rule.is_folder == is_folder && bytes_fit(rule.name, name));
        let exact = self.exact.get(name).into_iter().flatten();
        let lies_right = |rule: &&Rule| {
            let mut above = parts.clone();
            rule.parents.iter().all(|parent| above.next().is_some_and(|it| bytes_fit(parent, it)))
        };
        let rules = exact.filter(|rule| rule.is_folder == is_folder).chain(wild);
        self.values.get(rules.filter(lies_right).map(|rule| rule.rank).min()?).copied()
    }

    /// What the table says of the nearest folder around `path` that it lists and that is below `top`.
    pub fn around(&self, path: &Path, top: &Path) -> Option<T> {
        let is_below = |folder: &&Path| folder.as_os_str().len() > top.as_os_str().len();
        path.ancestors().skip(1).take_while(is_below).find_map(|folder| self.get(folder, true))
    }
}

/// Whether `name` fits `pattern` in any letter case. A `*` stands for any run of characters.
pub fn fits(pattern: &str, name: &OsStr) -> bool {
    bytes_fit(pattern.as_bytes(), name.as_bytes())
}

fn bytes_fit(mut pattern: &[u8], mut name: &[u8]) -> bool {
    // Where to go on if the last `*` turns out to stand for one more character.
    let mut retry: Option<(&[u8], &[u8])> = None;
    loop {
        (pattern, name) = match (pattern, name, retry) {
            ([], [], _) | ([b'*'], ..) => return true,
            ([b'*', after @ ..], ..) => *retry.insert((after, name)),
            ([ours, after @ ..], [theirs, rest @ ..], _) if ours.eq_ignore_ascii_case(theirs) => {
                (after, rest)
            }
            (.., Some((after, [_, rest @ ..]))) => *retry.insert((after, rest)),
            _ => return false,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_run() {
        let fit = |pattern| ["", "ab", "aab", "AbAb", "aba"].map(|it| fits(pattern, it.as_ref()));
        assert_eq!(fit("*"), [true; 5]);
        assert_eq!(fit("ab"), [false, true, false, false, false]);
        assert_eq!(fit("*ab"), [false, true, true, true, false]);
        assert_eq!(fit("a*b*a**"), [false, false, false, true, true]);
    }

    #[test]
    fn names_match_by_their_last_parts_in_any_case() {
        let text = "[a]\n# no\none *.two x/three\n[b]\none four* *fi*ve* six/\n";
        let table = NameTable::new(text, &[("a", 'a'), ("b", 'b')]);
        let found =
            ["/p/ONE", "/a.two", "/p/X/three", "/four", "/-fi-ve-", "/y/three", "no", "six"]
                .map(|path| table.get(path.as_ref(), false).unwrap_or('-'));
        assert_eq!(String::from_iter(found), "aaabb---");
        assert_eq!(table.around("/p/six/a/b".as_ref(), "/p".as_ref()), Some('b'));
        assert_eq!(table.around("/p/six/a/b".as_ref(), "/p/six".as_ref()), None);
    }
}
