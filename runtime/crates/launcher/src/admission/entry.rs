//! What one entry of `--hide`, `--protect` or `--only` means. The syntax is that of a `.gitignore`,
//! and an entry may also be any path that a shell would take.

use std::path::{Path, PathBuf};

use subjail_policy::PatternList;

use super::error::Problem;
use super::workspace::Resolver;
use crate::patterns::expand_braces;

/// Where the entries of one flag or file start.
pub(super) struct Scope<'a> {
    pub resolver: &'a Resolver<'a>,
    /// An entry with a slash starts at each of these. The first is the project's.
    pub starts: Vec<&'a Path>,
    /// An entry without a slash matches at any depth of these, and no pattern leaves them.
    pub folders: Vec<&'a Path>,
}

/// One reading of an entry.
pub(super) struct Reading {
    /// The part before the first wildcard. Its symlinks are not resolved yet.
    pub start: PathBuf,
    /// The rest, if there is any.
    pub glob: Option<String>,
}

impl Reading {
    /// The line for a [`PatternList`], without a `!`.
    pub fn line(&self, resolver: &Resolver) -> String {
        let start = PatternList::escape(&resolver.real(&self.start));
        self.glob.iter().fold(start, |start, glob| format!("{start}/{glob}"))
    }
}

pub(super) fn has_wildcard(text: &str) -> bool {
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '*' | '?' | '[' => return true,
            _ => {}
        }
    }
    false
}

impl Scope<'_> {
    /// The paths that `text` names if each character stands for itself.
    pub fn literal(&self, text: &str) -> impl Iterator<Item = PathBuf> {
        self.starts.iter().map(move |start| self.resolver.within(start).absolute(text.as_ref()))
    }

    /// The readings of `text`, which has no `!`. A name with no slash and no wildcard matches at any
    /// depth if `names_go_deep`.
    pub fn read(&self, text: &str, names_go_deep: bool) -> Result<Vec<Reading>, Problem> {
        check(text)?;
        let mut readings = Vec::new();
        for text in expand_braces(text).ok_or(Problem::Unclosed)? {
            if is_list(&text) {
                return Err(Problem::List);
            }
            let body = text.trim_end_matches('/');
            let is_name = !body.contains('/') && !["", ".", "..", "~"].contains(&body);
            let is_deep = is_name && (names_go_deep || has_wildcard(body));
            if is_deep || body.starts_with("**/") {
                let glob = format!("**/{}", text.trim_start_matches("**/"));
                let deep =
                    |folder: &&Path| Reading { start: folder.into(), glob: Some(glob.clone()) };
                readings.extend(self.folders.iter().map(deep));
            }
            if !(body.starts_with("**/") || is_deep && has_wildcard(body)) {
                readings.extend(self.anchored(&text)?);
            }
        }
        Ok(readings)
    }

    fn anchored(&self, text: &str) -> Result<Vec<Reading>, Problem> {
        let parts: Vec<_> = text.split_inclusive('/').collect();
        // A real folder may be named like a class of characters, as `app/[id]` is.
        let is_real = |count: &usize| {
            let way = parts[..=*count].concat();
            let mut paths = self.literal(&way).chain(self.literal(way.trim_start_matches('/')));
            !way.contains(['*', '?']) && paths.any(|path| self.resolver.exists(&path))
        };
        let plain =
            (0..parts.len()).take_while(|at| !has_wildcard(parts[*at]) || is_real(at)).count();
        let (start, rest) = (unescape(&parts[..plain].concat()), &parts[plain..]);
        if rest.iter().any(|part| ["", ".", ".."].contains(&part.trim_end_matches('/'))) {
            return Err(Problem::DotsAfterWildcard);
        }
        let glob = (!rest.is_empty()).then(|| rest.concat());
        let mut starts: Vec<_> = match start.strip_prefix('/') {
            Some(inside) if !inside.starts_with('/') => self.rooted(inside, glob.is_some())?,
            _ => self.literal(&start).collect(),
        };
        starts.dedup();
        if glob.is_some() {
            starts.retain(|start| self.is_granted(start));
        }
        let reading = |start| Reading { start, glob: glob.clone() };
        let readings: Vec<_> = starts.into_iter().map(reading).collect();
        if readings.is_empty() { Err(Problem::OutsideGrants) } else { Ok(readings) }
    }

    /// To git, a leading slash is the top of the project. To a shell, it is the machine's.
    fn rooted(&self, inside: &str, is_pattern: bool) -> Result<Vec<PathBuf>, Problem> {
        let absolute = Path::new("/").join(inside);
        let in_project = self.starts.first().map_or(absolute.clone(), |top| top.join(inside));
        match (self.resolver.exists(&absolute), self.resolver.exists(&in_project)) {
            _ if self.is_granted(&absolute) => Ok(vec![absolute]),
            (_, true) if is_pattern => Ok(vec![in_project]),
            (true, true) => Err(Problem::Ambiguous),
            (true, false) => Ok(vec![absolute]),
            (false, _) => Ok(vec![in_project, absolute]),
        }
    }

    pub fn is_granted(&self, path: &Path) -> bool {
        let real = self.resolver.real(path);
        self.folders.iter().any(|folder| real.starts_with(folder))
    }
}

/// Refuses what git would take, and then match nothing with.
fn check(text: &str) -> Result<(), Problem> {
    let is_other_home = text.starts_with('~') && !text.starts_with("~/") && text.contains('/');
    let is_variable = text.strip_prefix(['$', '%']).is_some_and(|rest| {
        text.contains('/') && rest.starts_with(|c: char| c == '{' || c.is_ascii_uppercase())
    });
    if text.is_empty() {
        return Err(Problem::Empty);
    } else if is_other_home || is_variable {
        return Err(Problem::Unexpanded);
    } else if ['"', '\''].into_iter().any(|quote| text.starts_with(quote) && text.ends_with(quote))
    {
        return Err(Problem::Quoted);
    } else if text.starts_with('^')
        || text.contains(".*\\.")
        || has_wildcard(text) && text.ends_with('$')
        || text.split_once('(').is_some_and(|(_, rest)| rest.contains('|') && rest.contains(')'))
    {
        return Err(Problem::Regex);
    } else if text.split_once('{').is_some_and(|(_, choices)| choices.contains(", ")) {
        return Err(Problem::List);
    }
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' if characters.next().is_none_or(char::is_alphanumeric) => {
                return Err(Problem::Backslash);
            }
            // A `]` right after the `[` is a member of the class.
            '[' if !characters.by_ref().skip(1).take_while(|c| *c != '/').any(|c| c == ']') => {
                return Err(Problem::Unclosed);
            }
            _ => {}
        }
    }
    Ok(())
}

/// Whether `text` is such as `*.pem,.env`, `.env *.pem` or `*.lock docs`. `* copy.txt` and
/// `*.py,cover` are one pattern each.
fn is_list(text: &str) -> bool {
    let is_whole = |part: &str| part.starts_with("*.") || part.starts_with("**/");
    let starts_whole = text.starts_with("*.") && !text.contains('/');
    let mut later = text.split([',', ' ', ';', ':', '|']).skip(1);
    !text.contains(['\\', '['])
        && (starts_whole && text.contains(' ')
            || later.any(|part| is_whole(part) || starts_whole && part.starts_with('.')))
}

fn unescape(text: &str) -> String {
    let mut characters = text.chars();
    let next =
        || characters.next().and_then(|c| if c == '\\' { characters.next() } else { Some(c) });
    std::iter::from_fn(next).collect()
}
