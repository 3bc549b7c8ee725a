use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

/// Absolute, resolved paths, each standing for itself and everything beneath it.
///
/// Paths are compared by whole components, so `/a/proj-other` is not beneath `/a/proj`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub struct PathSet(BTreeSet<PathBuf>);

impl PathSet {
    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.0.contains(ancestor))
    }

    /// Adds `path`, keeping only the topmost of nested paths.
    pub fn insert(&mut self, path: PathBuf) {
        if self.covers(&path) {
            return;
        }
        let nested: Vec<_> = self.beneath(&path).map(Path::to_owned).collect();
        for inner in nested {
            self.0.remove(&inner);
        }
        self.0.insert(path);
    }

    /// The members that are `folder` or lie beneath it.
    pub fn beneath<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a Path> {
        let from_folder = self.0.range(folder.to_owned()..).map(PathBuf::as_path);
        from_folder.take_while(move |path| path.starts_with(folder))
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
        self.0.iter().map(PathBuf::as_path)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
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
