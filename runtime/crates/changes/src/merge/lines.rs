//! The three-way merge of a text, by git's rules: edits conflict where they overlap or touch.

use std::ops::Range;

use imara_diff::{Algorithm, Diff, Hunk, InternedInput};
use serde::{Deserialize, Serialize};

pub(super) const OPENING: &str = "<<<<<<< ours";
const DIVIDER: &str = "=======";
pub(super) const CLOSING: &str = ">>>>>>> theirs";
/// Conflicts with no more shared lines between them are easier to read as one.
const MAX_JOINED_LINES: u32 = 3;

/// Whose version to take where two conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    /// The workspace's, or an earlier run's.
    Ours,
    /// The run's.
    Theirs,
}

/// What becomes of the lines that conflict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Keep {
    Marked,
    One(Side),
    /// Ours and then theirs, with no markers.
    Both,
}

type Lines<'a> = &'a [&'a [u8]];

/// A stretch of the merged text.
enum Part<'a> {
    Clean(Lines<'a>),
    Conflict { ours: Lines<'a>, theirs: Lines<'a> },
}

/// The merged text or, as the error, that text with conflict markers.
pub(super) fn merge(texts: [&[u8]; 3], keep: Keep) -> Result<Vec<u8>, Vec<u8>> {
    let [base, ours, theirs]: [Vec<_>; 3] =
        texts.map(|text| text.split_inclusive(|&byte| byte == b'\n').collect());
    let is_clean = |parts: &Vec<Part>| parts.iter().all(|part| matches!(part, Part::Clean(_)));
    // Where lines repeat, two diffs can place an edit differently. The first is that of
    // `git merge-file`, and the second that of `git merge`.
    let mut parts = combine(&base, &ours, &theirs, Algorithm::Myers);
    if !is_clean(&parts) {
        let second = combine(&base, &ours, &theirs, Algorithm::Histogram);
        parts = if is_clean(&second) { second } else { parts };
    }
    let is_crlf = |lines: Lines| lines.first().is_none_or(|line| line.ends_with(b"\r\n"));
    let newline = if is_crlf(&ours) && is_crlf(&theirs) { "\r\n" } else { "\n" };
    let mut text = Vec::new();
    for part in &parts {
        match (part, keep) {
            (Part::Clean(lines), _)
            | (Part::Conflict { ours: lines, .. }, Keep::One(Side::Ours))
            | (Part::Conflict { theirs: lines, .. }, Keep::One(Side::Theirs)) => {
                text.extend(lines.concat());
            }
            (Part::Conflict { ours, theirs }, _) => {
                add_both(&mut text, [ours, theirs], keep, newline)
            }
        }
    }
    if keep != Keep::Marked || is_clean(&parts) { Ok(text) } else { Err(text) }
}

fn edits(before: Lines, after: Lines, algorithm: Algorithm) -> Vec<Hunk> {
    let mut input = InternedInput::default();
    input.update_before(before.iter().copied());
    input.update_after(after.iter().copied());
    let mut diff = Diff::compute(algorithm, &input);
    diff.postprocess_no_heuristic(&input);
    diff.hunks().collect()
}

fn slice<'a>(lines: Lines<'a>, range: Range<u32>) -> Lines<'a> {
    &lines[range.start as usize..range.end as usize]
}

fn combine<'a>(
    base: Lines<'a>,
    ours: Lines<'a>,
    theirs: Lines<'a>,
    how: Algorithm,
) -> Vec<Part<'a>> {
    let sides = [(Side::Ours, ours), (Side::Theirs, theirs)];
    let of_side = |(side, lines)| edits(base, lines, how).into_iter().map(move |it| (side, it));
    let mut all: Vec<_> = sides.into_iter().flat_map(of_side).collect();
    all.sort_by_key(|(_, edit)| edit.before.start);

    let (mut parts, mut done, mut rest) = (Vec::new(), 0, &all[..]);
    while let Some((_, first)) = rest.first() {
        let (start, mut end) = (first.before.start, first.before.end);
        let touches = |(_, edit): &&(Side, Hunk)| {
            let touches = edit.before.start <= end;
            end = if touches { end.max(edit.before.end) } else { end };
            touches
        };
        let group;
        (group, rest) = rest.split_at(rest.iter().take_while(touches).count());
        // What each side made of the lines `start..end`, if it edited them.
        let versions = sides.map(|(side, lines)| {
            let mut own = group.iter().filter(|(of, _)| *of == side).map(|(_, edit)| edit);
            let first = own.next()?;
            let last = own.next_back().unwrap_or(first);
            let from = first.after.start - (first.before.start - start);
            Some(slice(lines, from..last.after.end + (end - last.before.end)))
        });
        parts.push(Part::Clean(slice(base, done..start)));
        parts.push(match versions {
            [Some(ours), Some(theirs)] if ours != theirs => Part::Conflict { ours, theirs },
            [ours, theirs] => Part::Clean(ours.or(theirs).unwrap_or_default()),
        });
        done = end;
    }
    parts.push(Part::Clean(&base[done as usize..]));
    parts
}

/// Adds both sides to `text`, and the lines that they share only once.
fn add_both(text: &mut Vec<u8>, [ours, theirs]: [Lines; 2], keep: Keep, newline: &str) {
    let marker = |text: &mut Vec<u8>, marker: &str| {
        let is_mid_line = text.last().is_some_and(|&byte| byte != b'\n');
        if is_mid_line && (keep == Keep::Marked || marker == DIVIDER) {
            text.extend(newline.bytes());
        }
        if keep == Keep::Marked {
            text.extend(marker.bytes().chain(newline.bytes()));
        }
    };
    let (differences, mut done) = (edits(ours, theirs, Algorithm::Myers), 0);
    for group in differences.chunk_by(|a, b| b.before.start - a.before.end <= MAX_JOINED_LINES) {
        let (first, last) = (&group[0], &group[group.len() - 1]);
        text.extend(slice(ours, done..first.before.start).concat());
        marker(text, OPENING);
        text.extend(slice(ours, first.before.start..last.before.end).concat());
        marker(text, DIVIDER);
        text.extend(slice(theirs, first.after.start..last.after.end).concat());
        marker(text, CLOSING);
        done = last.before.end;
    }
    text.extend(ours[done as usize..].concat());
}
