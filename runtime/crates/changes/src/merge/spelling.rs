//! Tells the names that a folder lists from those that only a file system's case folding finds.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use crate::folder::split;
use crate::view::MergedFs;

pub(super) struct Spelling<'a> {
    disk: &'a MergedFs,
    pub listed: HashMap<PathBuf, BTreeSet<OsString>>,
}

impl<'a> Spelling<'a> {
    pub fn new(disk: &'a MergedFs) -> Self {
        Self { disk, listed: HashMap::new() }
    }

    /// Whether `path` leads to an entry that its folder lists under another name.
    pub fn is_alias(&mut self, path: &Path) -> io::Result<bool> {
        let (parent, name) = split(path);
        if self.disk.view(parent).is_none() || !self.disk.node(path)?.exists() {
            return Ok(false);
        }
        if !self.listed.contains_key(parent) {
            self.listed.insert(parent.to_owned(), self.disk.names(parent)?);
        }
        Ok(!self.listed[parent].contains(name))
    }
}
