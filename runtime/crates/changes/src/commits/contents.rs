//! What each of a child's commits changes, and what it holds that the run's final files do not.
//!
//! Whoever pushes the commits publishes all of that, though the patch of the files shows none of it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use subjail_base::ChangeKind;

use crate::git::{Git, fields, trimmed};
use crate::lfs;
use crate::name::Name;
use crate::node::{Content, Node};
use crate::patch::object_id;

const MAX_BLOB_BYTES: u64 = 1 << 20;
/// How much is read to compare lines. A blob past this is marked, without its lines.
const MAX_READ_BYTES: u64 = 64 << 20;
const MAX_LINES_OF_A_FILE: usize = 20;
const MAX_LINES: usize = 400;
pub(super) const MAX_LINE_CHARS: usize = 200;
pub(super) const SUBMODULE_MODE: &str = "160000";

/// One file of a commit, for a reader.
#[derive(Clone, Serialize, Deserialize)]
pub struct CommitFile {
    /// From the top of the repository.
    pub path: String,
    pub kind: ChangeKind,
    /// Set if the commit adds content that the final file lacks. It has the first such lines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only_here: Option<Vec<String>>,
    /// The commit only took in an edit that was there, uncommitted, when the run started.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_earlier_edit: bool,
}

/// What a tree holds at a path from the top of the repository. Without an id, nothing.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct TreeEntry {
    path: Name,
    mode: String,
    id: Option<String>,
}

/// One line of git's `--raw` output.
pub(super) struct RawChange {
    /// The commit, if git was given a list of them.
    pub commit: String,
    pub path: PathBuf,
    pub old_mode: String,
    pub mode: String,
    pub old: Option<String>,
    pub new: Option<String>,
}

impl RawChange {
    /// Reads the output of `diff-tree` or `diff-index` under `-z`.
    pub fn parse(output: &[u8]) -> Vec<Self> {
        let (mut fields, mut commit, mut changes) = (fields(output), String::new(), Vec::new());
        let id = |id: &str| id.contains(|digit| digit != '0').then(|| id.to_owned());
        while let Some(field) = fields.next().map(trimmed) {
            if let [old_mode, mode, old, new, _] = field.split(' ').collect::<Vec<_>>()[..] {
                let path = OsStr::from_bytes(fields.next().unwrap_or_default()).into();
                let (commit, mode) = (commit.clone(), mode.into());
                let old_mode = old_mode.trim_start_matches(':').into();
                changes.push(Self { commit, path, old_mode, mode, old: id(old), new: id(new) });
            } else {
                commit = field;
            }
        }
        changes
    }

    /// What the index of `git` holds and its `HEAD` does not.
    pub fn staged(git: &Git) -> io::Result<Vec<Self>> {
        let head = git.resolve("HEAD").map_or_else(|| git.empty_tree(), Ok)?;
        let arguments = ["diff-index", "--cached", "-z", "--ita-invisible-in-index", &head];
        git.bytes(&arguments, b"").map(|output| Self::parse(&output))
    }

    pub fn result(&self) -> TreeEntry {
        TreeEntry { path: Name::new(&self.path), mode: self.mode.clone(), id: self.new.clone() }
    }

