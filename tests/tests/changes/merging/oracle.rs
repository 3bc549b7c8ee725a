//! What a merge of two real folders must give, worked out with `git merge-file`.
//!
//! Each line of a file starts with the file's own tag, so a renamed one is known without guessing.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use subjail_tests::TestHost;

pub const TAG_BYTES: usize = 4;

#[derive(Clone, PartialEq)]
pub struct File {
    pub path: PathBuf,
    pub is_executable: bool,
    pub bytes: Vec<u8>,
}

impl File {
    /// The base holds no copy of such a file.
    pub fn is_large(&self) -> bool {
        self.bytes.len() > 32 << 20
    }
}

/// A folder's files by their tags.
pub type Tree = BTreeMap<String, File>;

pub fn read_tree(top: &Path) -> Tree {
    let (mut tree, mut folders) = (Tree::new(), vec![top.to_owned()]);
    while let Some(folder) = folders.pop() {
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            if path.is_dir() {
                folders.extend((!path.ends_with(".git")).then_some(path));
                continue;
            }
            let bytes = fs::read(&path).unwrap();
            let start = bytes.strip_prefix(b"<<<<<<< ours\n").unwrap_or(&bytes);
            let start = start.strip_prefix(b"=======\n").unwrap_or(start);
            let tag = String::from_utf8_lossy(&start[..TAG_BYTES]).into_owned();
            let is_executable = path.metadata().unwrap().permissions().mode() & 0o100 != 0;
            let file = File { path: path.strip_prefix(top).unwrap().into(), is_executable, bytes };
            // If both sides rename a large file, both names stay.
            if let Some(twin) = tree.insert(tag.clone(), file) {
                assert!(twin.is_large(), "`{tag}` is in `{}` twice", top.display());
                tree.insert(tag + " again", twin);
            }
        }
    }
    tree
}

/// Whether the texts merge cleanly, and the result. `flag` is `--ours`, `--theirs` or `--markers`.
pub fn merge_file(host: &TestHost, texts: [&[u8]; 3], flag: &str) -> (bool, Vec<u8>) {
    let [base, ours, theirs] = texts;
    if ours == base || ours == theirs {
        return (true, theirs.into());
    } else if theirs == base {
        return (true, ours.into());
    }
    let files = [("~/ours", ours), ("~/base", base), ("~/theirs", theirs)];
    let files = files.map(|(name, text)| host.write(name, text));
    let labels = ["merge-file", "-p", "-L", "ours", "-L", "base", "-L", "theirs"];
    let merge = host.command("git", labels).args(files);
    let marked = merge.clone().run();
    let result = if flag == "--markers" { marked.clone() } else { merge.arg(flag).run() };
    (marked.code() == 0, result.stdout_bytes)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conflict {
    No,
    /// Only over the file's name, which a merge may settle where a whole folder moved.
    May,
    /// Each flag has one right result.
    Lines,
    Whole,
    /// Both sides touched a large file. It is a conflict, unless every edit survives.
    Large,
}

pub struct Oracle {
    pub base: Tree,
    pub ours: Tree,
    pub theirs: Tree,
}

impl Oracle {
    pub fn tags(&self) -> BTreeSet<&str> {
        [&self.base, &self.ours, &self.theirs].into_iter().flatten().map(|it| &**it.0).collect()
    }

    pub fn versions(&self, tag: &str) -> [Option<&File>; 3] {
        [&self.base, &self.ours, &self.theirs].map(|tree| tree.get(tag))
    }

    /// How the file conflicts, and what it is to be. That is `None` if it goes or is not known.
    pub fn merge(&self, host: &TestHost, tag: &str, flag: &str) -> (Conflict, Option<File>) {
        let has_rival = |file: &File, others: &Tree| {
            others.iter().any(|(other, it)| other != tag && it.path == file.path)
        };
        match self.versions(tag) {
            [None, Some(new), _] if has_rival(new, &self.theirs) => (Conflict::Whole, None),
            [None, _, Some(new)] if has_rival(new, &self.ours) => (Conflict::Whole, None),
            [base, ours, theirs] if ours == base || ours == theirs => {
                (Conflict::No, theirs.cloned())
            }
            [base, ours, theirs] if theirs == base => (Conflict::No, ours.cloned()),
            [Some(base), ..] if base.is_large() => (Conflict::Large, None),
            [Some(base), Some(ours), Some(theirs)] => {
                merge_versions(host, base, ours, theirs, flag)
            }
            [Some(base), kept, None] | [Some(base), None, kept]
                if kept
                    .is_some_and(|it| *base == File { path: base.path.clone(), ..it.clone() }) =>
            {
                (Conflict::May, None)
            }
            _ => (Conflict::Whole, None),
        }
    }
}

fn merge_versions(
    host: &TestHost,
    base: &File,
    ours: &File,
    theirs: &File,
    flag: &str,
) -> (Conflict, Option<File>) {
    let (is_clean, bytes) = merge_file(host, [&base.bytes, &ours.bytes, &theirs.bytes], flag);
    let path = if ours.path == base.path { &theirs.path } else { &ours.path }.clone();
    let is_executable = base.is_executable
        ^ (base.is_executable != ours.is_executable || base.is_executable != theirs.is_executable);
    let conflict = match (is_clean, theirs.path == base.path || theirs.path == path) {
        (true, true) => Conflict::No,
        (true, false) => Conflict::May,
        (false, true) => Conflict::Lines,
        (false, false) => Conflict::Whole,
    };
    (conflict, Some(File { path, is_executable, bytes }))
}
