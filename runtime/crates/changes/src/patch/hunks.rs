//! The body of one file's patch, in git's text or binary form.

use std::io::{self, Write};
use std::ops::Range;

use flate2::{Compression, write::ZlibEncoder};
use imara_diff::{Algorithm, Diff, Hunk, InternedInput, Token};
use sha1::Digest;
use subjail_base::text::readable;

use crate::node::Content;

const CONTEXT_LINES: u32 = 3;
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

    /// With `escapes`, a character that could deceive a reader is spelled out.
    pub fn write(&self, out: &mut dyn Write, escapes: bool) -> io::Result<()> {
        let hunks: Vec<_> = self.diff.hunks().collect();
        let are_close = |a: &Hunk, b: &Hunk| b.before.start - a.before.end <= 2 * CONTEXT_LINES;
        let (before, after) = (&self.input.before, &self.input.after);
        for group in hunks.chunk_by(are_close) {
            let (first, last) = (&group[0], &group[group.len() - 1]);
            let lead = first.before.start.min(CONTEXT_LINES);
            let trail = (before.len() as u32 - last.before.end).min(CONTEXT_LINES);
            let old = first.before.start - lead..last.before.end + trail;
            let new = first.after.start - lead..last.after.end + trail;
            writeln!(out, "@@ -{} +{} @@", span(&old), span(&new))?;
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

/// The id that git gives to a file with this content.
pub(super) fn object_id<Hash: Digest>(content: Option<&Content>) -> io::Result<String> {
    let Some(content) = content else { return Ok("0".repeat(2 * <Hash as Digest>::output_size())) };
    let mut hasher = Hash::new_with_prefix(format!("blob {}\0", content.size()));
    for chunk in content.reader()? {
        hasher.update(chunk?);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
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
