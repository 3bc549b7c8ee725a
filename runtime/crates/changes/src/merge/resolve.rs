//! The three-way merge of one path.

use std::borrow::Cow;
use std::io;

use serde::{Deserialize, Serialize};

use super::lines::{self, Keep};
use crate::node::{Content, Node};

/// Three versions of a file are held in memory to merge it. A base has no copy of a larger one.
const MAX_MERGED_BYTES: u64 = 32 << 20;
/// Git takes a file for binary if it has a zero byte this near its start.
const SNIFFED_BYTES: usize = 8000;

/// Why a path does not merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// Both sides changed the same lines.
    SameLines,
    /// The host changed the path during the run, and the base holds no copy of it.
    BaseUnknown,
    /// One side deleted what the other changed.
    Deleted,
    /// Both sides changed a binary file, a symlink, a mode or the type.
    Unmergeable,
    /// A file or a symlink stands where the run needs a folder.
    NotAFolder,
    /// The run put a file where a folder holds something that it did not delete.
    NotEmpty,
    /// For `undo`: it was edited after the apply.
    EditedSince,
    /// A resumed session left conflict markers in it.
    Unresolved,
    /// The file system takes it for an entry whose name differs in letter case.
    OtherSpelling,
    /// One side renamed what the other deleted or gave another name.
    Renamed,
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::SameLines => "both sides changed the same lines",
            Self::BaseUnknown => {
                "it changed on the host during the run, and no copy of it was kept to merge from"
            }
            Self::Deleted => "one side deleted it and the other changed it",
            Self::Renamed => "one side renamed it, and the other deleted it or chose another name",
            Self::Unmergeable => "both sides changed it, and it does not merge by lines",
            Self::NotAFolder => "a folder above it is now a file or a symlink",
            Self::NotEmpty => "the folder in its place holds files that the run did not delete",
            Self::EditedSince => "it was edited after the apply",
            Self::Unresolved => "the run left conflict markers in it",
            Self::OtherSpelling => {
                "this file system has it in another letter case; rename that by hand first"
            }
        })
    }
}

pub(super) enum Merged {
    Clean(Node),
    /// With the file that has conflict markers, if both sides are text.
    Conflict(Reason, Option<Node>),
}

/// `base` is `None` if it is not known.
pub(super) fn merge(
    base: Option<&Node>,
    ours: &Node,
    theirs: &Node,
    keep: Keep,
) -> io::Result<Merged> {
    let Some(base) = base else {
        if ours.same(theirs)? {
            return Ok(Merged::Clean(ours.clone()));
        }
        let (Merged::Clean(marked) | Merged::Conflict(_, Some(marked))) =
            merge_files(&Node::Absent, ours, theirs, Keep::Marked)?
        else {
            return Ok(Merged::Conflict(Reason::BaseUnknown, None));
        };
        return Ok(Merged::Conflict(Reason::BaseUnknown, Some(marked)));
    };
    if ours.same(base)? {
        return Ok(Merged::Clean(theirs.clone()));
    }
    if ours.same(theirs)? || theirs.same(base)? {
        return Ok(Merged::Clean(ours.clone()));
    }
    Ok(match (base, ours, theirs) {
        // What a folder holds is merged path by path.
        (Node::Folder(_), Node::Folder(_), Node::Absent) => Merged::Clean(Node::Absent),
        (Node::Folder(_), Node::Absent, Node::Folder(_)) => Merged::Clean(Node::Absent),
        (&Node::Folder(base), &Node::Folder(ours), &Node::Folder(theirs)) => {
            Merged::Clean(Node::Folder(merge_modes(base, ours, theirs)))
        }
        (_, Node::Folder(_), Node::Folder(_)) => Merged::Clean(ours.clone()),
        // Both sides removed it, and one put a folder in place of the file or a file in its place.
        (_, Node::Absent, new) | (_, new, Node::Absent) if new.is_folder() != base.is_folder() => {
            Merged::Clean(new.clone())
        }
        (_, Node::Absent, _) | (_, _, Node::Absent) => Merged::Conflict(Reason::Deleted, None),
        _ => merge_files(base, ours, theirs, keep)?,
    })
}

fn merge_files(base: &Node, ours: &Node, theirs: &Node, keep: Keep) -> io::Result<Merged> {
    let unmergeable = Ok(Merged::Conflict(Reason::Unmergeable, None));
    let (Node::File(our_mode, ours), Node::File(their_mode, theirs)) = (ours, theirs) else {
        return unmergeable;
    };
    let (base_mode, base) = match base {
        Node::File(mode, content) => (mode, content.clone()),
        _ => (our_mode, Content::Memory([].into())),
    };
    let mode = merge_modes(*base_mode, *our_mode, *their_mode);
    for (unchanged, other, taken) in
        [(ours, &base, theirs), (theirs, &base, ours), (ours, theirs, ours)]
    {
        if unchanged.same(other)? {
            return Ok(Merged::Clean(Node::File(mode, taken.clone())));
        }
    }
    let (Some(base), Some(ours), Some(theirs)) = (text(&base)?, text(ours)?, text(theirs)?) else {
        return unmergeable;
    };
    let file = |text: Vec<u8>| Node::File(mode, Content::Memory(text.into()));
    Ok(match lines::merge([&base, &ours, &theirs], keep) {
        Ok(text) => Merged::Clean(file(text)),
        Err(marked) => Merged::Conflict(Reason::SameLines, Some(file(marked))),
    })
}

/// All of `content`, if it merges by lines.
fn text(content: &Content) -> io::Result<Option<Cow<'_, [u8]>>> {
    let bytes = content.bytes_up_to(MAX_MERGED_BYTES)?;
    Ok(bytes.filter(|bytes| !bytes.iter().take(SNIFFED_BYTES).any(|&byte| byte == 0)))
}

/// Each bit is taken from the side that changed it.
fn merge_modes(base: u32, ours: u32, theirs: u32) -> u32 {
    base ^ ((base ^ ours) | (base ^ theirs))
}

/// Whether a line of the file opens or closes a conflict that `merge` marked.
pub fn has_markers(node: &Node) -> io::Result<bool> {
    let Node::File(_, content) = node else { return Ok(false) };
    let is_marker = |it: &[u8]| {
        [lines::OPENING, lines::CLOSING].iter().any(|mark| it.starts_with(mark.as_bytes()))
    };
    Ok(text(content)?.is_some_and(|text| text.split(|&byte| byte == b'\n').any(is_marker)))
}