    pub fn describe(&self, only_here: Option<Vec<String>>, is_earlier_edit: bool) -> CommitFile {
        let kind = match (&self.old, &self.new) {
            (None, _) => ChangeKind::Added,
            (_, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        };
        CommitFile { path: self.path.to_string_lossy().into(), kind, only_here, is_earlier_edit }
    }
}

/// For each of `changes`, the lines that it adds and that its final file lacks. `None` if there is
/// nothing of the kind, and no lines if the content is not text.
pub(super) fn missing_from_files(
    git: &Git,
    changes: &[RawChange],
    final_file: &dyn Fn(&Path) -> Node,
) -> io::Result<Vec<Option<Vec<String>>>> {
    let mut final_ids = HashMap::new();
    let mut differing = Vec::new();
    for (index, change) in changes.iter().enumerate() {
        let Some(new) = change.new.as_ref().filter(|&new| change.old.as_ref() != Some(new)) else {
            continue;
        };
        if !final_ids.contains_key(&change.path) {
            let content = final_file(&change.path).content();
            final_ids.insert(&change.path, object_id(content.as_ref(), new.len() == 64)?);
        }
        if change.mode != SUBMODULE_MODE && final_ids[&change.path] != *new {
            differing.push((index, change));
        }
    }
    let ids = differing.iter().flat_map(|(_, change)| change.new.iter().chain(&change.old));
    let blobs = read_blobs(git, ids.map(String::as_str).collect())?;
    let blob = |id: &Option<String>| id.as_ref().and_then(|id| blobs.get(id)).map(Vec::as_slice);
    let (mut missing, mut room) = (vec![None; changes.len()], MAX_LINES);
    for (index, change) in differing {
        let content = final_file(&change.path).content();
        missing[index] = missing_lines(blob(&change.old), blob(&change.new), content)?;
        if let Some(lines) = &mut missing[index] {
            lines.truncate(room);
            room -= lines.len();
        }
    }
    Ok(missing)
}

fn missing_lines(
    old: Option<&[u8]>,
    new: Option<&[u8]>,
    file: Option<Content>,
) -> io::Result<Option<Vec<String>>> {
    let Some(new) = new.filter(|new| !new.contains(&0)) else { return Ok(Some(Vec::new())) };
    if lfs::is_pointer(new) {
        let pointer = file.as_ref().map(lfs::pointer).transpose()?.flatten();
        let new = Content::Memory(new.into());
        let is_same = pointer.map(|(_, pointer)| pointer.same(&new)).transpose()?;
        return Ok((is_same != Some(true)).then(Vec::new));
    }
    let text = file.as_ref().map(Content::bytes).transpose()?.flatten().unwrap_or_default();
    let mut known: HashSet<_> = lines(&text).chain(lines(old.unwrap_or_default())).collect();
    let shown = |line| String::from_utf8_lossy(line).chars().take(MAX_LINE_CHARS).collect();
    let missing = lines(new).filter(|line| known.insert(line)).take(MAX_LINES_OF_A_FILE);
    let missing: Vec<_> = missing.map(shown).collect();
    Ok((!missing.is_empty() || file.is_none() && old.is_none()).then_some(missing))
}

/// Without their ends, which git may have converted.
fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty())
}

/// Those of the blobs `ids` that the repository has and that are small enough, by id.
fn read_blobs(git: &Git, ids: Vec<&str>) -> io::Result<HashMap<String, Vec<u8>>> {
    let mut blobs = HashMap::new();
    if ids.is_empty() {
        return Ok(blobs);
    }
    let input: String = ids.iter().map(|id| format!("{id}\n")).collect();
    let sizes = git.run(&["cat-file", "--batch-check=%(objectname) %(objectsize)"], &input)?;
    let sizes = sizes.lines().filter_map(|line| {
        let (id, size) = line.split_once(' ')?;
        Some((id, size.parse::<u64>().ok().filter(|&size| size <= MAX_BLOB_BYTES)?))
    });
    let mut total = 0;
    let fits = |&(_, size): &(&str, u64)| {
        total += size;
        total <= MAX_READ_BYTES
    };
    let wanted: Vec<_> = sizes.take_while(fits).collect();
    let input: String = wanted.iter().map(|(id, _)| format!("{id}\n")).collect();
    let output = git.bytes(&["cat-file", "--batch=%(objectname)"], input.as_bytes())?;
    // Each blob comes as a line with its id, its bytes, and a newline.
    let mut start = 0;
    for (id, size) in wanted {
        let range = start + id.len() + 1..start + id.len() + 1 + size as usize;
        start = range.end + 1;
        blobs.extend(output.get(range).map(|bytes| (id.to_owned(), bytes.to_vec())));
    }
    Ok(blobs)
}
