//! The three-way merge of one path.

use std::io;

use diffy::{ConflictStyle, IncompleteHunkStyle, MergeOptions};
use serde::{Deserialize, Serialize};

use super::node::{Content, Node};

/// Why a path does not merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// Both sides changed the same lines.
    SameLines,
    /// The host changed the path while the run was going.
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
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::SameLines => "both sides changed the same lines",
            Self::BaseUnknown => "it changed on the host during the run",
            Self::Deleted => "one side deleted it and the other changed it",
            Self::Unmergeable => "both sides changed it, and it does not merge by lines",
            Self::NotAFolder => "a folder above it is now a file or a symlink",
            Self::NotEmpty => "the folder in its place holds files that the run did not delete",
            Self::EditedSince => "it was edited after the apply",
        })
    }
}

pub(super) enum Merged {
    Clean(Node),
    /// With the file that has conflict markers, if both sides are text.
    Conflict(Reason, Option<Node>),
}

/// `base` is `None` if it is not known.
pub(super) fn merge(base: Option<&Node>, ours: &Node, theirs: &Node) -> io::Result<Merged> {
    let Some(base) = base else {
        if ours.same(theirs)? {
            return Ok(Merged::Clean(ours.clone()));
        }
        let (Merged::Clean(marked) | Merged::Conflict(_, Some(marked))) =
            merge_files(&Node::Absent, ours, theirs)?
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
        (Node::Absent, Node::Folder(_), Node::Folder(_)) => Merged::Clean(ours.clone()),
        (_, Node::Absent, _) | (_, _, Node::Absent) => Merged::Conflict(Reason::Deleted, None),
        _ => merge_files(base, ours, theirs)?,
    })
}

fn merge_files(base: &Node, ours: &Node, theirs: &Node) -> io::Result<Merged> {
    let unmergeable = Ok(Merged::Conflict(Reason::Unmergeable, None));
    let (Node::File(our_mode, ours), Node::File(their_mode, theirs)) = (ours, theirs) else {
        return unmergeable;
    };
    let (base_mode, base) = match base {
        Node::File(mode, content) => (mode, content.clone()),
        _ => (our_mode, Content::Memory([].into())),
    };
    // Each bit is taken from the side that changed it.
    let mode = base_mode ^ ((base_mode ^ our_mode) | (base_mode ^ their_mode));
    for (unchanged, other, taken) in
        [(ours, &base, theirs), (theirs, &base, ours), (ours, theirs, ours)]
    {
        if unchanged.same(other)? {
            return Ok(Merged::Clean(Node::File(mode, taken.clone())));
        }
    }
    let (Some(base), Some(ours), Some(theirs)) = (base.text()?, ours.text()?, theirs.text()?)
    else {
        return unmergeable;
    };
    let file = |text: Vec<u8>| Node::File(mode, Content::Memory(text.into()));
    let mut options = MergeOptions::new();
    options
        .set_conflict_style(ConflictStyle::Merge)
        .set_incomplete_hunk_style(IncompleteHunkStyle::Git);
    Ok(match options.merge_bytes(&base, &ours, &theirs) {
        Ok(text) => Merged::Clean(file(text)),
        Err(marked) => Merged::Conflict(Reason::SameLines, Some(file(marked))),
    })
}
