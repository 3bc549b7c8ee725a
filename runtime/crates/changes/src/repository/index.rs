//! The paths in a git index, read one at a time so that a search can stop early.

use std::io::{BufRead, BufReader, Read};

/// Times, device, inode, mode, owner and size.
const STATUS_BYTES: usize = 40;
const EXTENDED_FLAG: u8 = 0x40;
const ASSUME_UNCHANGED: u8 = 0x80;
/// In the extended flags: skip-worktree and intent-to-add.
const SET_ASIDE: u8 = 0x60;

/// A file that git tracks, as git last saw it.
pub struct Entry {
    pub path: Vec<u8>,
    pub inode: u32,
    /// In seconds.
    pub modified: u32,
    /// Git has none of its content yet, or was told to look away from its edits.
    pub is_set_aside: bool,
}

/// The entries in the order of their paths' bytes. A damaged index ends early.
pub fn entries(source: impl Read, hash_bytes: usize) -> impl Iterator<Item = Entry> {
    let mut source = BufReader::new(source);
    let (version, count) = header(&mut source).unwrap_or_default();
    let mut path = Vec::new();
    (0..count).map_while(move |_| {
        let (status, is_set_aside) = next_path(&mut source, version, hash_bytes, &mut path)?;
        let [_, _, modified, _, _, inode, ..] = status.as_chunks().0 else { return None };
        let [inode, modified] = [inode, modified].map(|field| u32::from_be_bytes(*field));
        Some(Entry { path: path.clone(), inode, modified, is_set_aside })
    })
}

pub fn paths(source: impl Read, hash_bytes: usize) -> impl Iterator<Item = Vec<u8>> {
    entries(source, hash_bytes).map(|entry| entry.path)
}

/// Every path that git tracks, sorted. `open` opens a file of the git folder by its name.
///
/// A split index holds only what changed since a shared one, which its `link` extension names.
pub fn tracked<R: Read>(open: impl Fn(&str) -> Option<R>, hash_bytes: usize) -> Vec<Vec<u8>> {
    let Some(mut source) = open("index").map(BufReader::new) else { return Vec::new() };
    let (version, count) = header(&mut source).unwrap_or_default();
    let mut path = Vec::new();
    let next = |_| next_path(&mut source, version, hash_bytes, &mut path).map(|_| path.clone());
    let mut tracked: Vec<_> = (0..count).map_while(next).collect();
    if let Some((name, mut deleted)) = link(&mut source, hash_bytes) {
        let shared = open(&name).into_iter().flat_map(|shared| paths(shared, hash_bytes));
        tracked.extend(shared.filter(|_| deleted.next() != Some(true)));
        // An entry that replaces a shared one has no path of its own.
        tracked.retain(|path| !path.is_empty());
        tracked.sort_unstable();
    }
    tracked
}

/// The shared index's name, and for each of its entries whether it is deleted.
fn link<R: Read>(
    source: &mut R,
    hash_bytes: usize,
) -> Option<(String, impl Iterator<Item = bool> + use<R>)> {
    loop {
        let (name, length) = (bytes(source)?, u32::from_be_bytes(bytes(source)?));
        if &name == b"link" {
            break;
        }
        std::io::copy(&mut source.take(length.into()), &mut std::io::sink()).ok()?;
    }
    let id = (0..hash_bytes).map(|_| bytes(source).map(|[byte]| format!("{byte:02x}")));
    let name = format!("sharedindex.{}", id.collect::<Option<String>>()?);
    // An EWAH bitmap. Each marker word counts words of one repeated bit, then literal words.
    let (_bit_count, word_count) = (bytes::<4>(source)?, u32::from_be_bytes(bytes(source)?));
    let mut words = (0..word_count).map_while(|_| bytes(source).map(u64::from_be_bytes));
    let mut runs = Vec::new();
    while let Some(marker) = words.next() {
        runs.push((if marker & 1 == 1 { u64::MAX } else { 0 }, (marker >> 1) as u32 as usize));
        runs.extend(words.by_ref().take((marker >> 33) as usize).map(|word| (word, 1)));
    }
    let words = runs.into_iter().flat_map(|(word, times)| std::iter::repeat_n(word, times));
    Some((name, words.flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1))))
}

fn header(source: &mut impl Read) -> Option<(u32, u32)> {
    let (b"DIRC", version, count) = (&bytes(source)?, bytes(source)?, bytes(source)?) else {
        return None;
    };
    Some((u32::from_be_bytes(version), u32::from_be_bytes(count)))
}

/// Turns the previous entry's `path` into the next one's, and returns that entry's status and
/// whether it is set aside.
fn next_path(
    source: &mut impl BufRead,
    version: u32,
    hash_bytes: usize,
    path: &mut Vec<u8>,
) -> Option<([u8; STATUS_BYTES], bool)> {
    let mut length = STATUS_BYTES + hash_bytes;
    let status = bytes(source)?;
    skip(source, hash_bytes)?;
    let [flags, _] = bytes(source)?;
    length += 2;
    let mut is_set_aside = flags & ASSUME_UNCHANGED != 0;
    if flags & EXTENDED_FLAG != 0 {
        let [extended, _] = bytes(source)?;
        is_set_aside |= extended & SET_ASIDE != 0;
        length += 2;
    }
    let shared = if version == 4 { path.len().checked_sub(varint(source)?)? } else { 0 };
    path.truncate(shared);
    length += source.take(4096).read_until(0, path).ok()?;
    path.pop().filter(|&end| end == 0 && path.len() < 4096)?;
    skip(source, if version == 4 { 0 } else { length.next_multiple_of(8) - length })?;
    Some((status, is_set_aside))
}

/// Git's own kind, in which each value has one spelling.
pub(super) fn varint(source: &mut impl Read) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let [byte] = bytes(source)?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(128)?;
    }
}

fn bytes<const N: usize>(source: &mut impl Read) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    source.read_exact(&mut bytes).ok().map(|()| bytes)
}

fn skip(source: &mut impl Read, length: usize) -> Option<()> {
    source.read_exact([0; 80].get_mut(..length)?).ok()
}
