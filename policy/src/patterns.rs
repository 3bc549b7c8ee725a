//! Restrictions by pattern. Unlike a list of paths, they also hold for what appears later.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_glob::wildmatch::Mode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Excess, Field};

/// The patterns of a policy. Each list holds by itself, so a `!` line never undoes another list,
/// and a policy with more lists is lower.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Patterns {
    pub hide: BTreeSet<PatternList>,
    pub protect: BTreeSet<PatternList>,
    /// A path may change only if each of these selects it.
    pub only: BTreeSet<PatternList>,
}

/// Lines as in a `.gitignore`, each with its absolute path. The last one that matches decides.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct PatternList(pub Vec<String>);

impl Patterns {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn hides(&self, path: &Path, is_folder: bool) -> bool {
        self.hide.iter().any(|list| list.covers(path, is_folder))
    }

    pub fn protects(&self, path: &Path, is_folder: bool) -> bool {
        self.protect.iter().any(|list| list.covers(path, is_folder))
    }

    /// Whether `only` lets `path` change. A folder may, if a selected path could lie in it.
    pub fn selects(&self, path: &Path, is_folder: bool) -> bool {
        self.only
            .iter()
            .all(|list| list.selects(path, is_folder) || is_folder && list.reaches_into(path))
    }

    /// Adds the lists of `other`. Its `only` counts if `with_only`.
    pub(crate) fn inherit(&mut self, other: &Self, with_only: bool) {
        self.hide.extend(other.hide.iter().cloned());
        self.protect.extend(other.protect.iter().cloned());
        self.only.extend(other.only.iter().filter(|_| with_only).cloned());
    }

    /// Comparing what two patterns can match is not practical, so a child keeps its parent's lists.
    pub(crate) fn check_within(&self, parent: &Self, with_only: bool) -> Result<(), Excess> {
        let only = if with_only { &parent.only } else { &self.only };
        for (field, ours, theirs) in [
            (Field::Hide, &self.hide, &parent.hide),
            (Field::Protect, &self.protect, &parent.protect),
            (Field::Only, &self.only, only),
        ] {
            if let Some(missing) = theirs.difference(ours).next() {
                let ours = crate::refusal::list(ours.iter().flat_map(|list| &list.0));
                return Err(Excess::new(field, missing.0.join(" "), ours));
            }
        }
        Ok(())
    }
}

impl PatternList {
    /// A line that matches just `path`. Wildcards stand for bytes that are not UTF-8.
    pub fn escape(path: &Path) -> String {
        let glob = |character| match character {
            char::REPLACEMENT_CHARACTER => "?*".into(),
            '\\' | '*' | '?' | '[' => format!("\\{character}"),
            _ => character.to_string(),
        };
        path.to_string_lossy().trim_end_matches('/').chars().map(glob).collect()
    }

    /// What the last line that matches `path` itself says: `false` for a `!` line.
    pub fn verdict(&self, path: &Path, is_folder: bool) -> Option<bool> {
        let path = path.as_os_str().as_bytes();
        self.0.iter().rev().find_map(|line| {
            let (glob, verdict) = line.strip_prefix('!').map_or((&**line, true), |it| (it, false));
            let glob = glob.strip_suffix('/').filter(|_| is_folder).unwrap_or(glob);
            // Most paths differ in the end, which is quick to see.
            let end = glob.rsplit(['*', '?', ']', '\\', '/']).next().unwrap_or_default();
            // As in git, `*.lock` or `config` does not mean git's own files.
            let is_gits = || !glob.contains(".git/") && path.windows(6).any(|it| it == b"/.git/");
            (path.ends_with(end.as_bytes()) && fits(glob, path) && !is_gits()).then_some(verdict)
        })
    }

    /// Whether `path` or a folder above it matches. As in git, nothing in such a folder is excepted.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        self.verdicts(path, is_folder).any(|verdict| verdict)
    }

    /// As in a sparse checkout, the deepest of `path` and its folders that a line matches decides.
    fn selects(&self, path: &Path, is_folder: bool) -> bool {
        self.verdicts(path, is_folder).next() == Some(true)
    }

    fn verdicts(&self, path: &Path, is_folder: bool) -> impl Iterator<Item = bool> {
        let steps = path.ancestors().enumerate();
        steps.filter_map(move |(up, step)| self.verdict(step, is_folder || up > 0))
    }

    /// Whether a line without `!` could match something beneath `folder`.
    pub fn reaches_into(&self, folder: &Path) -> bool {
        self.0.iter().filter(|line| !line.starts_with('!')).any(|line| {
            let mut globs = line.split('/').filter(|glob| !glob.is_empty());
            for name in folder.iter().skip(1) {
                match globs.next() {
                    Some("**") => return true,
                    Some(glob) if fits(glob, name.as_bytes()) => {}
                    _ => return false,
                }
            }
            globs.next().is_some()
        })
    }
}

fn fits(glob: &str, path: &[u8]) -> bool {
    gix_glob::wildmatch(glob.into(), path.into(), Mode::NO_MATCH_SLASH_LITERAL)
}
