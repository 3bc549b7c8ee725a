use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

/// Absolute, resolved paths, each standing for itself and everything beneath it.
///
/// Paths are compared by whole components, so `/a/proj-other` is not beneath `/a/proj`.
// They are kept as bytes, since comparing `Path`s parses both every time, and a launch does it often.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(from = "Vec<PathBuf>")]
pub struct PathSet(#[schemars(with = "Vec<String>")] BTreeSet<OsString>);

/// `path` with no empty or `.` component and no final slash, so that `/` is empty.
fn plain(path: &Path) -> Cow<'_, [u8]> {
    let bytes = path.as_os_str().as_bytes();
    let is_redundant = |part: &&[u8]| matches!(*part, b"" | b".");
    let mut parts = bytes.split(|&byte| byte == b'/');
    if parts.next() == Some(b"") && !parts.any(|part| is_redundant(&part)) {
        return bytes.into();
    }
    let parts = bytes.split(|&byte| byte == b'/').filter(|part| !is_redundant(part));
    parts.flat_map(|part| [b"/", part].concat()).collect()
}

fn as_path(member: &OsString) -> &Path {
    if member.is_empty() { "/".as_ref() } else { member.as_ref() }
}

impl PathSet {
    pub fn covers(&self, path: &Path) -> bool {
        let path = plain(path);
        let mut ends =
            (0..=path.len()).filter(|&end| path.get(end).is_none_or(|&byte| byte == b'/'));
        ends.any(|end| self.0.contains(OsStr::from_bytes(&path[..end])))
    }

    /// Adds `path`, keeping only the topmost of nested paths.
    pub fn insert(&mut self, path: PathBuf) {
        if !self.covers(&path) {
            self.0.extract_if(inside(&path), |_| true).for_each(drop);
            self.0.insert(OsStr::from_bytes(&plain(&path)).into());
        }
    }

    /// The members that are `folder` or lie beneath it.
    pub fn beneath(&self, folder: &Path) -> impl Iterator<Item = &Path> + use<'_> {
        let itself = self.0.get(OsStr::from_bytes(&plain(folder)));
        itself.into_iter().chain(self.0.range(inside(folder))).map(as_path)
    }

    /// What both sets cover.
    pub fn intersection(&self, other: &Self) -> Self {
        let ours = self.iter().filter(|path| other.covers(path));
        ours.chain(other.iter().filter(|path| self.covers(path))).collect()
    }

    /// The first member that `other` does not cover.
    pub fn first_outside(&self, other: &Self) -> Option<&Path> {
        self.iter().find(|path| !other.covers(path))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(as_path)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

/// The range of all that lies beneath `folder`. `0` is the byte after `/`.
fn inside(folder: &Path) -> std::ops::Range<OsString> {
    let [first, last] =
        [b"/", b"0"].map(|end| OsStr::from_bytes(&[&*plain(folder), end].concat()).into());
    first..last
}

impl From<Vec<PathBuf>> for PathSet {
    fn from(paths: Vec<PathBuf>) -> Self {
        paths.into_iter().collect()
    }
}

impl<P: Into<PathBuf>> Extend<P> for PathSet {
    fn extend<I: IntoIterator<Item = P>>(&mut self, paths: I) {
        paths.into_iter().for_each(|path| self.insert(path.into()));
    }
}

impl<P: Into<PathBuf>> FromIterator<P> for PathSet {
    fn from_iter<I: IntoIterator<Item = P>>(paths: I) -> Self {
        let mut set = Self::default();
        set.extend(paths);
        set
    }
}

// A hide pattern can match a name that is not UTF-8, and the report must still be written.
impl Serialize for PathSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter().map(Path::to_string_lossy))
    }
}

impl fmt::Display for PathSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&crate::refusal::list(self.iter().map(Path::display)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_comparing_components() {
        let paths = ["/", "/a", "/a/", "/a/.", "/a//b", "/a/./b/c", "/a/.b", "/a-b", "/a0", "/b"]
            .map(Path::new);
        for (one, other) in paths.into_iter().flat_map(|one| paths.map(|other| (one, other))) {
            let set = PathSet::from_iter([one]);
            assert_eq!(set.covers(other), other.starts_with(one), "{one:?} {other:?}");
            assert_eq!(set.beneath(other).eq([one]), one.starts_with(other), "{one:?} {other:?}");
            let is_nested = one.starts_with(other) || other.starts_with(one);
            assert_eq!(PathSet::from_iter([one, other]).iter().count() == 1, is_nested);
        }
    }
}
