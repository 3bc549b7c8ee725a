//! The body of one file's patch, in git's text or binary form.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::ops::Range;

use flate2::{Compression, write::ZlibEncoder};
use imara_diff::{Algorithm, Diff, Hunk, InternedInput, Token};
use sha1::Sha1;
use sha2::Sha256;
use subjail_base::text::readable;

use crate::lfs::digest;
use crate::node::{Content, Node};

const CONTEXT_LINES: u32 = 3;
/// Git cuts the name of a function in a hunk's head here.
const MAX_FUNCTION_BYTES: usize = 80;
const BINARY_LINE_BYTES: usize = 52;

pub(super) struct Lines<'a> {
    input: InternedInput<&'a [u8]>,
    diff: Diff,
}

impl<'a> Lines<'a> {
    pub fn compare(before: &'a [u8], after: &'a [u8]) -> Self {
        let input = InternedInput::new(before, after);
        let mut diff = Diff::compute(Algorithm::Histogram, &input);
        diff.postprocess_lines(&input);
        Self { input, diff }
    }

    /// How many lines were added and removed.
    pub fn counts(&self) -> (u32, u32) {
        (self.diff.count_additions(), self.diff.count_removals())
    }

    /// The edits of each hunk: those that lie so close that their lines of context would meet.
    fn hunks(&self) -> Vec<Vec<Hunk>> {
        let edits: Vec<_> = self.diff.hunks().collect();
        let are_close = |a: &Hunk, b: &Hunk| b.before.start - a.before.end <= 2 * CONTEXT_LINES;
        edits.chunk_by(are_close).map(<[Hunk]>::to_vec).collect()
    }

    /// The last of the old lines in `range` that git would take for the start of a function.
    fn function_in(&self, range: Range<u32>) -> Option<&'a [u8]> {
        let mut lines =
            range.rev().map(|line| self.input.interner[self.input.before[line as usize]]);
        let starts_name = |byte: &u8| byte.is_ascii_alphabetic() || b"_$".contains(byte);
        let line = lines.find(|line| line.first().is_some_and(starts_name))?;
        let start = line[..line.len().min(MAX_FUNCTION_BYTES)].utf8_chunks().next()?;
        Some(start.valid().trim_end().as_bytes())
    }

    /// With `escapes`, a character that could deceive a reader is spelled out.
    pub fn write(&self, out: &mut dyn Write, escapes: bool) -> io::Result<()> {
        let (before, after) = (&self.input.before, &self.input.after);
        let (mut function, mut searched) = (None, 0);
        for group in &self.hunks() {
            let (first, last) = (&group[0], &group[group.len() - 1]);
            let lead = first.before.start.min(CONTEXT_LINES);
            let trail = (before.len() as u32 - last.before.end).min(CONTEXT_LINES);
            let old = first.before.start - lead..last.before.end + trail;
            let new = first.after.start - lead..last.after.end + trail;
            (function, searched) = (self.function_in(searched..old.start).or(function), old.start);
            let function = function.map(|line| format!(" {}", readable(line))).unwrap_or_default();
            writeln!(out, "@@ -{} +{} @@{function}", span(&old), span(&new))?;
            let mut lines = |sign, side: &[Token], range: Range<u32>| {
                let mut tokens = side[range.start as usize..range.end as usize].iter();
                tokens.try_for_each(|&it| write_line(out, sign, self.input.interner[it], escapes))
            };
            let mut reached = old.start;
            for hunk in group {
                lines(b' ', before, reached..hunk.before.start)?;
                lines(b'-', before, hunk.before.clone())?;
                lines(b'+', after, hunk.after.clone())?;
                reached = hunk.before.end;
            }
            lines(b' ', before, reached..old.end)?;
        }
        Ok(())
    }
}

fn span(lines: &Range<u32>) -> String {
    match lines.len() {
        0 => format!("{},0", lines.start),
        1 => format!("{}", lines.start + 1),
        count => format!("{},{count}", lines.start + 1),
    }
}

fn write_line(out: &mut dyn Write, sign: u8, line: &[u8], escapes: bool) -> io::Result<()> {
    out.write_all(&[sign])?;
    if escapes { out.write_all(readable(line).as_bytes()) } else { out.write_all(line) }?;
    if line.ends_with(b"\n") { Ok(()) } else { out.write_all(b"\n\\ No newline at end of file\n") }
}

/// The file `before` with only those hunks of its patch to `after` whose numbers, from 0, are
/// `chosen`. `None` if the two are not files that have such hunks.
pub fn with_hunks(before: &Node, after: &Node, chosen: &[usize]) -> io::Result<Option<Node>> {
    let (Node::File(_, old), Node::File(mode, new)) = (before, after) else { return Ok(None) };
    let (Some(old), Some(new)) = (old.bytes()?, new.bytes()?) else { return Ok(None) };
    let lines = Lines::compare(&old, &new);
    let (hunks, input) = (lines.hunks(), &lines.input);
    let chosen: BTreeSet<_> = chosen.iter().collect();
    let (mut tokens, mut reached) = (Vec::<Token>::new(), 0);
    for &number in chosen {
        let Some(hunk) = hunks.get(number) else { return Ok(None) };
        for Hunk { before, after } in hunk {
            tokens.extend(&input.before[reached..before.start as usize]);
            tokens.extend(&input.after[after.start as usize..after.end as usize]);
            reached = before.end as usize;
        }
    }
    tokens.extend(&input.before[reached..]);
    let text = tokens.into_iter().flat_map(|token| input.interner[token]).copied();
    Ok(Some(Node::File(*mode, Content::Memory(text.collect()))))
}

/// The id that git gives to a file with this content. No file has an id of zeros.
pub(crate) fn object_id(content: Option<&Content>, is_sha256: bool) -> io::Result<String> {
    let Some(content) = content else { return Ok("0".repeat(if is_sha256 { 64 } else { 40 })) };
    let hash = if is_sha256 { digest::<Sha256> } else { digest::<Sha1> };
    hash(&format!("blob {}\0", content.size()), content)
}

pub(super) fn write_binary(out: &mut dyn Write, content: &Content) -> io::Result<()> {
    writeln!(out, "GIT binary patch\nliteral {}", content.size())?;
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    for chunk in content.reader()? {
        encoder.write_all(&chunk?)?;
        let ready = encoder.get_mut();
        let whole_lines = ready.len() - ready.len() % BINARY_LINE_BYTES;
        write_base85(out, ready.drain(..whole_lines).as_slice())?;
    }
    write_base85(out, &encoder.finish()?)?;
    writeln!(out)
}

fn write_base85(out: &mut dyn Write, bytes: &[u8]) -> io::Result<()> {
    for line in bytes.chunks(BINARY_LINE_BYTES) {
        let length = line.len() as u8;
        let letter = if length <= 26 { b'A' + length - 1 } else { b'a' + length - 27 };
        let mut padded = [0; BINARY_LINE_BYTES];
        padded[..line.len()].copy_from_slice(line);
        let encoded = base85::encode(&padded[..line.len().next_multiple_of(4)]);
        writeln!(out, "{}{encoded}", char::from(letter))?;
    }
    Ok(())
}
