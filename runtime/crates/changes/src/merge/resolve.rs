//! The three-way merge of one path.

use std::io;

use diffy::{ConflictStyle, IncompleteHunkStyle, MergeOptions};
use serde::{Deserialize, Serialize};

use crate::node::{Content, Node};

/// Whose version to take where two conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    /// The workspace's, or an earlier run's.
    Ours,
    /// The run's.
    Theirs,
}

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
    /// A resumed session left conflict markers in it.
    Unresolved,
    /// The file system takes it for an entry whose name differs in letter case.
    OtherSpelling,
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

/// `base` is `None` if it is not known. `side` wins where both changed the same lines.
pub(super) fn merge(
    base: Option<&Node>,
    ours: &Node,
    theirs: &Node,
    side: Option<Side>,
) -> io::Result<Merged> {
    let Some(base) = base else {
        if ours.same(theirs)? {
            return Ok(Merged::Clean(ours.clone()));
        }
        let (Merged::Clean(marked) | Merged::Conflict(_, Some(marked))) =
            merge_files(&Node::Absent, ours, theirs, None)?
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
        _ => merge_files(base, ours, theirs, side)?,
    })
}

fn merge_files(base: &Node, ours: &Node, theirs: &Node, side: Option<Side>) -> io::Result<Merged> {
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
    if let Some(side) = side {
        return Ok(Merged::Clean(file(settle(options, [&base, &ours, &theirs], side))));
    }
    Ok(match options.merge_bytes(&base, &ours, &theirs) {
        Ok(text) => Merged::Clean(file(text)),
        Err(marked) => Merged::Conflict(Reason::SameLines, Some(file(marked))),
    })
}

/// Merges with markers too long to be the texts' own, and keeps `side` of each conflict.
fn settle(mut options: MergeOptions, texts: [&[u8]; 3], side: Side) -> Vec<u8> {
    let [base, ours, theirs] = texts;
    let signs = |line: &[u8]| line.iter().take_while(|byte| b"<=>".contains(byte)).count();
    let lines = texts.iter().flat_map(|text| text.split(|&byte| byte == b'\n'));
    let length = lines.map(signs).max().unwrap_or(0) + 1;
    let marked = match options.set_conflict_marker_length(length).merge_bytes(base, ours, theirs) {
        Ok(text) => return text,
        Err(marked) => marked,
    };
    let (mut text, mut within, mut ends_in_conflict) = (Vec::new(), None, false);
    for line in marked.split_inclusive(|&byte| byte == b'\n') {
        ends_in_conflict = signs(line) >= length;
        match line.first().filter(|_| ends_in_conflict) {
            Some(b'<') => within = Some(Side::Ours),
            Some(b'=') => within = Some(Side::Theirs),
            Some(_) => within = None,
            None if within.is_none_or(|it| it == side) => text.extend(line),
            None => {}
        }
    }
    // A marker starts a line even where the text ended without a newline.
    let kept = if side == Side::Ours { ours } else { theirs };
    if ends_in_conflict && !kept.ends_with(b"\n") {
        text.pop_if(|byte| *byte == b'\n');
    }
    text
}

/// Whether a line of the file opens or closes a conflict that [`merge`] marked.
pub fn has_markers(node: &Node) -> io::Result<bool> {
    let Node::File(_, content) = node else { return Ok(false) };
    let is_marker =
        |it: &[u8]| it.starts_with(b"<<<<<<< ours") || it.starts_with(b">>>>>>> theirs");
    Ok(content.text()?.is_some_and(|text| text.split(|&byte| byte == b'\n').any(is_marker)))
}
